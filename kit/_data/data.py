"""What a fit knows of its data: a design that knows no response, joined with one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from kit._data.encoding import Encoding, NewRows
from kit._data.groupings import Grouping, RandomEffect
from kit._data.response import Response
from kit._model.families.base import Family, Outcome
from kit._model.problem import DesignMatrix, Problem
from kit._model.qr import Rotation
from kit._model.structure import TermStructure
from kit._model.terms import Terms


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


@dataclass(frozen=True, eq=False, init=False)
class Data:
    design: Design
    y: Response

    @cached_property
    def encoding(self) -> Encoding:
        y = self.y
        return replace(  # SHIM: it will be the design's own
            self.design.encoding,
            response_name=y.name,
            response_center=y.center,
            response_spread=y.spread,
            weight_scale=y.weight_scale,
            has_offset=y.offset is not None,
            event=y.event,
            non_event=y.non_event,
        )

    @property
    def family(self) -> type[Family]:
        return self.y.family

    @property
    def outcome(self) -> Outcome | None:
        return self.y.outcome

    @cached_property
    def problem(self) -> Problem:
        design = self.design
        return Problem(rows=design.rows, observed=self.y.observed, structure=design.structure)

    @property
    def sampled(self) -> Problem:
        """The problem whose coefficients the prior is on."""
        if (rotation := self.design.rotation) is None:
            return self.problem
        return replace(self.problem, rows=rotation.apply(self.design.rows))

    def units(self, terms: Terms) -> Float[np.ndarray, " t"]:
        """What turns each term's standardised effect into one in the user's units."""
        return self.y.spread / terms.product_of(self.encoding.spreads)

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

    # SHIM: all below.
    @property
    def rows_used(self) -> np.ndarray:
        return self.design.rows_used

    @property
    def inverse_r(self) -> np.ndarray | None:
        return self.design.inverse_r

    @property
    def rotation(self) -> Rotation | None:
        return self.design.rotation

    @property
    def offset(self) -> np.ndarray | None:
        return self.y.offset

    @property
    def response(self) -> np.ndarray:
        return self.y.values

    def link(self, standardised: np.ndarray) -> np.ndarray:
        return self.y.link(standardised)

    def __init__(  # SHIM: it also takes the parts of the old joined `Design`
        self, design: Any = None, y: Any = None, **old: Any
    ) -> None:
        if old:
            problem, encoding = old["problem"], old["encoding"]
            design = Design(
                rows=problem.rows,
                structure=problem.structure,
                encoding=encoding,
                rows_used=old["rows_used"],
                inverse_r=old["inverse_r"],
            )
            y = Response(
                name=encoding.response_name,
                observed=problem.observed,
                outcome=old["outcome"],
                center=encoding.response_center,
                spread=encoding.response_spread,
                weight_scale=encoding.weight_scale,
                offset=old["offset"],
                event=encoding.event,
                non_event=encoding.non_event,
            )
        object.__setattr__(self, "design", design)
        object.__setattr__(self, "y", y)
