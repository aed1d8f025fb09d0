"""What the pilot may add: the model's own terms, and the curves and pairs that the model lacks.

Each has a bar that allows for the number of its kind that were looked through.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.special import chdtri

from kit._adapt.stepwise import Candidate, Key, Kind
from kit._data.curves import MIN_VALUES, Curves, distinct, fit_curves
from kit._data.data import Data
from kit._data.derived import gaps_in
from kit._data.table import Table
from kit._model.terms import NO_FACTOR, Terms
from kit._search.pair_scan import Search, is_costly, quick_scan, scan_pairs
from kit._search.scores import Scorer, best_terms, largest
from kit._util.arrays import TINY
from kit._util.names import Label

FALSE_ALARMS = 0.006  # of each kind: among the features that matter, and again among the rest
SHORTLIST, LEADING, PARTNERS = 16, 40, 8  # of a screen; features that matter; the strongest of them
PAIR_HANDICAP = 3.0  # in deviance, so that a curve wins a tie with a pair that imitates it
NEAR_COPY = 0.95  # a correlation
FEW_FEATURES = 6  # then every pair is a candidate
MAX_LEVELS = 100  # of a category that is tried as a whole
CURVE_PARTS = slice(0, 1), slice(1, 3), slice(3, None)  # a square; a bend or an S; the rougher
Offers = Iterator[tuple[Key, Candidate]]


def bar_of(tests: float, width: int = 1, false_alarms: float = FALSE_ALARMS) -> float:
    return float(chdtri(width, false_alarms / max(tests, 1)))


def robust_z(columns: Float[np.ndarray, "k n"], residual: Float[np.ndarray, " n"]) -> np.ndarray:
    """|z| of each centred column, which no single row can make large."""
    centred = columns - columns.mean(1, keepdims=True)
    return np.abs(centred @ residual) / np.sqrt(centred**2 @ residual**2 + TINY)


class Candidates:
    def __init__(self, data: Data, table: Table, search: Search) -> None:
        self.encoding, self.table, self.used = data.encoding, table, data.design.rows_used
        self.gappy = data.encoding.imputed or {}
        self.rows, self.structure, self.search = data.problem.rows, data.problem.structure, search
        self.variables, self.d = data.encoding.variables, len(data.problem.rows.features)
        self.problem, self.covariates = data.problem, data.encoding.covariates
        self._bends: dict[int, np.ndarray] = {}

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer.build(self.problem)

    def column(self, at: int) -> Float[np.ndarray, " n"]:
        return self.rows.columns(Terms.mains([at]))[0]

    def correlations(self, columns: list[int]) -> Float[np.ndarray, "k d"]:
        """With each feature, without their signs."""
        values = self.rows.columns(Terms.mains(columns))
        values = values - values.mean(1, keepdims=True)
        values /= np.linalg.norm(values, axis=1, keepdims=True)
        return np.abs(self.rows.features.project(values)) / self._lengths

    @cached_property
    def _lengths(self) -> Float[np.ndarray, " d"]:
        sds = [values.std(1) for _, values in self.rows.features.chunks()]
        return np.concatenate(sds) * self.rows.size**0.5 + TINY

    def gaps(self, name: Label) -> Float[np.ndarray, " n"]:
        """1 where this column was filled."""
        return gaps_in(self.table, self.table.position_of[name])[self.used]

    def of_terms(self, terms: Terms, most: float = np.inf) -> Offers:
        """A pair's bar is at `most` this."""
        pairs = min(2 * np.log(self.structure.pair_count + 10) + PAIR_HANDICAP, most)
        for factors, values in zip(terms.factors, self.rows.columns(terms), strict=True):
            own = tuple(factors[factors != NO_FACTOR].tolist())
            if len(set(own)) == 2 and self._are_near_copies(*own):
                continue
            bar = pairs if len(set(own)) > 1 else 2 * np.log(self.d + 10)
            yield Key(Kind.TERM, own), Candidate(values[None].copy(), bar)

    def _are_near_copies(self, one: int, other: int) -> bool:
        """Their pair is then a curve of either."""
        is_close = abs(np.corrcoef(self.column(one), self.column(other))[0, 1]) > NEAR_COPY
        return bool(is_close and len(self.bends(one)))

    def by_scan(self, residual: Float[np.ndarray, " n"]) -> Offers:
        """Pairs without main effects. Only a strong one could mislead the pilot."""
        if is_costly(self.scorer):
            return self.of_terms(quick_scan(self.scorer, residual, SHORTLIST, self.search))
        return self.of_terms(scan_pairs(self.scorer, residual, SHORTLIST, self.search).pairs)

    def given(self, leading: list[int], residual: Float[np.ndarray, " n"]) -> Offers:
        """`leading` are the columns that matter so far, the strongest first."""
        own = np.array([at for at in leading if at < self.d][:LEADING], int)
        if self.d <= FEW_FEATURES:
            yield from self.of_terms(self.structure.products_among(np.arange(self.d)))
            own = np.array(list(dict.fromkeys([*own.tolist(), *range(self.d)])))
        z = self.scorer.features(residual, own[:PARTNERS])
        mains = np.union1d(own[self.structure.is_shrunk(own)], largest(z[0], SHORTLIST, above=0))
        z[0] = 0
        yield from self.of_terms(Terms.mains(mains))
        yield from self.of_terms(best_terms(z, own[:PARTNERS], SHORTLIST))
        yield from self._categories(mains)
        near = self.variables.starts([*own.tolist(), *self.covariates.tolist()])
        yield from self.curves(near, len(near))
        # Among the strongest features a pair is as likely as a curve, and must not lose by its bar.
        strongest = np.array([at for at in near if at < self.d][: PARTNERS // 2], int)
        yield from self.of_terms(self.structure.products_among(strongest), bar_of(3 * len(near)))
        yield from self.curves(self._most_curved(residual), self.d)
        yield from self._curved_pairs([at for at in near if at < self.d][:PARTNERS])
        yield from self._covariate_pairs(own, residual)

    def _categories(self, columns: np.ndarray) -> Offers:
        for start in self.variables.starts(columns):
            if self.variables.is_level[start] and 2 < self.variables.width[start] <= MAX_LEVELS:
                values = self.rows.features[np.array(self.variables.whole([start]))]
                bar = bar_of(self.d + 10, len(values), false_alarms=0.2)
                yield Key(Kind.TERM, (start,), 1), Candidate(values, bar)

    def bends(self, at: int) -> Float[np.ndarray, "k n"]:
        """What a curve would let it do: its square, and then any splines; or nothing."""
        if at not in self._bends:
            line = known = self.column(at)
            is_number = self.variables.width[at] == 1 and not self.variables.is_level[at]
            if is_number and (name := self.encoding.variable_name(at)) in self.gappy:
                known = line[self.gaps(name) == 0]
            values = len(distinct(known)) if is_number else 0
            square = (line[None] - line.mean()) ** 2
            self._bends[at] = square[: values > 2]
            if values >= MIN_VALUES:
                splines = Curves.of(np.array([at]), [fit_curves(line)]).at(0, line)
                self._bends[at] = np.vstack([square, splines])
        return self._bends[at]

    def curves(self, columns: list[int], tests: int, false_alarms: float = FALSE_ALARMS) -> Offers:
        for at in columns:
            bends, has_square = self.bends(at), at < self.d and self.structure.squared[at]
            if has_square:
                yield from self.of_terms(Terms.products([at], [at]))
            parts = [bends[part] for part in CURVE_PARTS if len(bends[part])]
            for part, values in list(enumerate(parts))[int(has_square) :]:
                bar = bar_of(tests * len(parts), len(values), false_alarms)
                yield Key(Kind.CURVE, (at,), part), Candidate(values, bar)

    def _most_curved(self, residual: Float[np.ndarray, " n"]) -> list[int]:
        """By a few polynomials, which are about orthogonal to the line of a bell-shaped column."""
        z = np.zeros(self.d)
        is_coded = self.rows.features.storage[1] is not None  # so mostly of few values
        for chunk, values in self.rows.features.chunks():
            z[chunk] = robust_z(values**2, residual)
            if not is_coded:
                square = (inner := values.clip(-2, 2)) ** 2
                for shape in inner * (square - 2.2), square * (square - 3.6):
                    z[chunk] = np.maximum(z[chunk], robust_z(shape, residual))
        is_number = (self.variables.width == 1) & ~self.variables.is_level
        return largest(z * is_number[: self.d], SHORTLIST // 2, above=2.5).tolist()

    def _curved_pairs(self, columns: list[int]) -> Offers:
        """A feature may bend only with another."""
        for at in (at for at in columns if len(self.bends(at)) > 1):
            for other in (each for each in columns if self.structure.exists(at, each)):
                values = self.bends(at)[1:2] * self.column(other)
                yield Key(Kind.CURVE, (at, other)), Candidate(values, bar_of(len(columns) ** 2))

    def _covariate_pairs(self, own: np.ndarray, residual: Float[np.ndarray, " n"]) -> Offers:
        columns = self.covariates[~self.variables.is_curve[self.covariates]]
        if not len(columns):
            return
        centred = self.rows.columns(Terms.mains(columns))
        centred = centred - centred.mean(1, keepdims=True)
        z = np.abs(self.rows.features.project(centred * residual))
        z /= centred.std(1)[:, None] * self.scorer.product_size
        near = np.zeros(self.d, bool)
        near[own] = True
        best = np.append(largest(z.ravel(), SHORTLIST // 2), largest((z * near).ravel(), SHORTLIST))
        for row, at in zip(*np.divmod(best, self.d), strict=True):
            values = centred[row] * (self.column(at) - self.column(at).mean())
            bar = bar_of(len(columns) * (len(own) if near[at] else self.d))
            key = Key(Kind.COVARIATE_PAIR, (int(columns[row]), int(at)))
            yield key, Candidate(values[None], bar)
