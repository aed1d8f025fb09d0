"""One run of the compiled moves: from a chain's scales to their arrays, and back."""

import numpy as np
from jaxtyping import Float

from kit._engines.horseshoe.compiled import entries, layout
from kit._engines.horseshoe.compiled.config import BLOCK, GIBBS, RANDOM_TERM
from kit._engines.horseshoe.compiled.layout import ONES, Chain, RandomTerms
from kit._engines.horseshoe.surrogate import Coefficients, Surrogate, SurrogateLikelihood
from kit._engines.horseshoe.surrogate_tuning import Counts, SurrogateTuning
from kit._engines.primitives import plain, record_of
from kit._model.covariance import UNPENALISED_VARIANCE
from kit._model.problem import GaussianData
from kit._model.scales import Globals, is_random, random_names
from kit._model.terms import NO_FACTOR, Terms

BLOCK_TERMS = 64  # that are drawn together, which costs about as much as the rest of a round
SETTLING_ROUNDS = 8  # that draw the coefficients, where none are known
VISIT_COST = 250  # of a term, in multiply-adds, beside the rows that are read
LOADING_COST = 6  # further passes over the rows for a term, if clusters give way to it


class SurrogateRun:
    """The surrogate at some scales, which compiled moves then change."""

    def __init__(
        self, surrogate: Surrogate, tuning: SurrogateTuning, scales: Globals, local: np.ndarray
    ) -> None:
        self.surrogate, self.tuning, self.rounds = surrogate, tuning, 0.0
        rows, source, statistics = surrogate.problem.rows, surrogate.source, surrogate.statistics
        raw, d = surrogate.prior.raw(local, scales), len(local)
        members = np.flatnonzero((raw > tuning.moves.cut) | source.columns["is_always_in"])
        self._first_scales, self._first_local, self._first_members = scales, local, members
        self.has_room, free = len(members) <= tuning.room, max(len(members), tuning.room)
        fixed = np.full(len(rows.unpenalised), UNPENALISED_VARIANCE / surrogate.noise**2)
        if statistics is not None and statistics.random is not None:
            ratios = scales.random_sds[statistics.random.scale_of] / scales.sigma
            fixed = np.append(fixed, ratios**2)
        room, random = 1 + len(fixed) + free, _random_terms(surrogate)
        if statistics is None:
            store = np.empty((room, rows.size), np.float32)
        else:
            store, self._response = surrogate.table(scales)
        self._rows = store.shape[1]
        slab = scales.slab / scales.sigma if surrogate.prior.regularized else np.inf
        named = scales.sigma, scales.tau, scales.rho, scales.square, slab
        self._chain = Chain(
            source=source,
            random=random,
            tuned=plain(tuning.moves),
            status=record_of(layout.STATUS, fixed=len(fixed), free=free),
            scales=np.append(named, scales.random_sds / scales.sigma),
            slots=_first_slots(room, d, fixed),
            slot_of=np.zeros(d, int),
            ranking=np.empty(room, int),
            free=np.arange(room - 1, len(fixed), -1),
            store=store,
            coefficients=np.empty((room, room)),
            terms=np.empty(room + (free + 2) ** 2 // 2, layout.TERM),
            residual=np.zeros(self._rows + random.ends[-1]),
            trial=np.empty(self._rows + random.ends[-1]),
            proposed=np.empty(len(named) + len(rows.random)),
            pool=np.empty(d, int),
            block=np.empty((BLOCK_TERMS, self._rows)),
            factor=np.empty((BLOCK_TERMS + 1, BLOCK_TERMS)),
            times_on=np.zeros(d, np.float32),
            accepted=np.zeros((len(tuning.moves.steps), 2)),
        )
        self.weigh(surrogate.problem.observed)
        features = members[surrogate.problem.structure.scales.is_first[members]]
        entries.seat(self._chain, features, raw[features])

    def weigh(self, observed: GaussianData) -> None:
        """Outside weight space, these data then take the place of the surrogate's."""
        self.observed, chain, surrogate = observed, self._chain, self.surrogate
        if surrogate.statistics is not None:
            return
        self._root, unpenalised = np.sqrt(observed.precision), surrogate.problem.rows.unpenalised
        self._response = self._root * observed.response
        if surrogate.whitening is not None:
            loadings = surrogate.whitening.sparse_loadings.data
            chain.random.loadings[:] = loadings * self._root[chain.random.rows]
        chain.store[ONES] = np.sqrt(self._root)
        chain.store[1 : 1 + len(unpenalised)] = unpenalised * chain.store[ONES]
        chain.slots["is_loaded"][1 + ONES :] = False

    def move(self, rng: np.random.Generator, rounds: float) -> None:
        """Less than one round is a whole one, with thinner pools."""
        kinds, self._chain.status["share"] = plain(self.tuning.round), min(rounds, 1.0)
        self._make(rng, kinds, round(len(kinds) * max(rounds, 1)))
        self.rounds += rounds

    def settle(self, rng: np.random.Generator) -> None:
        """Coefficients that are roughly a draw given the scales, with no factorisation."""
        self._terms["value"], scales = 0.0, self._chain.scales.copy()
        kinds = [BLOCK, GIBBS] + [RANDOM_TERM] * 2 * len(self.surrogate.problem.rows.random)
        for _ in range(SETTLING_ROUNDS):
            self._make(rng, np.array(kinds), len(kinds))
            self._chain.scales[:] = scales

    def _make(self, rng: np.random.Generator, kinds: np.ndarray, moves: int) -> None:
        self._chain.residual[: self._rows] = self._response
        entries.run(self._chain, rng, kinds, moves)

    @property
    def size(self) -> int:
        """How many terms are listed."""
        return int(self._chain.status["listed"])

    @property
    def _terms(self) -> np.ndarray:
        return self._chain.terms[: self.size]

    @property
    def _members(self) -> np.ndarray:
        return self._chain.slots[self._chain.ranking[: self._chain.status["ranked"]]]

    @property
    def fitted(self) -> Float[np.ndarray, " n"]:
        """After a move, outside weight space."""
        return (self._response - self._chain.residual[: self._rows]) / self._root

    def weighted_residual(self) -> Float[np.ndarray, " n"]:
        """Times the precision. In weight space, it holds any random effects."""
        (response, precision), rows = self.observed, self.surrogate.problem.rows
        if self.surrogate.statistics is None:
            return precision * (response - self.fitted)
        columns = self._chain.slots["column"].astype(int)
        columns[ONES], own = NO_FACTOR, self._terms[self._chain.status["fixed"] :]
        shrunk = rows.combine(Terms.of(columns[own["first"]], columns[own["second"]]), own["value"])
        unpenalised = self._terms["value"][: len(rows.unpenalised)] @ rows.unpenalised
        return precision * (response - unpenalised - shrunk)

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
        fresh = np.tan(np.arctan(self.tuning.moves.cut) * (1 - rng.random(len(old))))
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
        if not prior.raw(kept.max(initial=0), scales) <= self.tuning.moves.cut:
            return -np.inf
        before = prior.log_local_density(kept, self._first_scales)
        return (prior.log_local_density(kept, scales) - before).sum()

    @property
    def coefficients(self) -> Coefficients:
        return Coefficients(self._terms["value"].copy(), self._chain.residual[self._rows :].copy())

    @coefficients.setter
    def coefficients(self, values: Coefficients) -> None:
        self._terms["value"], self._chain.residual[self._rows :] = values

    def counts(self) -> Counts:
        chain, passes = self._chain, 1 + LOADING_COST * bool(len(self._chain.random.direction))
        work = chain.status["work"] * (passes * self._rows + VISIT_COST)
        return Counts(self.rounds, work, self.size, chain.times_on, chain.accepted)

    def log_prior(self) -> float:
        return entries.log_prior(self._chain.source.prior, self._chain.scales)

    def marginal(self) -> SurrogateLikelihood:
        """It holds for any σ, until the next move."""
        terms, store = self._terms, self._chain.store
        columns = (store[terms["left"]] * store[terms["right"]]).astype(float)
        whitening, observed = self.surrogate.whitening, self.observed
        if whitening is not None:
            ratios = self._chain.scales[layout.RANDOM :].copy()
            whitening = whitening.with_precision(observed.precision).with_ratios(ratios)
        variances, size = terms["variance"].copy(), self._chain.source.rows
        return SurrogateLikelihood(columns, self._response, variances, observed, whitening, size)


def _first_slots(room: int, d: int, fixed: Float[np.ndarray, " f"]) -> np.ndarray:
    slots = np.zeros(room, layout.SLOT)
    slots["column"][ONES], slots["mean_square"][ONES], slots["is_loaded"][ONES] = d, 1.0, True
    own = slots[1 : 1 + len(fixed)]
    own["variance"], own["proposed"], own["mean_square"] = fixed, fixed, 1e30  # always listed
    return slots


def _random_terms(surrogate: Surrogate) -> RandomTerms:
    if (whitening := surrogate.whitening) is None:
        none = np.zeros(1, int)
        return RandomTerms(none, none, none[:0], np.zeros(0), np.zeros(0))
    matrix = whitening.sparse_loadings
    has_clusters = len(whitening.sizes) > surrogate.source.kinships
    return RandomTerms(
        ends=np.cumsum([0, *whitening.sizes]),
        starts=matrix.indptr.astype(int),
        rows=matrix.indices.astype(int),
        loadings=np.empty(len(matrix.data)),
        direction=np.empty(sum(matrix.shape) * has_clusters),
    )
