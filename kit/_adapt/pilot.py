"""A quick estimate of a wider model than the one written, from whose residuals kit chooses.

For a family it works on the Gaussian data that stand in for the likelihood near its estimate.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from kit._adapt.candidates import Candidates, Offers
from kit._adapt.stepwise import Candidate, Estimate, Key, Kind, Stepwise
from kit._data.data import Data
from kit._data.table import Table
from kit._model.families.base import Family, Outcome
from kit._model.problem import GaussianData
from kit._model.random_effects import RandomTerm
from kit._model.terms import Terms
from kit._search.forward_selection import forward_selection
from kit._search.initial_fit import fit_initial
from kit._search.pair_scan import Search
from kit._search.scores import Scorer
from kit._solvers.whitening import Whitening
from kit._util.arrays import TINY

GROWTHS = 4  # of the pool, each from the last estimate's residuals
CHEAP_SCAN = 1e9  # multiply-adds; a dearer scan of the pairs is made only once
POOL_ELEMENTS, LEAST_POOL, MOST_POOL = 2**24, 48, 600  # columns × rows; columns
LEVERAGE_ELEMENTS = 2**26  # rows × random coefficients
SURE = 3.0  # a margin that no flaw of the model is likely to give a null term
OUTLYING = 2.5  # over the 90th percentile of the residuals' sizes, which is four Gaussian sds
MOST_STEP = 2.0  # of a family's linear predictor, as its working data are made anew


@dataclass(frozen=True, eq=False, kw_only=True)
class Pilot:
    data: Data
    candidates: Candidates
    observed: GaussianData
    whitening: Whitening
    random: tuple[RandomTerm, ...]
    pool: dict[Key, Candidate]
    estimate: Estimate
    distribution: Family | None  # if y has a link
    latent: Float[np.ndarray, " n"]  # at which its working data were made
    trimmed: Float[np.ndarray, " n"] | float = 0.0  # what was taken off the outliers' responses

    @classmethod
    def of(cls, data: Data, table: Table, search: Search) -> "Pilot":
        rows, outcome, observed = data.problem.rows, data.outcome, data.problem.observed
        # The random terms join once the strongest effects are known.
        problem, distribution = replace(data.problem, rows=replace(rows, random=())), None
        if outcome is None:
            found = forward_selection(Scorer.build(problem), scan=False)
            latent = observed.response
        else:
            found, (latent, observed, parameter) = fit_initial(problem, outcome, scan=False)
            law = outcome.distribution(parameter, found.noise)
            if outcome.has_hidden_values:  # one draw of them, so that residuals are of even size
                observed = law.augment(np.random.default_rng(0), outcome.values, latent)
            elif law.has_sigma:
                observed = GaussianData(outcome.values, outcome.weights * problem.counts)
            else:
                distribution, observed = law, _working_data(outcome, law, latent)
        candidates = Candidates(data, table, search)
        pool = dict(candidates.of_terms(found.terms))
        whitening = Whitening.of(problem.rows, observed.precision)
        first = _stepwise(data, pool, observed, whitening)
        pilot = cls(
            data=data,
            candidates=candidates,
            observed=observed,
            whitening=whitening,
            random=(),
            pool=pool,
            estimate=first.settled(pool),
            distribution=distribution,
            latent=latent,
        )
        pilot = pilot.grown(scans=True)
        if data.family.has_sigma and not (outcome and outcome.has_hidden_values):
            pilot = pilot._resistant()
        return pilot.with_random(rows.random).grown() if rows.random else pilot

    @property
    def size(self) -> int:
        return len(self.observed.response)

    @property
    def table(self) -> Table:
        return self.candidates.table

    def chosen(self, kind: Kind) -> list[Key]:
        """The strongest first."""
        margins = self.estimate.margins
        return sorted((key for key in margins if key.kind is kind), key=lambda key: -margins[key])

    def leading(self, least: float = 1.0) -> list[int]:
        """The columns in its terms of at least this margin, the strongest first."""
        margins = self.estimate.margins
        keys = sorted(margins, key=lambda key: -margins[key])
        own = (key for key in keys if margins[key] >= least and key.kind is not Kind.GAP)
        return list(dict.fromkeys(at for key in own for at in key.columns))

    @cached_property
    def scores(self) -> Float[np.ndarray, " n"]:
        """The residuals, of about even size and with a mean square of 1. In a family, a surprise in
        a row that seemed certain does not outweigh the others."""
        counts = self.data.problem.counts  # a residual has mean zero only times its sampling weight
        residual, precision = self.estimate.residual * counts**0.5, self.observed.precision / counts
        if self.distribution is not None:
            residual = residual * np.sqrt(precision / (precision + precision.mean()))
        else:
            residual = residual + self.trimmed * np.sqrt(precision) * counts
            residual = residual / np.sqrt((1 - self.estimate.leverage).clip(min=0.05))
        return residual / np.sqrt(np.mean(residual**2) + TINY)

    @cached_property
    def even_scores(self) -> Float[np.ndarray, " n"]:
        """The scores, for judging the noise: the random terms fit some rows more closely."""
        if self.size * self.whitening.size > LEVERAGE_ELEMENTS:
            return self.scores
        even = self.scores / np.sqrt((1 - self.whitening.leverages()).clip(min=0.05))
        return even / np.sqrt(np.mean(even**2) + TINY)

    def grown(self, scans: bool = False) -> "Pilot":
        """With further candidates, for as long as they change its model."""
        pilot, offer = self, self.candidates
        is_cheap = self.size * offer.structure.pair_count <= CHEAP_SCAN
        for growth in range(GROWTHS):
            residual = pilot.estimate.residual * np.sqrt(pilot.observed.precision)
            if pilot.estimate.is_exact:
                break
            before = pilot.estimate.margins.keys()
            pilot = pilot.offered(
                offer.given(pilot.leading(), residual),
                *[offer.by_scan(residual)] if is_cheap or (scans and not growth) else [],
            )
            if pilot.estimate.margins.keys() == before:
                break
            pilot = pilot.linearised()
        return pilot

    def _resistant(self) -> "Pilot":
        """A few gross outliers would hide every effect, so they are drawn in (Huber, 1964)."""
        pilot, (response, precision) = self, self.observed
        root = np.sqrt(precision / self.data.problem.counts)  # a large weight makes no outlier
        for _ in range(GROWTHS):
            residual = (response - pilot.estimate.fitted) * root
            residual -= np.median(residual)
            reach = OUTLYING * np.quantile(np.abs(residual), 0.9)
            trimmed = (residual - residual.clip(-reach, reach)) / root
            if pilot.estimate.is_exact or np.abs(trimmed - pilot.trimmed).max() <= reach / 2:
                break
            pilot = replace(pilot, trimmed=trimmed)
            pilot = pilot.with_data(GaussianData(response - trimmed, precision)).grown()
        return pilot

    def offered(self, *offers: Offers) -> "Pilot":
        """In place of the candidates that are not in its model."""
        pool = {key: self.pool[key] for key in self.estimate.margins}
        room = np.clip(POOL_ELEMENTS // self.size, LEAST_POOL, MOST_POOL)
        gaps = ((key, each) for key, each in self.pool.items() if key.kind is Kind.GAP)
        for key, each in (pair for offer in (gaps, *offers) for pair in offer):
            if key in pool:
                pool[key] = pool[key]._replace(bar=min(pool[key].bar, each.bar))
            elif room > 0:
                pool[key], room = each, room - len(each.values)
        return replace(self, pool=pool)._selected()

    def with_data(self, observed: GaussianData) -> "Pilot":
        whitening = self.whitening.with_precision(observed.precision)
        return replace(self, observed=observed, whitening=whitening)._selected()

    def with_random(self, random: tuple[RandomTerm, ...]) -> "Pilot":
        """False terms absorb what related rows share, so the sds are first estimated without any
        doubtful term, pair or curve. But the random terms can then absorb a real one."""
        margins = self.estimate.margins
        model = [
            key for key in self.chosen(Kind.TERM) if margins[key] >= SURE and not key.columns[1:]
        ]
        found = [replace(self, random=random)._settled_from(model)]
        if any(
            each >= SURE and key not in found[0].estimate.margins for key, each in margins.items()
        ):
            found.append(replace(self, random=random)._settled_from(list(margins)))
        return min(found, key=lambda each: each.estimate.cost)

    def _settled_from(self, model: list[Key]) -> "Pilot":
        pilot = self
        for _ in range(3):
            pilot = replace(pilot, whitening=pilot._whitening_beside(model))._selected(model)
            if {*model} == pilot.estimate.margins.keys():
                break
            model = list(pilot.estimate.margins)
        return pilot

    @cached_property
    def only_sure(self) -> "Pilot":
        return self.only(key for key, each in self.estimate.margins.items() if each >= SURE)

    def only(self, keys: Iterable[Key]) -> "Pilot":
        pool = {key: self.pool[key] for key in keys}
        return replace(self, pool=pool)._selected(list(pool))

    def _whitening_beside(self, model: list[Key]) -> Whitening:
        problem = self.data.problem
        columns = np.vstack([problem.rows.unpenalised, *(self.pool[key].values for key in model)])
        rows = replace(problem.rows, unpenalised=columns, random=self.random)
        terms = Terms.mains(len(rows.features) + np.arange(len(columns)))
        problem = replace(problem, rows=rows, observed=self.observed)
        return Whitening.estimated(problem, terms, _has_unit_noise(self.data))

    def cost_of(self, margins: dict[Key, float]) -> float:
        """With just these candidates."""
        return self._stepwise({key: self.pool[key] for key in margins}).estimate(margins).cost

    def _stepwise(self, pool: dict[Key, Candidate]) -> Stepwise:
        return _stepwise(self.data, pool, self.observed, self.whitening)

    def _selected(self, start: list[Key] | None = None) -> "Pilot":
        search = self._stepwise(self.pool)
        return replace(
            self, estimate=search.best(self.estimate.margins if start is None else start)
        )

    def linearised(self) -> "Pilot":
        """One step of reweighted least squares, or of stochastic EM for a censored y."""
        (response, precision), outcome = self.observed, self.data.outcome
        fitted = response - self.estimate.residual / np.sqrt(precision)
        if outcome is not None and outcome.has_hidden_values:
            own = replace(outcome, weights=precision / outcome.powers)
            law = own.distribution(sigma=self.estimate.sigma)
            return self.with_data(law.augment(np.random.default_rng(0), outcome.values, fitted))
        if self.distribution is None or outcome is None:
            return self
        latent = self.latent + (fitted - self.latent).clip(-MOST_STEP, MOST_STEP)
        return replace(self, latent=latent).with_data(
            _working_data(outcome, self.distribution, latent)
        )


def _working_data(outcome: Outcome, law: Family, latent: Float[np.ndarray, " n"]) -> GaussianData:
    """A further weight that depends only on η biases nothing, and makes the noise even again."""
    response, precision = outcome.working_data(law, latent)
    return GaussianData(response, precision / outcome.inflation(law, latent))


def _stepwise(
    data: Data, pool: dict[Key, Candidate], observed: GaussianData, whitening: Whitening
) -> Stepwise:
    problem, unit_noise = data.problem, _has_unit_noise(data)
    fixed, size = problem.rows.unpenalised, problem.effective_size
    if data.outcome is not None:
        fixed = np.vstack([fixed, data.outcome.strata_columns])
    return Stepwise(fixed, pool, observed.response, whitening, unit_noise, size)


def _has_unit_noise(data: Data) -> bool:
    return data.outcome is not None and data.outcome.has_fixed_variance
