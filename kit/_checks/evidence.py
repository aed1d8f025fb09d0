"""Whether a finding still stands once its test allows for a flaw in the model.

The findings are fitted together without shrinkage. Each estimate is then a weighted sum of the
rows' noise, whose variance or tail can be worked out again under weaker assumptions. A finding
falls if that clearly weakens it, to less than chance would give among so many candidates.
"""

from collections.abc import Iterable
from itertools import compress
from math import comb, exp, log

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.linalg import orth
from scipy.sparse import csr_array
from scipy.special import chdtri, ndtri, stdtr

from kit._checks.refit import RIDGE, Refit, RefitTarget, centred_products
from kit._checks.saddlepoint import saddlepoint_z
from kit._checks.subject import Subject
from kit._data.data import Data
from kit._model.problem import GaussianData
from kit._model.terms import Terms
from kit._model.variables import Variables
from kit._posterior.pooling import GroupTerm, leads
from kit._util.arrays import TINY, Array

WEAKER = 1.15  # a statistic that falls by less than this factor has hardly changed
# That a sound model gives a sandwich variance which is taken to show uneven noise. The second is
# for families with skewed residuals, whose squares vary more than a χ².
CHANCE, SKEWED_CHANCE = 0.02, 0.001
MOST_RESIDUAL = 5.0  # in a family's working data, where one surprise can outweigh all other rows
SQUARE_T = 4.0
CURVE_FREEDOM = 3  # about how many numbers a shrunk curve fits

Fallen = Bool[np.ndarray, " f"]
Statistics = Float[np.ndarray, " f"]


class Evidence:
    """Arrays follow the subjects. `t` is the model's own statistic, and `bar` the one to pass."""

    def __init__(
        self, data: Data, subjects: list[Subject], target: RefitTarget, fdr: float
    ) -> None:
        self.findings, self.n = [each.finding for each in subjects], data.problem.rows.size
        self.subjects, self._counts = subjects, data.problem.counts
        self._chance = CHANCE if data.family.has_sigma else SKEWED_CHANCE
        self.is_pair = np.array([each.is_pair for each in subjects])
        structure = data.problem.structure
        features = len(np.unique(data.encoding.variables.start[: len(structure.role)]))
        self._candidates = features + min(structure.pair_count, comb(features, 2))
        self.bar = _bars(data.encoding.variables, features, subjects, fdr)
        self.columns = _columns(data, subjects, target)  # the subjects', and then those they need
        refit, model = Refit(self.columns, target), list(range(len(self.columns)))
        fit, count = refit.solve(model), len(subjects)
        self.t = np.array([refit.t(model, at) for at in range(count)])
        self.additive = refit.fitted(
            model, [at for at in model if at >= count or not self.is_pair[at]]
        )
        self.working = target._replace(outcome=None, distribution=None)
        if target.whitening is None:
            most = np.inf if target.outcome is None else MOST_RESIDUAL
            limits = most * np.sqrt(fit.dispersion * fit.information * self._counts)
            values = refit.fitted(model, model) + fit.score.clip(-limits, limits) / fit.information
            self.working = self.working._replace(observed=GaussianData(values, fit.information))

        self._inflation: Array = 1.0
        if data.outcome is not None:
            self._inflation = data.outcome.inflation(
                data.outcome.distribution(), refit.fitted(model, model)
            )

        # Whitening adds a row for each random coefficient. Most tests take the model's for those.
        white = refit.columns * np.sqrt(fit.information)
        weights = fit.inverse @ white
        self._white, self._inverse = white[:, : self.n], fit.inverse
        free = (1 - np.einsum("kn,kn->n", white, weights)).clip(min=RIDGE)
        self._free = free[: self.n]
        weights = weights[:count] * np.where(fit.coefficients[:count, None] < 0, -1, 1)
        weights /= np.linalg.norm(weights, axis=1, keepdims=True).clip(min=TINY)
        self._weights = weights[:, : self.n]
        self._of_random = weights[:, self.n :] ** 2
        self._modelled = self._of_random.sum(1)
        residuals = fit.score / np.sqrt(fit.information * fit.dispersion)
        self._residuals, self._random_squares = residuals[: self.n], np.ones(0)
        if target.whitening is not None:  # the random effects take up some of the noise
            self._random_squares = target.whitening.squares((residuals / free)[self.n :])
            expected = self._free @ self._counts
            self._residuals /= np.sqrt(np.sum(self._residuals**2) / expected) + TINY

    def among(self, is_chosen: Fallen) -> tuple[GroupTerm, ...]:
        return tuple(compress(self.findings, is_chosen))

    @property
    def robust_t(self) -> Statistics:
        return self.t / np.sqrt(self._sandwich().clip(min=1))

    def with_uneven_noise(self) -> Fallen:
        ratios, freedom = self._sandwich(), _effective(self._weights**2)
        return (ratios > chdtri(freedom, self._chance) / freedom) & self._falls_by(ratios, freedom)

    def with_sampling_weights(self) -> Fallen:
        """Only the sandwich variance holds then, so it need not differ beyond chance to count."""
        expected = self._modelled + (self._weights**2 * self._inflation).sum(1)
        further = self._of_random @ (self._random_squares - 1)
        freedom = _effective(np.hstack([self._weights**2 * self._counts, self._of_random]))
        return self._falls_by(np.maximum(self._sandwich(), expected) + further, freedom)

    def with_extra_noise(self) -> Fallen:
        """`t` allows for the dispersion already, though the model did not."""
        return self.robust_t < self.bar

    def with_heavy_tails(self) -> Fallen:
        """The noise is taken to be like the rows' leave-one-out residuals without the finding."""
        is_fallen = np.full(len(self.t), False)
        for at, (t, weights) in enumerate(zip(self.t, self._weights, strict=True)):
            without = self._residuals + t * weights
            noise = without / (self._free + weights**2).clip(min=0.1)
            if (normal_z := t / np.sqrt(np.sum(without**2) / (self._free.sum() + 1))) > 1:
                noise = (noise - noise.mean()) / max(noise.std(), TINY)
                z = saddlepoint_z(normal_z, weights, noise, self._modelled[at])
                is_fallen[at] = z < min(self.bar[at], normal_z / WEAKER)
        return is_fallen

    def with_clusters(self, level: Int[np.ndarray, " n"]) -> Fallen:
        """By the jackknife form of Liang and Zeger's (1986) variance."""
        ratios, counts = self._modelled.copy(), np.empty(len(self.t))
        for at, weights in enumerate(self._weights):
            by_level = csr_array((weights, (level, np.arange(self.n))))
            shares, fitted = np.bincount(level, weights**2), by_level @ self._white.T
            free = 1 - ((fitted @ self._inverse) * fitted).sum(1) / shares.clip(min=TINY)
            sums = (by_level @ self._residuals) ** 2 + 1e-6 * shares
            ratios[at] += np.sum(sums / free.clip(min=RIDGE) ** 2)
            counts[at] = _effective(shares)
        return self._falls_by(ratios, counts)

    def with_links(self, matrices: Iterable[csr_array]) -> Fallen:
        """Each is symmetric, and has a 1 for two rows that may share noise (Conley, 1999)."""
        is_fallen, parts = np.full(len(self.t), False), self._weights * self._residuals
        for links in matrices:
            own, alike = ((each * (links @ each.T).T).sum(1) for each in (parts, self._weights))
            # Each finding's own sum is noisy, and low if it was selected. So pool the links too.
            correlation = self._residuals @ links @ self._residuals / max(links.sum(), 1)
            shared = np.maximum(own, alike * correlation)
            ratios = self._modelled + (parts**2).sum(1) + shared
            # The fit has absorbed some of what the rows share, as if they were so many fewer.
            ratios /= (1 - len(self.columns) * ratios / self.n).clip(min=0.25)
            is_fallen |= self._falls_by(ratios, self.n / ratios.clip(min=1) / 2)
        return is_fallen

    def with_overfitting(self) -> Fallen:
        """The best of so many sets of terms shrinks pure noise by about this factor."""
        sets = comb(max(self._candidates, len(self.t)), len(self.t))
        return self.t * exp(-log(sets) / self.n) < self.bar

    def beside(self, rivals: Float[np.ndarray, "r n"], is_tried: Fallen) -> Fallen:
        """Those tried must enter again, one by one, once the rivals are in."""
        tried, target, t = np.flatnonzero(is_tried), self.working, self.t.copy()
        fixed = target.white(np.vstack([np.delete(self.columns, tried, axis=0), rivals]))
        candidates, response = map(target.white, (self.columns[tried], target.observed.response))
        t[tried] = stepwise(fixed, candidates, response, self.bar[tried], self.n)
        return t < np.minimum(self.bar, self.robust_t / WEAKER)

    def without(self, is_dropped: Bool[np.ndarray, " n"]) -> Fallen:
        (values, precision), whitening = self.working.observed, self.working.whitening
        precision = precision * ~is_dropped
        target = self.working._replace(
            observed=GaussianData(values, precision),
            whitening=whitening and whitening.with_precision(precision),
        )
        refit, model = Refit(self.columns, target), list(range(len(self.columns)))
        t = np.array([refit.t(model, at) for at in range(len(self.t))])
        t *= np.sqrt(1 - is_dropped.mean())  # the refit counts them among its rows
        return t < np.minimum(self.bar, self.t / WEAKER)

    def _sandwich(self) -> Statistics:
        """Each variance from the rows' own leave-one-out residuals (HC3), over the model's. A row
        that alone sets a coefficient has none, and counts as very noisy."""
        variances = (self._residuals**2 + 1e-6) / self._free**2 * self._free.mean()
        return self._modelled + self._weights**2 @ variances

    def _falls_by(self, ratios: Statistics, freedom: Statistics) -> Fallen:
        """If the variances are so many times the model's, and are estimates themselves."""
        z = -ndtri(stdtr(freedom, -self.t / np.sqrt(ratios.clip(min=TINY))))
        return (ratios > WEAKER**2) & (z < self.bar)


def stepwise(
    fixed: Float[np.ndarray, "k m"],
    candidates: Float[np.ndarray, "c m"],
    response: Float[np.ndarray, " m"],
    bars: Float[np.ndarray, " c"],
    rows: int,
) -> Float[np.ndarray, " c"]:
    """Adds whitened candidates while one passes its bar. It returns each one's t as it entered, or
    else at the end, by the larger of the usual and the sandwich variance."""
    basis, floor = orth(fixed.T, 1e-8), 1e-8 * (candidates**2).sum(1) + TINY
    left, response = (each - (each @ basis) @ basis.T for each in (candidates, response))
    t, is_out = np.zeros(len(bars)), np.full(len(bars), True)
    free = 1 - (basis**2).sum(1)
    for spare in range(rows - basis.shape[1] - 1, 1, -1):
        units = left / np.sqrt((left**2).sum(1) + floor)[:, None]
        sizes = units @ response
        squares = (response - sizes[:, None] * units) ** 2
        sandwich = (units**2 * squares / (free - units**2).clip(min=0.1) ** 2).sum(1)
        variances = np.maximum(squares.sum(1) / spare, sandwich * spare / rows)
        t[is_out] = (abs(sizes) / np.sqrt(variances + TINY))[is_out]
        if not (passes := is_out & (t > bars)).any():
            break
        best = np.argmax(abs(sizes) * passes)
        is_out[best], response = False, response - sizes[best] * units[best]
        free -= units[best] ** 2
        left -= np.outer(left @ units[best], units[best])
    return t


def _effective(shares: Float[np.ndarray, "... n"]) -> Float[np.ndarray, "..."]:
    """How many equal shares these are worth (Satterthwaite, 1946)."""
    return (shares.sum(-1) ** 2 / (shares**2).sum(-1).clip(min=TINY)).clip(min=1)


def _columns(data: Data, subjects: list[Subject], target: RefitTarget) -> Float[np.ndarray, "k n"]:
    """With any square that stands out, since a curve left out would pass for uneven noise."""
    rows, own = data.problem.rows, leads([each.lead for each in subjects])
    has_main = {at for each in subjects if not each.is_pair for at in each.finding.features}
    mains = [at for at in data.encoding.variables.whole(own.features) if at not in has_main]
    terms = Terms.join(own, data.problem.unpenalised_terms, Terms.mains(mains))
    columns = centred_products(rows, terms)
    for at, each in enumerate(subjects):
        if each.shape is not None:
            columns[at] = each.shape
    if data.outcome is not None:
        columns = np.vstack([columns, data.outcome.strata_columns])
    lines = rows.columns(Terms.mains(own.features))
    squares = (lines - lines.mean(1, keepdims=True)) ** 2
    fixed, tried, response = map(target.white, (columns, squares, target.observed.response))
    t = stepwise(fixed, tried, response, np.full(len(squares), SQUARE_T), rows.size)
    return np.vstack([columns, squares[t > SQUARE_T]])


def _bars(variables: Variables, features: int, subjects: list[Subject], fdr: float) -> Statistics:
    """Bonferroni's, for the features and for the pairs. The priors favour a pair whose features
    have main effects, so pairs with two, one and none of those each get a third of `fdr`."""
    mains = [each.finding.features for each in subjects if not each.is_pair]
    has_main, bars = {at for each in mains for at in each}, []
    for each in subjects:
        sides, candidates, freedom = each.finding.sides, features, 1
        if each.is_pair:
            known = sum(not has_main.isdisjoint(side) for side in sides)
            like = comb(len(mains), known) * comb(features, len(sides) - known)
            candidates = 3 * max(like, 1)
        for at in (side[0] for side in each.lead.sides if each.shape is not None):
            levels = variables.width[at] - variables.is_centred[at] if variables.is_level[at] else 1
            freedom *= CURVE_FREEDOM if at in each.curved else levels
        bars.append(np.sqrt(chdtri(freedom, fdr / candidates)))
    return np.array(bars)
