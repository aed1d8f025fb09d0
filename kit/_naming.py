"""From the names that users give to terms of the model, and back."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kit._data.encoding import Encoding
from kit._errors import InputError
from kit._model.problem import Problem
from kit._model.scales import random_names
from kit._model.structure import TermStructure
from kit._model.terms import NO_FACTOR, Terms
from kit._posterior.pooling import Finding, GroupTerm, leads
from kit._search.neighbours import StandIns
from kit._util.names import Label, as_labels, is_label, listing


@dataclass(frozen=True, init=False)
class Group:
    """Correlated features as one term, whose effect is the sign-aligned sum of the members'.

    The first member is the lead: the effect is per unit of it. The levels of a category do not
    stand in for each other, and are refused.
    """

    members: tuple[Label, ...]

    def __init__(self, members: Any) -> None:
        object.__setattr__(self, "members", as_labels("Group", members))
        if not self.members:
            raise InputError("Group has no members. Give a list of one or more feature names.")


class TermNames(NamedTuple):
    """A category's name stands for all its indicators, so one name can give several terms."""

    encoding: Encoding
    problem: Problem

    @property
    def structure(self) -> TermStructure:
        return self.problem.structure

    @property
    def intercept(self) -> GroupTerm:
        return GroupTerm((self.encoding.feature_count,))

    def labels(self, columns: Iterable[int]) -> list[Any]:
        """None for `NO_FACTOR`."""
        return [None if at == NO_FACTOR else self.encoding.names[at] for at in columns]

    def unshrunk(self, column: int, less: int | None = None) -> Label:
        """A column's name, or that of its difference from another level of its category."""
        if less is None:
            return self.encoding.names[column]
        name, start = self.encoding.variable_name(column), self.encoding.variables.start[column]
        return self.encoding.contrast_name(name, column - start, less - start)

    def display(self, pooled: GroupTerm) -> str:
        """As the summary and the warnings write it."""
        return self.text(pooled, " × ")

    def text(self, pooled: GroupTerm, times: str = ":") -> str:
        """The label of a term's draws: `a`, `a:b`, for a group `a (+2)`, and with an alias
        `a:b (or c:d)`."""
        sides = [self.labels(side) for side in pooled if side]
        if isinstance(pooled, Finding):  # a category with several columns goes by its own name
            sides = [
                list(self.members(side)) if len(side) > len(self.members(side)) else labels
                for side, labels in zip(pooled, sides, strict=False)
            ]
        own = (f"{lead}" + (f" (+{len(others)})" if others else "") for lead, *others in sides)
        return times.join(own) + self.alias_mark(pooled, times)

    def alias_mark(self, pooled: GroupTerm, times: str = " × ") -> str:
        if len(aliases := pooled.aliases) == 1:
            return f" (or {self.text(aliases[0].finding, times)})"
        return f" (or {len(aliases):,} aliases)" * bool(aliases)

    def features(self, pooled: GroupTerm) -> tuple[Label, ...]:
        """The user's names of its leads."""
        return tuple(self.members(side)[0] for side in pooled.sides)

    def aliases(self, pooled: GroupTerm) -> tuple[tuple[Label, ...], ...]:
        return tuple(self.features(each.finding) for each in pooled.aliases)

    def with_aliases(self, finding: GroupTerm, most: int) -> str:
        """Its own term, and then the others: `a × b from c × d`."""
        names = [self.display(each.finding) for each in finding.aliases]
        more = f" and {len(names) - most:,} more" * (len(names) > most)
        return f"{self.display(Finding(*finding))} from {', '.join(names[:most])}{more}"

    def members(self, columns: Iterable[int]) -> tuple[Label, ...]:
        """The user's columns that these come from."""
        return tuple(map(self.encoding.variable_name, self.encoding.variables.starts(columns)))

    def of_scales(self, columns: np.ndarray) -> list[Label]:
        """The names of the local scales that start at these columns."""
        encoding, variables = self.encoding, self.encoding.variables
        return [
            f"{encoding.names[at]} (curves)" if variables.is_curve[at]
            else encoding.variable_name(at) if variables.is_centred[at]
            else encoding.names[at]
            for at in columns
        ]  # fmt: skip

    def scale(self, name: str, prefix: str = "sd") -> str:
        """A global scale, or a part of the variance. A random term's gets the user's words."""
        terms = [each for effect in self.encoding.random for each in effect.term_names]
        own = dict(zip(random_names(len(terms)), terms, strict=True))
        return f"{prefix}: {own[name]}" if name in own else name

    def mains(self, features: Any) -> Terms:
        found = [at for name in as_labels("features", features) for at in self._main_columns(name)]
        if fixed := [at for at in found if at >= self.encoding.feature_count]:
            raise InputError(
                f"{self.encoding.names[fixed[0]]!r} is not a shrunk feature. Covariates are in "
                "fit.covariate_effects(), and the intercept is in fit.hyperparameters()."
            )
        return Terms.mains(np.array(found, int))

    def pairs(self, pairs: Any) -> Terms:
        if isinstance(pairs, pd.DataFrame) and {"feature_a", "feature_b"} <= set(pairs):
            names = pairs.filter(["feature_a", "feature_b", "feature_c"]).itertuples(index=False)
            pairs = [(a, b, *(each for each in c if not pd.isna(each))) for a, b, *c in names]
        found = []
        for pair in _listed("pairs", pairs, "[('a', 'b')]"):
            if not self._is_product(pair) or not all(map(is_label, pair)):
                raise InputError(
                    f"pairs takes a list of pairs of names, such as [('a', 'b')], but it has "
                    f"{pair!r:.60}."
                )
            if self.planned(pair):
                raise InputError(
                    f"{tuple(pair)!r:.80} is a planned pair, which is never shrunk. It is in "
                    "fit.covariate_effects()."
                )
            found += self.term(pair)
        return leads(found)

    def terms(self, terms: Any) -> list[GroupTerm]:
        if isinstance(terms, tuple) and len(terms) == 2:
            raise InputError(
                f"terms takes a list, and {terms!r:.60} could be one pair or two terms. "
                "Write [(a, b)] for the pair, or [a, b] for the two."
            )
        single = is_label(terms) or isinstance(terms, Group)
        listed = [terms] if single else _listed("terms", terms, "['a', ('a', 'b')]")
        return [pooled for term in listed for pooled in self.term(term)]

    def term(self, term: Any) -> list[GroupTerm]:
        if is_label(term):
            return [GroupTerm((at,)) for at in self._main_columns(term)]
        if isinstance(term, Group):
            (members,) = self._sides(term)
            if not np.isin(members, self.structure.main_features).any():
                raise InputError(
                    f"{term} has no feature with a main effect. Name it without Group."
                )
            return [GroupTerm(members)]
        if not self._is_product(term) or not all(
            is_label(end) or isinstance(end, Group) for end in term
        ):
            raise InputError(
                f"{term!r:.60} is not a term. Give a name, a kit.Group, or a tuple of two of those."
            )
        if planned := self.planned(term):
            return [GroupTerm((at,)) for at in planned]
        found = [
            GroupTerm(*sorted(sides))
            for sides in itertools.product(*map(self._sides, term))
            if self.structure.products_of(sides)[0].size
        ]
        if not found:
            raise InputError(
                f"the model has no pair {tuple(term)!r:.80}. Its pairs follow pairs= and squares= "
                "of kit.fit; a category has none with itself, and a two-valued column no square."
            )
        return list(dict.fromkeys(found))

    def planned(self, names: Any) -> list[int]:
        """The columns of the planned pair of these names, if there is one."""
        return self.encoding.planned_between(*names) if len(names) == 2 else []

    def has_product(self, sides: Sequence[tuple[int, ...]]) -> bool:
        """Whether these columns form a term, shrunk or planned."""
        if not self.as_fitted(GroupTerm(*sides)).second:
            return True
        are_features = max(map(max, sides)) < self.encoding.feature_count
        return are_features and bool(self.structure.products_of(sides)[0].size)

    def as_fitted(self, pooled: GroupTerm) -> GroupTerm:
        """A covariate, or a product in a planned pair, as the column that has its coefficient."""
        if len(columns := pooled.features) == 1:
            return GroupTerm((self.main_column(columns[0]),))
        if len(columns) == len(pooled.sides) == 2:
            product = Terms.products(*([self.main_column(at)] for at in columns))
            (at,) = self.encoding.planned_products.locate(product)
            return pooled if at < 0 else GroupTerm((int(self.encoding.planned_columns[at]),))
        return pooled

    def _is_product(self, value: Any) -> bool:
        return (
            isinstance(value, tuple | list | np.ndarray)
            and 2 <= len(value) <= 2 + self.structure.has_triples
        )

    def _main_columns(self, name: Label) -> list[int]:
        return list(map(self.main_column, self.encoding.features_named(name)))

    def main_column(self, at: int) -> int:
        """A covariate that is in pairs is also an unpenalised column, which has its main effect."""
        names, d = self.encoding.names, self.encoding.feature_count
        if at >= d or self.structure.has_main[self.structure.role[at]]:
            return at
        start = int(self.encoding.variables.start[at])
        return names.index(names[start], d + 1) + at - start

    def columns(self, side: Any) -> list[int]:
        """Of a name or a `Group`."""
        names = side.members if isinstance(side, Group) else [side]
        found = (at for name in names for at in self.encoding.features_named(name))
        return list(dict.fromkeys(found))

    def paired_columns(self, side: Any) -> list[int]:
        """The same, for one that must be among the features."""
        found = self.columns(side)
        if fixed := [at for at in found if at >= self.encoding.feature_count]:
            raise InputError(
                f"{self.encoding.names[fixed[0]]!r} is not a feature, so is in no pair or group. "
                "To search among a covariate's pairs, name it in pairs=."
            )
        return found

    def _sides(self, side: Any) -> list[tuple[int, ...]]:
        found = self.paired_columns(side)
        if not isinstance(side, Group):
            return [(at,) for at in found]
        self._refuse_levels(side, found)
        return [tuple(found)]

    def _refuse_levels(self, group: Group, members: list[int]) -> None:
        near = StandIns(self.problem.rows, np.array(members), least=0.0)
        levels = self.labels(
            each for at, each in enumerate(members) if len(near.of(at).columns) < len(members)
        )
        for name in group.members:
            if len(named := self.encoding.features_named(name)) > 1:
                levels = self.labels(named)
        if levels:
            raise InputError(
                f"a Group pools features that stand in for each other, but {listing(levels)} are "
                "levels that no row shares, and their pooled effect would mean nothing. Name "
                "them, or their category, without Group: the draws are joint, so you can average "
                "or subtract them."
            )


def _listed(argument: str, values: Any, example: str) -> list:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{argument} takes a list, such as {example}, but it is {values!r:.60}.")
    return list(values)
