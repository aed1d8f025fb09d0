"""From the user's data to a checked, standardised problem."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.linalg import solve_triangular

from kit._data.categories import expanded_names, settle_categories
from kit._data.censoring import check_limits_given, check_status
from kit._data.columns import WHOLE, Columns
from kit._data.counts import names_column
from kit._data.curved_columns import curves_of, find_curved, parse_curves
from kit._data.curves import CURVES
from kit._data.data import Data
from kit._data.encoding import INTERCEPT, Encoding
from kit._data.groupings import grouping_codes, settle_random, with_random_terms
from kit._data.missing import Missing, count_missing, find_missing
from kit._data.names import Label, check_option, listing, pluralise, to_python, warn
from kit._data.random import Kinship, parse_random
from kit._data.response import Response
from kit._data.roles import Request, Roles
from kit._data.table import Table, read_table
from kit._data.values import Coded, read_feature
from kit._errors import InputError
from kit._model.families import FAMILIES, FAMILY_NAMES
from kit._model.problem import DesignMatrix, Problem
from kit._model.qr import first_dependent, scaled_qr
from kit._model.structure import TermStructure
from kit._util.moments import ColumnSummary, summarise

MIN_ROWS = 3
_REPORTED_COLUMNS = 3  # unusable columns explained in one error


def prepare(
    X: Any,
    y: Any,
    *,
    features: Any = None,
    family: str = "gaussian",
    pairs: Any = True,
    squares: bool = False,
    triples: bool = False,
    curves: Any = False,
    contrasts: str = "treatment",
    random: Any = None,
    covariates: Any = (),
    precision_weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    event: Any = None,
    censored: Any = None,
    missing: str = "raise",
    standardize: bool = True,
    qr: bool = False,
    admit: Callable[..., None] = lambda *shape, **options: None,
) -> Data:
    """Check and standardise the arguments of `kit.fit`.

    `admit(rows, features, terms)` may raise to refuse a shape. It is called before any value of
    X is read, counting the rows with a y and a category as one feature, and again if
    indicators or curves add to the count, or with the `random` terms.
    """
    check_option("missing", missing, ("raise", "drop", "impute"))
    check_option("squares", squares, (True, False))
    check_option("standardize", standardize, (True, False))
    check_option("family", family, FAMILY_NAMES)
    check_option("qr", qr, (True, False))
    if qr and (to_python(pairs) is not False or squares):
        raise InputError(
            "qr=True mixes the columns, so their products would be no pairs of your features. "
            "Pass pairs=False and no squares=, or leave qr out."
        )
    if triples and to_python(pairs) is not True:
        raise InputError(
            "a triple needs all three of its pairs to be in the model. Leave pairs=True and narrow "
            "features=, or leave triples out."
        )
    check_option("contrasts", contrasts, ("treatment", "sum"))
    curves, asked = parse_curves(curves), list(parse_random(random))
    _check_combination(curves is not False, contrasts, squares, qr)
    if not standardize and any(isinstance(each, Kinship) and each.matrix is None for each in asked):
        raise InputError(
            "Kinship() is built from the standardised features. Leave standardize=True, or give "
            "it a matrix."
        )
    if curves is not False or contrasts == "sum" or asked:
        admit = partial(admit, has_blocks_or_random=True)
    table = read_table(X)
    if table.is_compact:
        admit = partial(admit, is_compact=True)
    vectors = {"y": y, "precision_weights": precision_weights, "offset": offset}
    vectors |= {"censored": censored}
    vectors |= {"trials": trials} if names_column(trials, table) else {}
    groupings = tuple(dict.fromkeys(each.by for each in asked if each.by is not None))
    request = Request.parse(features, covariates, pairs, squares, vectors, groupings)
    response = Response.read(
        table, y, FAMILIES[family], precision_weights, offset, trials, event, censored
    )
    admit(int(np.isfinite(response.values).sum()), *request.size(table.shape[1], {}))

    table.check_labels()
    roles = request.resolve(table)
    columns, levels = _read_columns(table, np.flatnonzero(roles.main | roles.covariate))
    matched = table.rows_with(y)
    if response.censored is not None and response.family.has_sigma:
        check_limits_given(response.values[matched], response.censored[matched], response.subject)
    missing_values = _unusable_rows(
        columns, roles, response.vectors | grouping_codes(table, asked), matched, missing
    )
    used = matched & ~missing_values.rows
    response = response.take(used)
    scaled = response.scale(standardize)
    if response.censored is not None:
        check_status(columns, used, response.censored)
    imputed = count_missing(columns, used) if missing == "impute" else {}
    categories = settle_categories(columns, levels, used, contrasts)
    widths = {table.labels[p]: len(each.indicated) for p, each in categories.items()}
    curved = find_curved(curves, columns, roles, set(categories), used)
    widths |= {table.labels[p]: 1 + CURVES for p in curved.tolist()}
    if sum(widths.values()) > len(widths):
        admit(int(used.sum()), *request.size(table.shape[1], widths))

    columns = columns.expand({p: each.indicated for p, each in categories.items()})
    summary = _summarise(columns, used, response)
    left_out = columns.take(summary.constant).labels
    as_feature = np.flatnonzero(roles.feature[columns.positions] & ~summary.constant)
    as_covariate = np.flatnonzero(roles.covariate[columns.positions] & ~summary.constant)
    lines = columns.take(np.concatenate([as_feature, as_covariate]))
    feature_columns, covariate_columns = (
        _sources(columns.take(each)) for each in (as_feature, as_covariate)
    )
    repeats = 1 + CURVES * np.isin(columns.positions, curved)
    as_feature, as_covariate = (each.repeat(repeats[each]) for each in (as_feature, as_covariate))
    is_summed = (columns.levels != WHOLE) & (contrasts == "sum")
    # A line has a scale of its own. Its curves share one, and so do the levels of a summed factor.
    source, is_curve = columns.positions[as_feature], np.diff(as_feature, prepend=-1) == 0
    is_joined = np.diff(source, prepend=-1) == 0
    is_joined &= is_summed[as_feature] | (is_curve & np.roll(is_curve, 1))
    may_square = squares & ~summary.two_valued[as_feature]
    structure = _structure(roles, source, may_square, np.cumsum(~is_joined), left_out)
    structure = replace(structure, has_triples=bool(triples) and len(set(source.tolist())) > 2)

    d, order = len(as_feature), np.concatenate([as_feature, as_covariate])
    names, (centers, spreads) = (
        expanded_names(columns, categories),
        _scaling(columns, summary, is_summed, standardize),
    )
    encoding = Encoding(
        names=[*names[as_feature], INTERCEPT, *names[as_covariate]],
        centers=np.insert(centers[order], d, 0.0),
        spreads=np.insert(spreads[order], d, 1.0),
        means=np.insert(summary.mean[order], d, 0.0),
        feature_count=d,
        response_name="y" if response.name is None else response.name,
        response_center=scaled.center,
        response_spread=scaled.spread,
        weight_scale=scaled.weight_scale,
        feature_columns=feature_columns,
        covariate_columns=covariate_columns,
        categories={table.labels[p]: each for p, each in categories.items()},
        left_out=left_out,
        layout=_layout(table, request, columns),
        from_frame=table.is_frame,
        has_offset=offset is not None,
        imputes=missing == "impute",
        imputed={label: count for label, count in imputed.items() if label not in left_out},
        event=response.event,
        non_event=response.non_event,
        contrasts=contrasts,
        markers=_markers_among(lines),
    )
    if curves is not False:
        position_of = {table.labels[p]: p for p in curved.tolist()}
        encoding = replace(encoding, curves=curves_of(encoding, columns, position_of, used))
    if missing_values.total:
        dropped, places = int(missing_values.rows.sum()), missing_values.places
        warn(f"Dropped {dropped:,} of {matched.sum():,} rows with missing values in {places}.")
    if left_out:
        warn(f"Left out {pluralise(len(left_out), 'constant column')}: {listing(left_out)}.")
    rows = encoding.standardise(lines, used)
    if asked:
        has_noise = response.family.has_sigma
        effects, levels_of_rows = settle_random(asked, table, used, encoding, rows, has_noise)
        encoding = replace(encoding, random=effects)
        rows = with_random_terms(rows, effects, levels_of_rows)
        admit(rows.size, *request.size(table.shape[1], widths), random=rows.random)
    problem = Problem(rows=rows, observed=scaled.observed, structure=structure)
    inverse_r = _inverse_r(rows, encoding.names) if qr else None
    return Data(
        problem=problem,
        encoding=encoding,
        rows_used=used,
        offset=response.offset,
        outcome=scaled.outcome,
        inverse_r=inverse_r,
    )


def _check_combination(has_curves: bool, contrasts: str, squares: bool, qr: bool) -> None:
    if has_curves and squares:
        raise InputError("curves already include what a square can do. Leave out squares=.")
    if qr and (has_curves or contrasts == "sum"):
        raise InputError(
            'qr=True mixes the columns, so it cannot keep those of curves= or of contrasts="sum" '
            "together. Leave one of them out."
        )


def _scaling(
    columns: Columns, summary: ColumnSummary, is_summed: np.ndarray, standardize: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's center and spread. The levels of a summed factor are always centred, and have
    one spread, so that its prior treats them alike and it varies as much as a number does."""
    centers = np.where(standardize | is_summed, summary.mean, 0.0)
    if not standardize:
        return centers, np.ones_like(centers)
    totals = np.bincount(columns.positions, (summary.spread * is_summed) ** 2)
    return centers, np.where(is_summed, np.sqrt(totals[columns.positions]), summary.spread)


def _inverse_r(rows: DesignMatrix, names: list[Label]) -> Float[np.ndarray, "d d"]:
    if len(rows.features) >= rows.size:
        raise InputError(
            f"qr=True needs more rows than features, and there are {pluralise(rows.size, 'row')} "
            f"and {len(rows.features):,} features. Use fewer features, or leave qr out."
        )
    triangle = scaled_qr(rows.features[:].T)[1]
    if (column := first_dependent(triangle)) is not None:
        raise InputError(
            f"qr=True needs independent features, but {names[column]!r} is a combination of those "
            "before it. Drop it, or leave qr out."
        )
    return solve_triangular(triangle, np.eye(len(triangle)))


def _read_columns(table: Table, positions: np.ndarray) -> tuple[Columns, dict[int, list[str]]]:
    """The columns as numbers or level codes, and by position the levels of the categories."""
    converted, levels, problems = {}, {}, []
    for position in positions[~table.numeric[positions]].tolist():
        try:
            values = read_feature(table.column(position), f"column {table.labels[position]!r}")
        except InputError as error:
            problems.append(str(error))
            if len(problems) == _REPORTED_COLUMNS:
                break
            continue
        if isinstance(values, Coded):
            converted[position], levels[position] = values
        else:
            converted[position] = values
    if problems:
        raise InputError("\n".join(problems))
    return Columns.of(table, positions, converted), levels


def _unusable_rows(
    columns: Columns, roles: Roles, vectors: dict[str, np.ndarray], among: np.ndarray, missing: str
) -> Missing:
    needed = columns.take(roles.covariate[columns.positions]) if missing == "impute" else columns
    missing_values = find_missing(needed, vectors, among)
    if missing_values.total and missing == "raise":
        raise InputError(
            f'{missing_values.describe(columns.table)} Pass missing="drop" to drop incomplete '
            'rows, or missing="impute" to fill the features.'
        )
    left = int((among & ~missing_values.rows).sum())
    if left < MIN_ROWS:
        found = f"X has {pluralise(int(among.sum()), 'row')}" + " that y has" * (not among.all())
        if missing_values.total:
            found += f", and missing values in {missing_values.places} leave {left}"
        raise InputError(f"a fit needs at least {MIN_ROWS} rows, but {found}.")
    return missing_values


def _summarise(columns: Columns, used: np.ndarray, response: Response) -> ColumnSummary:
    parts, is_response = [summarise(np.empty((0, MIN_ROWS)))], np.zeros(len(columns), bool)
    for run, block in columns.blocks(used):
        parts.append(summarise(block))
        is_response[run] = (block == response.values).all(axis=1)
    if is_response.any():
        raise InputError(
            f"column {listing(columns.take(is_response).labels)} is identical to "
            f"{response.subject}. Drop it from X, or leave it out of features= and covariates=."
        )
    return ColumnSummary(*(np.concatenate(part) for part in zip(*parts, strict=True)))


def _structure(
    roles: Roles,
    source: np.ndarray,
    may_square: np.ndarray,
    scale: np.ndarray,
    left_out: list[Label],
) -> TermStructure:
    """The terms of features that come from the table's columns `source`."""
    main = roles.main[source]
    if source.size:
        left, right = roles.left[source], roles.right[source]
        structure = TermStructure.build(
            left=left, right=right, main=main, squared=may_square & main, block=source, scale=scale
        )
        if main.any() or structure.pair_count:
            return structure
    cause = "it has none besides the response, covariates, weights and offset"
    if roles.main.any() or left_out:
        cause = f"these are constant: {listing(left_out)}"
    raise InputError(f"X has no usable column for a feature: {cause}. Check X and features=.")


def _sources(columns: Columns) -> list[Label]:
    """The labels of the table's columns, with each category once."""
    return columns.take(np.diff(columns.positions, prepend=-1) != 0).labels


def _markers_among(columns: Columns) -> pd.DataFrame | None:
    markers = columns.table.markers
    if markers is None:
        return None
    return markers.iloc[pd.unique(columns.positions[columns.positions < len(markers)])]


def _layout(table: Table, request: Request, columns: Columns) -> list[Label] | None:
    if not table.is_frame:
        return table.labels
    # After features=, an array could follow the frame's order or the argument's.
    return _sources(columns) if request.features is None and not request.groupings else None
