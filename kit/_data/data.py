"""What a fit knows of its data: a design that knows no response, joined with one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from kit._data.encoding import Encoding
from kit._data.groupings import Grouping, RandomEffect
from kit._data.new_rows import NewRows
from kit._data.response import Response
from kit._model.families.base import Family, Outcome
from kit._model.problem import DesignMatrix, Problem
from kit._model.qr import DEPENDENT, Rotation
from kit._model.structure import TermStructure
from kit._model.terms import Terms
from kit._util.names import Label


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """It follows from X, the options and the rows used. Responses with the same rows share it."""

    rows: DesignMatrix  # standardised, with the random terms
    structure: TermStructure
    encoding: Encoding
    rows_used: Bool[np.ndarray, " rows"]  # over the input's rows
    inverse_r: Float[np.ndarray, "d d"] | None = None  # for qr=True

    @property
    def rotation(self) -> Rotation | None:
        return None if self.inverse_r is None else Rotation(self.rows, self.inverse_r)


@dataclass(frozen=True, eq=False)
class Data:
    design: Design
    y: Response
    index: pd.Index | None = None  # the labels of the input's rows, which a file does not keep

    @property
    def encoding(self) -> Encoding:
        return self.design.encoding

    @property
    def family(self) -> type[Family]:
        return self.y.family

    @property
    def outcome(self) -> Outcome | None:
        return self.y.outcome

    @cached_property
    def problem(self) -> Problem:
        design, y = self.design, self.y
        return Problem(
            rows=design.rows, observed=y.observed, structure=design.structure, powers=y.powers
        )

    @property
    def sampled(self) -> Problem:
        """The problem whose coefficients the prior is on."""
        if (rotation := self.design.rotation) is None:
            return self.problem
        return replace(self.problem, rows=rotation.apply(self.design.rows))

    @cached_property
    def planned_ranks(self) -> list[int]:
        """How many of each planned pair's terms the rows can tell from its main effects."""
        encoding, ranks = self.encoding, []
        for one, other in encoding.planned:
            mains = [encoding.feature_count, *encoding.contrast_columns(one)]
            mains += encoding.contrast_columns(other)
            without, whole = (
                np.linalg.matrix_rank(self.design.rows.columns(Terms.mains(each)), rtol=DEPENDENT)
                for each in (mains, [*mains, *encoding.planned_between(one, other)])
            )
            ranks.append(int(whole - without))
        return ranks

    @property
    def unsettled_pairs(self) -> list[list[Label]]:
        """The planned pairs with a term that rests on the prior alone."""
        encoding = self.encoding
        each = zip(encoding.planned, self.planned_ranks, strict=True)
        return [pair for pair, rank in each if rank < len(encoding.planned_between(*pair))]

    def with_response(self, y: Response) -> "Data":
        """The same rows of y, with other weights."""
        return replace(self, y=replace(y, dropped=self.y.dropped))

    def units(self, terms: Terms) -> Float[np.ndarray, " t"]:
        """What turns each term's standardised effect into one in the user's units."""
        return self.y.spread / terms.product_of(self.encoding.spreads)

    def in_units(self, terms: Terms, values: Float[np.ndarray, "... t"]) -> np.ndarray:
        """Standardised effects in the user's units, in which the intercept holds y's centre."""
        is_intercept = terms.first == self.encoding.feature_count
        return values * self.units(terms) + self.y.center * is_intercept

    def random_units(self, effect: RandomEffect) -> list[float]:
        """As `units`, for each term of a random effect."""
        slopes = effect.slopes if isinstance(effect, Grouping) else []
        spreads = [self.encoding.spreads[slope.column] for slope in slopes]
        return [self.y.spread / each for each in (1, *spreads)]

    def new_rows(
        self, X: Any, *, offset: Any = None, trials: Any = None, unseen: str = "raise"
    ) -> NewRows:
        """Matched with the fit's columns, and checked."""
        return NewRows.read(self.encoding, X, offset, trials, unseen, self.y.offset is not None)
