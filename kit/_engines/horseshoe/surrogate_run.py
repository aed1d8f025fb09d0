"""One run of the compiled moves: from a chain's scales to their arrays, and back."""

import numpy as np
from jaxtyping import Float

from kit._engines.horseshoe import config
from kit._engines.horseshoe.compiled import entries, layout
from kit._engines.horseshoe.compiled.config import BLOCK, GIBBS, RANDOM_TERM
from kit._engines.horseshoe.compiled.layout import ONES, Chain, RandomTerms, Scratch, record_of
from kit._engines.horseshoe.surrogate import Surrogate
from kit._engines.horseshoe.surrogate_marginal import Coefficients, Marginal
from kit._engines.horseshoe.surrogate_tuning import Counts, SurrogateTuning
from kit._model.covariance.unpenalised import UNPENALISED_VARIANCE
from kit._model.features import MISSING
from kit._model.parameters import (
    NOISE_FLOOR,
    RANDOM_DF,
    RANDOM_SCALE,
    Globals,
    is_random,
    random_names,
)
from kit._model.problem import GaussianData
from kit._model.random_effects import Relatives
from kit._model.scale_prior import ScalePrior
from kit._model.terms import NO_FACTOR, Terms
from kit._solvers.whitening import Whitening


class Run:
    """The surrogate at some scales, which compiled moves then change."""

    def __init__(
        self, surrogate: Surrogate, tuning: SurrogateTuning, scales: Globals, local: np.ndarray
    ) -> None:
        self.surrogate, self.tuning = surrogate, tuning
        self._first_scales, self._first_local = scales, local
        raw = surrogate.prior.raw(local, scales)
        self._first_members = old = np.flatnonzero((raw > tuning.cut) | surrogate.is_always_in)
        self.has_room, free = len(old) <= tuning.room, max(len(old), tuning.room)
        self._prior = _prior_record(surrogate.prior, len(surrogate.problem.rows.unpenalised))
        rows, source, statistics = surrogate.problem.rows, surrogate.source, surrogate.statistics
        fixed = np.full(len(rows.unpenalised), UNPENALISED_VARIANCE / surrogate.noise**2)
        if statistics is not None and statistics.random is not None:
            ratios = scales.random_sds[statistics.random.scale_of] / scales.sigma
            fixed = np.append(fixed, ratios**2)
        room = 1 + len(fixed) + free
        if statistics is None:
            store = np.empty((room, rows.size), np.float32)
        else:
            store, self._response = surrogate.table(scales)
        kinships = sum(isinstance(each, Relatives) for each in rows.random)
        random = _random_terms(surrogate.whitening, len(rows.random) > kinships)
        self._rows, self._loadings = store.shape[1], random.loadings.copy()
        status = record_of(
            layout.STATUS,
            cut=tuning.cut,
            least_size=tuning.least_size,
            information=surrogate.information,
            rows=rows.size,
            fixed=len(fixed),
            kinships=kinships,
            free=free,
            missing=MISSING,
        )
        self._chain = Chain(
            source=source,
            random=random,
            status=status,
            scales=_relative(scales, surrogate.prior),
            slots=_first_slots(room, len(source.columns), fixed),
            slot_of=np.zeros(len(source.columns), int),
            ranking=np.empty(room, int),
            free=np.arange(room - 1, len(fixed), -1),
            store=store,
            coefficients=np.empty((room, room)),
            terms=np.empty(room + (free + 2) ** 2 // 2, layout.TERM),
            residual=np.zeros(self._rows + random.ends[-1]),
            trial=np.empty(self._rows + random.ends[-1]),
        )
        self._scratch = Scratch(
            pool=np.empty(len(source.columns), int),
            proposed=self._chain.scales.copy(),
            block=np.empty((config.BLOCK_TERMS, store.shape[1])),
            factor=np.empty((config.BLOCK_TERMS + 1, config.BLOCK_TERMS)),
            times_on=np.zeros(len(source.columns), np.float32),
            accepted=np.zeros((len(tuning.steps), 2)),
        )
        self.weigh(surrogate.problem.observed)
        members = old[surrogate.problem.structure.scales.is_first[old]]
        self.size = entries.seat(self._chain, members, raw[members])
        self.rounds = 0.0

    def weigh(self, observed: GaussianData) -> None:
        """Outside weight space, these data then take the place of the surrogate's."""
        self.observed, chain = observed, self._chain
        if self.surrogate.statistics is not None:
            return
        self._root = np.sqrt(observed.precision)
        unpenalised = self.surrogate.problem.rows.unpenalised
        self._response = self._root * observed.response
        chain.random.loadings[:] = self._loadings * self._root[chain.random.rows]
        chain.store[ONES] = np.sqrt(self._root)
        chain.store[1 : 1 + len(unpenalised)] = unpenalised * chain.store[ONES]
        chain.slots["is_loaded"][1 + ONES :] = False

    def move(self, rng: np.random.Generator, rounds: float) -> None:
        """Less than one round is a whole one, with thinner pools."""
        proposals = self.tuning.proposals(self.surrogate.information, min(rounds, 1.0))
        self._make(rng, proposals, round(len(proposals.round) * max(rounds, 1)))
        self.rounds += rounds

    def settle(self, rng: np.random.Generator) -> None:
        """Coefficients that are roughly a draw given the scales, with no factorisation."""
        self._chain.terms["value"][: self.size], scales = 0.0, self._chain.scales.copy()
        kinds = np.array(
            [BLOCK, GIBBS] + [RANDOM_TERM] * 2 * len(self.surrogate.problem.rows.random)
        )
        proposals = self.tuning.proposals(self.surrogate.information, 1.0)._replace(round=kinds)
        for _ in range(config.SETTLING_ROUNDS):
            self._make(rng, proposals, len(kinds))
            self._chain.scales[:] = scales

    def _make(self, rng: np.random.Generator, proposals: layout.Proposals, moves: int) -> None:
        self._chain.residual[: self._rows] = self._response
        self.size = entries.run(
            self._chain, self._prior, proposals, self._scratch, rng, self.size, moves
        )

    @property
    def fitted(self) -> Float[np.ndarray, " n"]:
        """After a move, outside weight space."""
        return (self._response - self._chain.residual[: self._rows]) / self._root

    def weighted_residual(self) -> Float[np.ndarray, " n"]:
        """Times the precision. In weight space, it holds any random effects."""
        (response, precision), problem = self.observed, self.surrogate.problem
        if self.surrogate.statistics is None:
            return precision * (response - self.fitted)
        terms, columns = self._chain.terms[: self.size], self._chain.slots["column"].astype(int)
        columns[ONES], fixed = NO_FACTOR, self._chain.status["fixed"]
        shrunk = Terms.of(columns[terms["first"][fixed:]], columns[terms["second"][fixed:]])
        fitted = terms["value"][: len(problem.rows.unpenalised)] @ problem.rows.unpenalised
        return precision * (
            response - fitted - problem.rows.combine(shrunk, terms["value"][fixed:])
        )

    @property
    def sigma(self) -> float:
        return self._chain.scales[layout.SIGMA]

    @sigma.setter
    def sigma(self, value: float) -> None:
        self._chain.scales[layout.SIGMA] = value

    @property
    def scales(self) -> Globals:
        names, found = (*layout.NAMES, *random_names(len(self.surrogate.problem.rows.random))), {}
        for name, value in zip(names, self._chain.scales, strict=True):
            if name in self.surrogate.prior.sampled:
                found[name] = value * (self.sigma if name == "slab" or is_random(name) else 1.0)
        return self._first_scales.updated(**found)

    def local(self, rng: np.random.Generator) -> Float[np.ndarray, " d"]:
        """A feature that has left draws a λ from the prior below the cut. One that is a member at
        neither end keeps its `local`, so that the kernel's sums need no change for it."""
        prior, scales = self.surrogate.prior, self.scales
        old, members = self._first_members, self._members
        local, start = self._first_local.copy(), self.surrogate.problem.structure.scales.start
        fresh = np.tan(np.arctan(self.tuning.cut) * (1 - rng.random(len(old))))
        local[old] = prior.effective(fresh[np.searchsorted(old, start[old])], scales)
        local[members["column"]] = prior.effective(members["raw"], scales)
        return local

    def log_odds_of_others(self) -> float:
        """The prior odds of the features that keep their `local`, since a slab changes their λ."""
        prior, scales = self.surrogate.prior, self.scales
        if not prior.regularized:
            return 0.0
        stays = self.surrogate.problem.structure.scales.is_first.copy()
        stays[self._first_members] = stays[self._members["column"]] = False
        kept = self._first_local[stays]
        if not prior.raw(kept.max(initial=0), scales) <= self.tuning.cut:
            return -np.inf
        before = prior.log_local_density(kept, self._first_scales)
        return (prior.log_local_density(kept, scales) - before).sum()

    @property
    def _members(self) -> np.ndarray:
        return self._chain.slots[self._chain.ranking[: self._chain.status["ranked"]]]

    @property
    def coefficients(self) -> Coefficients:
        return Coefficients(
            self._chain.terms["value"][: self.size].copy(),
            self._chain.residual[self._rows :].copy(),
        )

    @coefficients.setter
    def coefficients(self, values: Coefficients) -> None:
        self._chain.terms["value"][: self.size], self._chain.residual[self._rows :] = values

    def counts(self) -> Counts:
        passes = 1 + config.LOADING_COST * bool(len(self._chain.random.direction))
        work = self._chain.status["work"] * (passes * self._rows + config.VISIT_COST)
        return Counts(self.rounds, work, self.size, self._scratch.times_on, self._scratch.accepted)

    def log_prior(self) -> float:
        return entries.log_prior(self._prior, self._chain.scales)

    def marginal(self) -> Marginal:
        """It holds for any σ, until the next move."""
        terms, store = self._chain.terms[: self.size], self._chain.store
        columns = (store[terms["left"]] * store[terms["right"]]).astype(float)
        whitening, observed = self.surrogate.whitening, self.observed
        if whitening is not None:
            ratios = self._chain.scales[layout.RANDOM :].copy()
            whitening = whitening.with_precision(observed.precision).with_ratios(ratios)
        return Marginal(columns, self._response, terms["variance"].copy(), observed, whitening)


def _relative(scales: Globals, prior: ScalePrior) -> Float[np.ndarray, " g"]:
    slab = scales.slab / scales.sigma if prior.regularized else np.inf
    first = scales.sigma, scales.tau, scales.rho, scales.square, slab
    return np.append(first, scales.random_sds / scales.sigma)


def _prior_record(prior: ScalePrior, unpenalised: int) -> layout.Record:
    return record_of(
        layout.PRIOR,
        tau0=prior.tau0,
        tau_ceiling=prior.tau_ceiling,
        slab_scale=prior.slab_scale,
        slab_df=prior.slab_df,
        coupling=prior.coupling,
        noise_floor=NOISE_FLOOR,
        random_df=RANDOM_DF,
        random_scale=RANDOM_SCALE,
        unpenalised=unpenalised,
        inverse_gamma_noise=prior.inverse_gamma_noise,
        regularized=prior.regularized,
        moves_sigma="sigma" in prior.sampled,
        has_pairs="rho" in prior.sampled,
        has_squares="q" in prior.sampled,
    )


def _first_slots(room: int, d: int, fixed: Float[np.ndarray, " f"]) -> np.ndarray:
    slots = np.zeros(room, layout.SLOT)
    slots["column"][ONES], slots["mean_square"][ONES], slots["is_loaded"][ONES] = d, 1.0, True
    own = slots[1 : 1 + len(fixed)]
    own["variance"], own["proposed"], own["mean_square"] = fixed, fixed, 1e30  # always listed
    return slots


def _random_terms(whitening: Whitening | None, has_clusters: bool) -> RandomTerms:
    if whitening is None:
        none = np.zeros(1, int)
        return RandomTerms(none, none, none[:0], np.zeros(0), np.zeros(0))
    matrix = whitening.sparse_loadings
    return RandomTerms(
        ends=np.cumsum([0, *whitening.sizes]),
        starts=matrix.indptr.astype(int),
        rows=matrix.indices.astype(int),
        loadings=matrix.data.copy(),
        direction=np.empty(sum(matrix.shape) * has_clusters),
    )
