"""Which columns are features, which are covariates, and which of them pair up."""

from dataclasses import dataclass
from math import comb
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from kit._data.names import Label, as_labels, is_label, listing, to_python
from kit._data.table import Table
from kit._errors import InputError
from kit._model.requests import Between


class Roles(NamedTuple):
    """Masks over the table's columns."""

    main: Bool[np.ndarray, " columns"]  # has a main effect that is shrunk
    covariate: Bool[np.ndarray, " columns"]
    left: Bool[np.ndarray, " columns"]
    right: Bool[np.ndarray, " columns"]

    @property
    def feature(self) -> Bool[np.ndarray, " columns"]:
        return self.main | self.left | self.right


@dataclass(frozen=True)
class Request:
    """The roles that the arguments ask for, by name."""

    features: tuple[Label, ...] | None
    covariates: tuple[Label, ...]
    pairs: bool | Between
    squares: bool
    vectors: dict[str, Label]  # by argument: the columns that y and its companions name
    groupings: tuple[Label, ...] = ()  # of the random effects

    @classmethod
    def parse(
        cls,
        features: Any,
        covariates: Any,
        pairs: Any,
        squares: bool,
        vectors: dict[str, Any],
        groupings: tuple[Label, ...] = (),
    ) -> "Request":
        if not isinstance(to_python(pairs), bool | Between):
            raise InputError(
                f"pairs must be True, False or kit.Between(left, right), but it is {pairs!r:.60}."
            )
        return cls(
            None if features is None else as_labels("features", features),
            () if covariates is None else as_labels("covariates", covariates),
            to_python(pairs),
            bool(squares),
            {argument: to_python(value) for argument, value in vectors.items() if is_label(value)},
            groupings,
        )

    def size(self, table_width: int, widths: dict[Label, int]) -> tuple[int, int]:
        """Upper bounds on the features and the terms, given how many columns some names have."""

        def expanded(names: Any) -> int:
            return sum(widths.get(name, 1) for name in names)

        def within_columns(names: Any) -> int:
            return sum(comb(widths.get(name, 1), 2) for name in names)

        covariates = set(self.covariates)
        if self.features is None:
            others = {*covariates, *self.vectors.values(), *self.groupings}
            mains = max(table_width + sum(widths.values()) - len(widths) - expanded(others), 0)
            named = set(widths) - others
        else:
            named = set(self.features) - covariates
            mains = expanded(named)
        features, pairs = mains, (comb(mains, 2) - within_columns(named)) * (self.pairs is True)
        if isinstance(self.pairs, Between):
            left, right = set(self.pairs.left), set(self.pairs.right)
            features += expanded((left | right) & covariates)
            both = expanded(left & right)
            pairs = expanded(left) * expanded(right) - comb(both + 1, 2)
            pairs -= within_columns(left & right)
        return features, 1 + expanded(covariates) + mains * (1 + self.squares) + pairs

    def resolve(self, table: Table) -> Roles:
        def mask(argument: str, names: Any) -> np.ndarray:
            chosen = np.zeros(table.shape[1], bool)
            chosen[table.locate(argument, names)] = True
            return chosen

        covariate, grouping = mask("covariates", self.covariates), mask("random", self.groupings)
        taken = {*self.covariates, *(self.features or ()), *self.vectors.values()}
        if both := [name for name in self.groupings if name in taken]:
            raise InputError(
                f"random groups by {listing(both)}, which has another role too. Leave it out of "
                "features= and covariates=, or out of random=."
            )
        if self.features is None:
            main = table.default_features & ~covariate & ~grouping
            for argument, name in self.vectors.items():
                main &= ~mask(argument, [name])
        else:
            main = mask("features", self.features) & ~covariate
        if not isinstance(self.pairs, Between):
            return Roles(main, covariate, main & self.pairs, main & self.pairs)
        left, right = mask("Between", self.pairs.left), mask("Between", self.pairs.right)
        unused = np.flatnonzero((left | right) & ~main & ~covariate)
        if unused.size:
            raise InputError(
                f"Between names {listing([table.labels[p] for p in unused])}, but it can pair "
                "only features and covariates. List it in features= or covariates=, or remove it."
            )
        return Roles(main, covariate, left, right)
