"""Which columns get curves."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from kit._data.columns import Columns
from kit._data.curves import MIN_VALUES, Curves, distinct, fit_curves
from kit._data.encoding import Encoding
from kit._data.names import Label, as_labels, listing, to_python, warn
from kit._data.roles import Roles
from kit._errors import InputError


def parse_curves(curves: Any) -> bool | tuple[Label, ...]:
    if isinstance(to_python(curves), bool):
        return bool(curves)
    return (curves is not None and as_labels("curves", curves)) or False


def find_curved(
    curves: bool | tuple[Label, ...],
    columns: Columns,
    roles: Roles,
    categories: set[int],
    used: Bool[np.ndarray, " rows"],
) -> Int[np.ndarray, " k"]:
    """Their positions in the table."""
    table, wanted = columns.table, np.flatnonzero(roles.main & bool(curves))
    if not isinstance(curves, bool):
        wanted = table.locate("curves", curves)
        for name, position in zip(curves, wanted.tolist(), strict=True):
            if position in categories:
                raise InputError(
                    f"curves names {name!r}, which is a category, and has an effect for each level "
                    "already. Leave it out of curves=."
                )
            if position not in columns.positions:
                raise InputError(
                    f"curves names {name!r}, which is neither a feature nor a covariate. Make it "
                    "one, or leave it out of curves=."
                )
    chosen = columns.take(np.isin(columns.positions, np.setdiff1d(wanted, list(categories))))
    present = (each[np.isfinite(each)] for each in _each_column(chosen, used))
    has_enough = np.array([len(x) > 0 and len(distinct(x)) >= MIN_VALUES for x in present], bool)
    if not isinstance(curves, bool) and not has_enough.all():
        warn(
            f"A curve needs {MIN_VALUES} distinct values, so the effect of "
            f"{listing(chosen.take(~has_enough).labels)} stays a line. For an effect at each "
            "value, make it a category."
        )
    return chosen.positions[has_enough]


def curves_of(
    encoding: Encoding, columns: Columns, position_of: dict[Label, int], used: np.ndarray
) -> Curves:
    """For the columns that `position_of` has. The encoding has no curves yet, but room for them."""
    names, intercept = encoding.variable_names, len(encoding.feature_columns)
    places = [at for at, name in enumerate(names) if name in position_of and at != intercept]
    positions = np.array([position_of[names[at]] for at in places], int)
    chosen, fitted = Columns.of(columns.table, positions, columns.converted), []
    for place, values in zip(places, _each_column(chosen, used), strict=True):
        at = encoding.features_named(names[place])[0]
        values = np.where(np.isfinite(values), values, encoding.means[at])
        fitted.append(fit_curves((values - encoding.centers[at]) / encoding.spreads[at]))
    return Curves.of(np.array(places, int), fitted)


def _each_column(columns: Columns, used: np.ndarray) -> Iterator[np.ndarray]:
    for _, block in columns.blocks(used):
        yield from block
