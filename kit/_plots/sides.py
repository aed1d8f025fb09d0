"""A feature, a group or a category as one axis of a plot."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kit._data.names import is_label, to_python
from kit._errors import InputError
from kit._naming import Group
from kit._plots import style
from kit._results.fit import Fit

FEW_VALUES = 5  # a column with no more is drawn level by level
THIRDS = (1 / 6, 1 / 2, 5 / 6)  # the quantiles at which any other second feature gets a line


class Side(NamedTuple):
    """One feature, group or category, as a single variable."""

    name: str
    groups: list[tuple[int, ...]]  # a line and any curves, or a category's indicators
    values: Float[np.ndarray, " n"]  # of the lead in the user's units, or the level's number
    level_names: list[str] | None  # of a category
    is_imputed: bool = False  # so its mean is among the values, but is no level

    @classmethod
    def of(cls, fit: Fit, side: Any) -> "Side":
        encoding, side = fit._encoding, to_python(side)
        if not (is_label(side) or isinstance(side, Group)):
            raise InputError(f"a pair is two names or kit.Groups, but it has {side!r:.60}.")
        names = side.members if isinstance(side, Group) else [side]
        found = list(dict.fromkeys(at for name in names for at in encoding.features_named(name)))
        if max(found) >= encoding.feature_count:
            raise InputError(
                f"{encoding.names[max(found)]!r} is not a feature, so is in no pair. "
                "To pair a covariate, name it in pairs=kit.Between(left, right)."
            )
        rows, lead, variables = fit._stream.problem.rows, found[0], encoding.variables
        if side in encoding.categories:
            codes, levels = encoding.values_in(lead, rows), encoding.categories[side].levels
            return cls(str(side), [(each,) for each in found], codes, levels)
        values = rows.features[lead] * encoding.spreads[lead] + encoding.centers[lead]
        curved = [at for at in found if variables.has_curves[at]]
        steps = range(1, variables.width[lead] if lead in curved else 1)
        groups = [tuple(found), *(tuple(at + step for at in curved) for step in steps)]
        name = f"{encoding.names[found[0]]}{style.stand_ins(tuple(found))}"
        return cls(name, groups, values, None, encoding.names[lead] in (encoding.imputed or {}))

    @property
    def is_discrete(self) -> bool:
        return self.level_names is not None or len(np.unique(self.values)) <= FEW_VALUES

    def levels(self) -> tuple[Float[np.ndarray, " k"], list[str], Int[np.ndarray, " n"]]:
        """A few values that stand for all, their labels, and which is nearest to each row."""
        levels = np.unique(self.values)
        if self.is_imputed:
            is_mean = np.abs(levels - self.values.mean()) < 1e-9 * np.ptp(levels)
            levels = levels[~is_mean | (np.abs(levels - levels.round()) < 1e-9)]
        if not self.is_discrete:
            thirds = np.unique(np.quantile(self.values, THIRDS, method="nearest"))
            levels = thirds if len(thirds) > 1 else levels[[0, -1]]
        decimals = 2 - math.floor(math.log10(np.diff(levels).min()))
        labels = [f"{round(each, decimals) + 0.0:.12g}".replace("-", "−") for each in levels]
        if not self.is_discrete:
            labels = [f"near {label}" for label in labels]
        nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, self.values)
        return levels, style.shortened(self.level_names or labels), nearest

    def columns(self, fit: Fit, values: Float[np.ndarray, " m"]) -> dict[tuple, np.ndarray]:
        """The standardised column of each group's lead, at these values."""
        encoding, lead = fit._encoding, self.groups[0][0]
        if self.level_names or len(self.groups) > 1:
            return dict(zip(self.groups, encoding.columns_at(lead, values), strict=True))
        return {self.groups[0]: (values - encoding.centers[lead]) / encoding.spreads[lead]}
