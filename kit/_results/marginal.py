"""Marginal means and comparisons: the expected response, averaged over the training rows."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from kit._checks.data import unsettled_pair_caveat
from kit._data.follow_up import are_absorbed
from kit._data.values import level_name
from kit._errors import InputError
from kit._model.terms import Terms
from kit._naming import Group
from kit._posterior.stream import TABLE_DRAWS
from kit._results.analysis import Analysis
from kit._results.averaging import Columns, Effort, Margins, averages
from kit._results.contribution import Axis
from kit._results.observed import Observed
from kit._results.prediction import draws_for_rows
from kit._results.response_scale import ResponseScale
from kit._util.names import is_label, to_python, warn

GRID_POINTS = {1: 25, 2: 10}  # along a number's range, by how many columns are set
QUARTILES = (0.25, 0.5, 0.75)
STEP = 1e-3  # of a slope, in sds of its feature
MOST_TERMS, MOST_VALUES = 1_000, 4e8  # which take a few seconds


class Focal(NamedTuple):
    """A variable whose value is set, and any stand-ins that follow it."""

    analysis: Analysis
    axis: Axis
    stand_ins: list[Axis]

    @classmethod
    def of(cls, analysis: Analysis, columns: Any) -> "Focal":
        encoding, rows = analysis.data.encoding, analysis.stream.problem.rows
        axis, *others = (Axis.of(encoding, rows, at) for at in encoding.variables.starts(columns))
        return cls(analysis, axis, others)

    @classmethod
    def named(cls, analysis: Analysis, argument: str, name: Any) -> "Focal":
        encoding = analysis.data.encoding
        if not (isinstance(name, Group) or is_label(to_python(name))):
            raise InputError(f"{argument} takes the name of a column, but it has {name!r:.60}.")
        columns = analysis.namer.columns(name)
        if encoding.feature_count in columns:
            raise InputError(f"{argument} takes the name of a column, and not the intercept.")
        for each in name.members if isinstance(name, Group) else [name]:
            if (own := encoding.variable_name(encoding.features_named(each)[0])) != each:
                raise InputError(
                    f"{argument} names {each!r}, which is one level. Name its category, {own!r}."
                )
        focal = cls.of(analysis, columns)
        for pair in analysis.data.unsettled_pairs:
            if focal.axis.name in pair:
                warn(unsettled_pair_caveat(pair).text)
        if focal.is_absorbed and focal.strata(focal.axis.grid(GRID_POINTS[1])) is None:
            raise InputError(
                f"{argument} names {name!r}, which is constant within the strata, so its effect "
                "cannot be told from their baselines. Use predict_survival for each stratum."
            )
        return focal

    @property
    def is_absorbed(self) -> bool:
        stratum = Observed.of_training(self.analysis.data.y).stratum
        return bool(np.any(stratum) and are_absorbed(self.axis.values[None], stratum)[0])

    def strata(self, values: Float[np.ndarray, " m"]) -> Int[np.ndarray, " m"] | None:
        """If it is the strata's own column, so that each of these values is one stratum's."""
        if not self.is_absorbed:
            return None
        stratum = Observed.of_training(self.analysis.data.y).stratum
        matches = values[:, None] == self.axis.values[np.unique(stratum, return_index=True)[1]]
        return matches.argmax(1) if (matches.sum(1) == 1).all() else None

    @property
    def starts(self) -> set[int]:
        return {axis.start for axis in (self.axis, *self.stand_ins)}

    def columns(self, values: Float[np.ndarray, " m"]) -> Columns:
        """The model's, at these values. A covariate that is in pairs has two sets of them."""
        encoding, found = self.analysis.data.encoding, dict[int, np.ndarray]()
        for axis in (self.axis, *self.stand_ins):
            own = self._following(axis, values)
            for start in {axis.start, self.analysis.namer.main_column(axis.start)}:
                found |= dict(zip(encoding.variables.whole([start]), own, strict=True))
        return found

    def _following(self, axis: Axis, values: np.ndarray) -> Float[np.ndarray, "k m"]:
        """A number moves by as many of its sds as the lead does, as in a pooled effect. Levels have
        no such measure, so there a stand-in's columns get their regression on the lead's."""
        encoding, lead = self.analysis.data.encoding, self.axis
        if axis is lead:
            return encoding.columns_at(lead.start, values)
        if axis.levels is None and lead.levels is None:
            slope = np.copysign(axis.values.std(), np.cov(lead.values, axis.values)[0, 1])
            distance = (values - lead.values.mean()) / lead.values.std()
            return encoding.columns_at(axis.start, axis.values.mean() + slope * distance)
        given, new = (encoding.columns_at(lead.start, each) for each in (lead.values, values))
        whole = Terms.mains(encoding.variables.whole([axis.start]))
        own, center = self.analysis.stream.problem.rows.columns(whole), given.mean(1)[:, None]
        slopes = np.linalg.lstsq((given - center).T, own.T, rcond=1e-9)[0]
        return own.mean(1)[:, None] + slopes.T @ (new - center)


def margins_at(focals: list[Focal], points: list[Float[np.ndarray, " m"]]) -> Margins:
    each = (focal.columns(values) for focal, values in zip(focals, points, strict=True))
    held = {at: column for columns in each for at, column in columns.items()}
    strata = (own for own in map(Focal.strata, focals, points) if own is not None)
    return Margins(len(points[0]) if points else 1, held, strata=next(strata, None))


def estimates(draws: Float[np.ndarray, "samples m"], level: float) -> Float[np.ndarray, "3 m"]:
    """The mean and the interval."""
    return np.array([draws.mean(0), *np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], 0)])


def marginal_means(analysis: Analysis, by: Any, level: float) -> pd.DataFrame:
    names = list(by) if isinstance(by, list | tuple | np.ndarray | pd.Index) else [by]
    if len(names) not in GRID_POINTS:
        raise InputError(f"by takes one name or a list of two, but it is {by!r:.60}.")
    focals = _apart([Focal.named(analysis, "by", name) for name in names])
    points = _combinations([each.axis.grid(GRID_POINTS[len(names)]) for each in focals])
    labels = [each.axis.shown(values) for each, values in zip(focals, points, strict=True)]
    return _table(analysis, labels, _draws(analysis, margins_at(focals, points)), level)


def comparisons(
    analysis: Analysis, feature: Any, by: Any, values: Any, level: float
) -> pd.DataFrame:
    if isinstance(by, list | tuple) and len(by) == 1:
        (by,) = by
    focals = [Focal.named(analysis, "feature", feature)]
    focal, *others = _apart(focals + ([] if by is None else [Focal.named(analysis, "by", by)]))
    axis, levels = focal.axis, [_levels(each) for each in others]
    if values is None and axis.levels is None and len(axis.distinct) > 2:
        step, contrasts = STEP * axis.values.std(), ["per unit"]
        below, above = (focal.columns(axis.values + side * step / 2) for side in (-1, 1))
        slopes = margins_at(others, levels)._replace(stepped=(below, above), step=step)
        draws = _draws(analysis, slopes)
    else:
        stops = axis.distinct if values is None else _two_values(axis, values)
        first, *later = map(level_name, axis.shown(stops))
        contrasts = [f"{name} vs {first}" for name in later]
        means = _draws(analysis, margins_at([focal, *others], _combinations([stops, *levels])))
        means = means.reshape(len(means), len(stops), -1)
        draws = (means[:, 1:] - means[:, :1]).reshape(len(means), -1)
    which, *points = _combinations([np.arange(len(contrasts)), *levels])
    labels = [pd.Series(np.array(contrasts)[which], name="contrast")]
    labels += [each.axis.shown(own) for each, own in zip(others, points, strict=True)]
    return _table(analysis, labels, draws, level)


def _apart(focals: list[Focal]) -> list[Focal]:
    if focals[1:] and (shared := focals[0].starts & focals[1].starts):
        name = focals[0].analysis.data.encoding.variable_name(min(shared))
        raise InputError(f"{name!r} is named twice. Name two different columns.")
    return focals


def _levels(focal: Focal) -> Float[np.ndarray, " k"]:
    axis, weights = focal.axis, focal.analysis.data.problem.powers
    if axis.is_discrete:
        return axis.distinct

    def quantiles(among: np.ndarray | slice, at: Any) -> np.ndarray:
        if weights is None:
            return np.quantile(axis.values[among], at)
        return np.quantile(axis.values[among], at, weights=weights[among], method="inverted_cdf")

    found = np.unique(quantiles(slice(None), QUARTILES))
    # If most rows have one value, such as zero, the median of the rest is set beside it.
    return found if len(found) > 1 else np.union1d(found, quantiles(axis.values != found, 0.5))


def _two_values(axis: Axis, given: Any) -> Float[np.ndarray, " 2"]:
    values = axis.read(given, "values")
    if len(values) != 2 or values[0] == values[1]:
        raise InputError(
            f"values takes two different values of {axis.name!r}, the one to start from and the "
            f"one to go to, but it is {given!r:.60}."
        )
    return values


def _combinations(grids: list[np.ndarray]) -> list[np.ndarray]:
    return [each.ravel() for each in np.meshgrid(*grids, indexing="ij")]


def _draws(analysis: Analysis, margins: Margins) -> Float[np.ndarray, "samples m"]:
    effort = Effort(draws_for_rows(analysis.stream), TABLE_DRAWS, MOST_TERMS, MOST_VALUES)
    (draws,), approximations = averages(analysis, [margins], effort)
    for each in approximations:
        warn(each)
    return draws


def _table(
    analysis: Analysis, labels: list[pd.Series], draws: np.ndarray, level: float
) -> pd.DataFrame:
    numbers = pd.DataFrame(estimates(draws, level).T, columns=["mean", "lower", "upper"])
    table = pd.concat([*labels, numbers], axis=1)
    table.attrs["scale"] = ResponseScale(analysis.data.y).words
    return table
