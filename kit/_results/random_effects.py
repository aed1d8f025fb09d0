"""Each level's own effects, in the user's units."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kit._data.data import Data
from kit._data.groupings import Grouping, RandomEffect, Timeline, levels_of
from kit._errors import InputError, Option
from kit._model.random_effects import Clusters
from kit._model.requests import name_of
from kit._posterior.stream import Stream
from kit._results.prediction import mixtures_at
from kit._results.tables import ESTIMATES, USUAL_LEVEL, label_column
from kit._util.names import is_label, listing, to_python


def named_effects(data: Data, by: Any) -> list[int]:
    """The places of the random effects of this name. A kinship or a serial effect also goes by the
    name of the column that it is by."""
    effects, by = data.encoding.random, _name(by)
    if not effects:
        raise InputError(
            f"the fit has no random effect, such as {by!r:.60}. Fit with {Option('random')}."
        )
    found = [
        at for at, each in enumerate(effects) if is_label(by) and by in (each.name, _name(each.by))
    ]
    if not found:
        names = [each.name for each in effects]
        raise InputError(f"the fit has no random effect {by!r:.60}. Name one of {listing(names)}.")
    return found


def _name(by: Any) -> Any:
    return name_of(tuple(by)) if isinstance(by, list | tuple) else to_python(by)


def groups_of_rows(data: Data, by: Any) -> tuple[np.ndarray, np.ndarray]:
    """The labels of the levels that the training rows have, and each row's place among those."""
    at, effects = named_effects(data, by)[-1], data.encoding.random
    effect, level = effects[at], levels_of(data.problem.rows, effects)[at]
    labels = effect.levels
    if isinstance(effect, Timeline) and _name(by) != effect.name:  # a whole series at a time
        labels, level = effect.series_labels, effect.series[level]
    present, group = np.unique(level, return_inverse=True)
    return label_column([labels[each] for each in present]).to_numpy(), group


def random_effects_table(stream: Stream, data: Data, by: Any) -> pd.DataFrame:
    encoding, rows, parts = data.encoding, data.problem.rows, []
    starts = np.cumsum([0, *(len(each.term_names) for each in encoding.random)])
    for at in named_effects(data, by):
        effect, count = encoding.random[at], len(encoding.random[at].levels)
        blank = [each.blank(count) for each in rows.random]
        for place, (name, unit) in enumerate(_units(data, effect).items(), starts[at]):
            if isinstance(effect, Grouping):
                loading = effect.loading(level := np.arange(count))
                # A grouping's terms are read together, so each needs the levels.
                terms = [
                    replace(each, level=level, weight=loading * (k == place))
                    if isinstance(each, Clusters) and each.grouping == at
                    else each
                    for k, each in enumerate(blank)
                ]
            else:
                terms = [
                    *blank[:place],
                    *effect.terms(np.arange(count), rows, at),
                    *blank[place + 1 :],
                ]
            alone = rows.with_only(tuple(terms))
            found = mixtures_at(stream, count, alone.take)
            numbers = np.hstack([each.estimates(USUAL_LEVEL) for _, each in found]) * unit
            labels = {"level": label_column(effect.levels), "effect": name}
            parts.append(pd.DataFrame(labels | dict(zip(ESTIMATES, numbers, strict=True))))
    return pd.concat(parts, ignore_index=True)


def _units(data: Data, effect: RandomEffect) -> dict[str, float]:
    """By what the table calls each of its terms."""
    names = ["drift" if isinstance(effect, Timeline) else "breeding value"]
    if isinstance(effect, Grouping):
        names = ["intercept", *(f"slope of {slope.name}" for slope in effect.slopes)]
    return dict(zip(names, data.random_units(effect), strict=True))
