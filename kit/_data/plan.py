"""From X, the options and a mask of rows to a `Design`. Nothing here knows a response."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.linalg import solve_triangular

from kit._data.columns import WHOLE, Columns, Gaps
from kit._data.curves import CURVES, MIN_VALUES, Curves, distinct, fit_curves
from kit._data.data import Design
from kit._data.derived import SEX
from kit._data.encoding import INTERCEPT, Encoding
from kit._data.follow_up import are_absorbed, read_strata
from kit._data.groupings import with_random_terms
from kit._data.imputation import POINTS, Imputation, Regressions, scatter_of
from kit._data.predictors import fit_regressions
from kit._data.random import settle_random
from kit._data.sampling import population_means, read_sampling_weights
from kit._data.source import Shape, Source
from kit._data.table import the_table
from kit._data.values import Category, Coded
from kit._errors import InputError, Option, by_door
from kit._model.families import FAMILIES
from kit._model.problem import DesignMatrix
from kit._model.qr import first_dependent, scaled_qr
from kit._model.requests import Kinship, Pair, names_in
from kit._model.structure import TermStructure
from kit._util.moments import ColumnSummary, summarise
from kit._util.names import Label, listing, pluralise, warn


class Plan:
    """The model's columns and terms at some rows. Only `design` makes them dense.

    A line is a column of the model that is no curve: a number, or the indicator of a level. The
    features' lines come first, and then the covariates'. A paired covariate is among both. So is
    the first covariate, without any term, if there is no feature: no engine takes an empty array.
    """

    def __init__(self, source: Source, rows_used: Bool[np.ndarray, " rows"]) -> None:
        self.source, self.rows_used, roles = source, rows_used, source.roles
        columns, self.categories = _with_indicators(source, rows_used)
        if not (parts := list(columns.summaries(rows_used))):
            raise _no_feature([])
        summary = ColumnSummary(*map(np.concatenate, zip(*parts, strict=True)))
        is_absorbed = _absorbed_covariates(source, columns, rows_used, summary.constant)
        summary = summary._replace(constant=summary.constant | is_absorbed)
        for at in columns.positions[is_absorbed].tolist():
            self.categories.pop(at, None)
        self.left_out = list(dict.fromkeys(columns.take(summary.constant).labels))
        is_feature = roles.main | roles.left | roles.right
        is_feature[source.table.locate("pairs", names_in(source.options.listed_pairs))] = True
        features, covariates = (
            np.flatnonzero(has_role[columns.positions] & ~summary.constant)
            for has_role in (is_feature, roles.covariate)
        )
        if not len(features):
            if not len(covariates) or any(map(_is_of_features, source.options.random)):
                raise _no_feature(self.left_out)
            features = np.flatnonzero(columns.positions == columns.positions[covariates[0]])
        order = np.append(features, covariates)
        self.lines, self.feature_lines = columns.take(order), len(features)
        self.summary = ColumnSummary(*(each[order] for each in summary))
        self.names = _names(columns, self.categories)[order]
        self.is_summed = (self.lines.levels != WHOLE) & (source.options.contrasts == "sum")
        curved, self._squared = self._curved(columns)
        self.is_curved = np.isin(self.lines.positions, curved)
        # The line of each column of the model, but for the intercept.
        self.line_of = np.arange(len(order)).repeat(1 + CURVES * self.is_curved)
        self.feature_count = int((self.line_of < len(features)).sum())
        self.structure = self._structure()
        if left_out := self.left_out:
            count = pluralise(len(left_out), "constant column")
            note = " The baselines adjust for a covariate that is constant within the strata."
            warn(f"Left out {count}: {listing(left_out)}.{note * bool(is_absorbed.any())}")
        self.planned = self._planned()

    @property
    def shape(self) -> Shape:
        terms = 1 + len(self.line_of) - self.feature_count + self.structure.shrunk_count
        terms += sum(self.planned.values())
        return self.source.shape_of(int(self.rows_used.sum()), self.feature_count, terms)

    @cached_property
    def design(self) -> Design:
        table, options, used = self.source.table, self.source.options, self.rows_used
        encoding = self._encoding().planning(list(map(list, self.planned)))
        rows = encoding.standardise(self.lines, used)
        if options.random:
            has_noise = FAMILIES[options.family].has_sigma
            effects, levels = settle_random(
                options.random, table, used, encoding, rows, has_noise, self._weights
            )
            encoding = replace(encoding, random=effects)
            rows = with_random_terms(rows, effects, levels)
        return Design(
            rows=rows,
            structure=self.structure,
            encoding=encoding,
            rows_used=used,
            inverse_r=_inverse_r(rows, encoding.names) if options.qr else None,
        )

    @cached_property
    def _weights(self) -> np.ndarray | None:
        """The sampling weights of the rows used."""
        weights = read_sampling_weights(self.source.options.sampling_weights, self.source.table)
        return None if weights is None else weights[self.rows_used]

    def _curved(self, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the columns that get curves, and of those that get a square instead."""
        table, asked = self.source.table, self.source.options.curves
        numbers = columns.take(columns.levels == WHOLE)
        if isinstance(asked, bool):
            wanted = np.flatnonzero(self.source.roles.main & asked)
        else:
            wanted = table.locate("curves", asked)
            for at in np.setdiff1d(wanted, numbers.positions).tolist():
                cause = "neither a feature nor a covariate. Make it one, or leave"
                if at in self.categories:
                    cause = "a category, and has an effect for each level already. Leave"
                raise InputError(
                    f"curves names {table.labels[at]!r}, which is {cause} it out of "
                    f"{Option('curves')}."
                )
        chosen = numbers.take(np.isin(numbers.positions, wanted))
        present = (each[np.isfinite(each)] for each in chosen.each(self.rows_used))
        counts = np.array([len(x) and len(distinct(x)) for x in present], int)
        has_enough, is_named = counts >= MIN_VALUES, not isinstance(asked, bool)
        has_square = (
            is_named & ~has_enough & (counts > 2) & self.source.roles.main[chosen.positions]
        )
        if is_named and (straight := chosen.take(~has_enough & ~has_square).labels):
            warn(
                f"A feature needs 3 distinct values to curve, and a covariate {MIN_VALUES}, so the "
                f"effect of {listing(straight)} stays a line. For an effect at each value, make "
                "it a category."
            )
        return chosen.positions[has_enough], chosen.positions[has_square]

    def _planned(self) -> dict[Pair, int]:
        """How many columns each planned pair has."""
        widths, rows = {}, int(self.rows_used.sum())
        for pair in self.source.options.planned_pairs:
            if not set(pair).isdisjoint(self.left_out):
                warn(f"Left out the planned pair of {_both(pair)}, since one of them is constant.")
                continue
            found = map(self.categories.get, self.source.table.locate("covariates", pair).tolist())
            levels = [2 if each is None else len(each.levels) for each in found]
            if prod(levels) > rows:
                raise InputError(
                    f"the planned pair of {_both(pair)} and its main effects have {prod(levels):,} "
                    f"coefficients, which {rows:,} rows cannot settle without shrinkage. Merge "
                    f"levels, or name the pair in {Option('pairs')} instead."
                )
            widths[pair] = prod(each - 1 for each in levels)
        return widths

    def _structure(self) -> TermStructure:
        table, roles, options = self.source.table, self.source.roles, self.source.options
        line = self.line_of[: self.feature_count]
        position, is_curve = self.lines.positions[line], np.diff(line, prepend=-1) == 0
        # A line has a scale of its own. Its curves share one, and so do a summed factor's levels.
        shares_scale = np.diff(position, prepend=-1) == 0
        shares_scale &= self.is_summed[line] | (is_curve & np.roll(is_curve, 1))
        main = roles.main[position]
        may_square = main & ~self.summary.two_valued[line] & ~self.is_curved[line]
        structure = TermStructure.build(
            left=roles.left[position],
            right=roles.right[position],
            main=main,
            squared=may_square & (options.squares | np.isin(position, self._squared)),
            block=position,
            scale=np.cumsum(~shares_scale),
            added=[table.locate("pairs", each).tolist() for each in options.listed_pairs],
            removed=[table.locate("covariates", each).tolist() for each in options.planned_pairs],
        )
        return replace(structure, has_triples=options.triples and len(pd.unique(position)) > 2)

    def _encoding(self) -> Encoding:
        source, table, options = self.source, self.source.table, self.source.options
        line_of, d, positions = self.line_of, self.feature_count, self.lines.positions
        features = _once(self.lines.take(slice(self.feature_lines)))
        covariates = _once(self.lines.take(slice(self.feature_lines, None)))
        imputed, markers = {}, table.markers
        summary, regressions = self.summary, None
        if options.missing == "impute":
            kept = source.columns.take(np.isin(source.columns.positions, positions))
            imputed = Gaps.find(kept, {}, self.rows_used).in_columns
            regressions, summary = self._regressions(imputed)
        if (weights := self._weights) is not None:
            summary = summary._replace(mean=population_means(self.lines, self.rows_used, weights))
        centers, spreads = self._scaling(summary)
        if markers is not None:
            markers = markers.iloc[pd.unique(positions[positions < len(markers)])]
        curves, fitted, scatter = None, [], []
        for values in self._curved_values(centers, spreads):
            fitted.append(fit_curves(values))
            scatter += [scatter_of(values)] if regressions is not None else []
        if options.curves:
            variables = np.concatenate([features.positions, [-1], covariates.positions])
            places = np.flatnonzero(np.isin(variables, positions[self.is_curved]))
            curves = Curves.of(places, fitted)
        return Encoding(
            names=[*self.names[line_of[:d]], INTERCEPT, *self.names[line_of[d:]]],
            centers=np.insert(centers[line_of], d, 0.0),
            spreads=np.insert(spreads[line_of], d, 1.0),
            means=np.insert(summary.mean[line_of], d, 0.0),
            feature_count=d,
            feature_columns=features.labels,
            covariate_columns=covariates.labels,
            categories={table.labels[at]: each for at, each in self.categories.items()},
            left_out=self.left_out,
            layout=_layout(source),
            from_frame=table.is_frame,
            imputes=options.missing == "impute",
            imputed=imputed,
            curves=curves,
            contrasts=options.contrasts,
            markers=markers,
            imputation=regressions and Imputation(regressions, np.reshape(scatter, (-1, POINTS))),
        )

    def _regressions(self, imputed: dict[Label, int]) -> tuple[Regressions, ColumnSummary]:
        """Those that fill the gaps, and the lines' summary once they have."""
        lines, used = self.lines, self.rows_used
        gaps = np.array([imputed.get(label, 0) for label in lines.labels])
        regressions = fit_regressions(lines, used, self.summary, gaps, self.feature_lines)
        changed = regressions.lines[gaps[regressions.lines] > 0]
        mean, spread = self.summary.mean.copy(), self.summary.spread.copy()
        for run, block in regressions.filled(lines, changed, used):
            filled = summarise(block)
            mean[changed[run]], spread[changed[run]] = filled.mean, filled.spread
        return regressions, self.summary._replace(mean=mean, spread=spread)

    def _scaling(self, summary: ColumnSummary) -> tuple[np.ndarray, np.ndarray]:
        """The centers and spreads. The levels of a summed factor are always centred, and have one
        spread, so that its prior treats them alike and it varies as much as a number does."""
        mean, spread, is_summed = summary.mean, summary.spread, self.is_summed
        if not self.source.options.standardize:
            return np.where(is_summed, mean, 0.0), np.ones_like(mean)
        factor = np.cumsum(self.lines.levels <= 0)  # a summed factor starts at its level 0
        totals = np.bincount(factor, (spread * is_summed) ** 2)
        return mean, np.where(is_summed, np.sqrt(totals[factor]), spread)

    def _curved_values(self, centers: np.ndarray, spreads: np.ndarray) -> Iterator[np.ndarray]:
        """Of each line with curves: standardised, and without its gaps."""
        curved = np.flatnonzero(self.is_curved)
        for at, values in zip(curved, self.lines.take(curved).each(self.rows_used), strict=True):
            yield (values[np.isfinite(values)] - centers[at]) / spreads[at]


def _layout(source: Source) -> list[Label] | None:
    """What the columns of an array of new rows stand for, if that is clear."""
    table, options = source.table, source.options
    if table.is_frame and source.groupings:
        return None
    if table.is_frame and options.features is not None:
        # An array could follow the frame's order or the argument's, unless those are the same.
        others = {*source.taken, *options.covariate_columns, *table.derived}
        usable = [label for label in table.labels if label not in others]
        if usable != [label for label in options.features if label not in others]:
            return None
    follow = set(table.derived) - {SEX}  # from the array's other columns
    labels = source.columns.labels if table.is_frame else table.labels
    return [label for label in labels if label not in follow]


def _absorbed_covariates(
    source: Source, columns: Columns, used: Bool[np.ndarray, " rows"], is_constant: np.ndarray
) -> Bool[np.ndarray, " k"]:
    """The data say nothing of such an effect, but a chain would hardly leave its first value."""
    options, positions, found = source.options, columns.positions, np.zeros_like(is_constant)
    tried = source.roles.covariate[positions] & ~is_constant
    if options.strata is None or not tried.any():
        return found
    stratum = np.asarray(read_strata(options.strata, source.table)[0])[used]
    blocks = columns.take(tried).blocks(used)
    found[tried] = np.concatenate([are_absorbed(block, stratum) for _, block in blocks])
    for at in pd.unique(positions[found]):
        name = source.table.labels[at]
        if (tried & ~found)[positions == at].any():
            raise InputError(
                f"a level of the covariate {name!r} fills whole strata, whose baselines take up "
                "its effect. Merge it with another level, which changes no other effect."
            )
        if name in (*names_in(options.planned_pairs), *options.paired_columns):
            raise InputError(
                f"the covariate {name!r} is constant within the strata, whose baselines take up "
                "its main effect. To ask whether another effect differs with it, name it in "
                f"{Option('features')} instead, and its pair in {Option('pairs')}."
            )
    return found


def _is_of_features(effect: Any) -> bool:
    return isinstance(effect, Kinship) and effect.matrix is None


def _both(pair: Sequence[Label]) -> str:
    return " and ".join(map(repr, pair))


def _no_feature(constant: list[Label]) -> InputError:
    cause = "it has none besides the response, covariates, weights and offset"
    if constant:
        cause = f"these are constant: {listing(constant)}"
    check = by_door(python="X and features=", command="--features, --match and --exclude")
    return InputError(f"{the_table()} has no usable column for a feature: {cause}. Check {check}.")


def _with_indicators(source: Source, used: np.ndarray) -> tuple[Columns, dict[int, Category]]:
    """Each category has the levels of the rows used. A column that is left with one level is
    constant, and no category."""
    converted, categories = dict(source.columns.converted), {}
    for at, found in source.converted.items():
        if not isinstance(found, Coded):
            continue
        known = used & ~np.isnan(found.codes)
        seen, codes, counts = np.unique(found.codes[known], return_inverse=True, return_counts=True)
        if len(seen) > 1:
            levels, commonest = [found.levels[int(code)] for code in seen], int(counts.argmax())
            categories[at] = Category(levels, commonest, source.options.contrasts == "treatment")
            converted[at] = np.full(len(used), np.nan)
            converted[at][known] = codes
    for at, category in categories.items():
        if alike := category.lookalikes:
            warn(
                f"Column {source.table.labels[at]!r} has levels that differ only in case, "
                f"spacing or form: {listing(alike)}. They are fitted as different levels. If they "
                "mean the same, spell them alike."
            )
            break
    indicated = {at: each.indicated for at, each in categories.items()}
    return replace(source.columns, converted=converted).expand(indicated), categories


def _names(columns: Columns, categories: dict[int, Category]) -> np.ndarray:
    names, labels = np.array(columns.labels, object), columns.table.labels
    if categories:
        names[columns.levels != WHOLE] = [
            name for at, each in categories.items() for name in each.indicator_names(labels[at])
        ]
        counts = Counter([*names, *(labels[at] for at in categories)])
        if clashes := [name for name, count in counts.items() if count > 1]:
            raise InputError(
                f"{listing(clashes)} would name both a category's indicator and another column. "
                "Rename one of the columns."
            )
    return names


def _once(lines: Columns) -> Columns:
    """With one line for each category."""
    return lines.take(np.diff(lines.positions, prepend=-1) != 0)


def _inverse_r(rows: DesignMatrix, names: list[Label]) -> Float[np.ndarray, "d d"]:
    qr = Option("qr", True)
    if len(rows.features) >= rows.size:
        raise InputError(
            f"{qr} needs more rows than features, and there are {pluralise(rows.size, 'row')} "
            f"and {len(rows.features):,} features. Use fewer features, or leave {qr} out."
        )
    triangle = scaled_qr(rows.features[:].T)[1]
    if (column := first_dependent(triangle)) is not None:
        raise InputError(
            f"{qr} needs independent features, but {names[column]!r} is a combination of those "
            f"before it. Drop it, or leave {qr} out."
        )
    return solve_triangular(triangle, np.eye(len(triangle)))
