"""Every move leaves the posterior invariant (Geweke's joint-distribution test).

Scales drawn from the prior, with a response drawn given them, are an exact draw from the posterior
of that response. So no statistic of the scales and the response may change its mean under a move.
Replicates are independent, and all use the tuning of one unrelated pilot data set.
"""

from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
import pytest
from jax import lax

import kit
from kit._mcmc import chain, config, schedule
from kit._mcmc.head import HeadSpace
from kit._mcmc.moves import head_nuts, informed_flip, prior_refresh
from kit._mcmc.moves.flip import Flip, PairFlip
from kit._mcmc.moves.local import PROPOSERS
from kit._mcmc.moves.metropolis import MoveState, metropolis
from kit._mcmc.moves.swap import Swap
from kit._mcmc.point import Point
from kit._mcmc.surrogate import Surrogates, surrogate
from kit._mcmc.target import Target, program
from kit._model.parameters import Globals
from kit._solvers.weight_space import WeightSpace
from kit._util.arrays import PADDING, padded
from kit._util.jax_settings import own_settings
from tests.oracles import MAX_Z, Explicit, Layout, OraclePrior, mean_z, sampler_for, values_of

pytestmark = pytest.mark.long_run

HEAD, SLOTS = 4, 6
WATCHED = 6  # the features that the data say most about, and the tuning favours
SHARED = [1, 2, 3]
REPLICATES = 4000
SWEEP_REPLICATES = 1500  # a sweep costs more than a move, and goes further
PRIORS = {
    "horseshoe": kit.Horseshoe(expected=12),
    # A narrow slab, so that the scales feel their bound.
    "regularized": kit.RegularizedHorseshoe(expected=12, slab_scale=0.5),
    "talk": kit.Horseshoe(expected=12, sigma="inverse_gamma", coupling=1),
}


@pytest.fixture(autouse=True)
def few_informed_flips(monkeypatch):
    monkeypatch.setattr(config, "INFORMED_FLIPS", 12)  # one for each candidate


class Replicates:
    """Draws of the scales and the response, with a sampler to move them."""

    def __init__(self, prior, space, count, has_shared_scales=False):
        rng = np.random.default_rng(0)
        n, d = (5, 70) if space == "kernel" else (40, 24)
        base, at = Explicit.random(rng, "mains", n, d, weighted=True), np.arange(d)
        features = base.rows.features[:] * np.where(at < WATCHED, 4.0, 0.5)[:, None] / np.sqrt(n)
        paired = at < (WATCHED if space == "kernel" else 4)
        block = np.where(np.isin(at, SHARED) & has_shared_scales, SHARED[0], at)
        layout = Layout(paired, paired, np.full(d, True), at < 2, block, scale=block)
        self.model = model = Explicit(layout, base.rows, base.observed).with_features(features)
        self.oracle = OraclePrior(prior, n, d)

        self.sampler = sampler_for(model.problem, prior)
        assert isinstance(self.sampler.likelihood, WeightSpace) == (space == "weight")
        self.state = self.sampler.start(rng)
        self.threshold = self.state.moves.local.refresh.threshold
        self.moves = self.state.moves
        if not has_shared_scales:  # which each move's own tuning must respect
            self.moves = lopsided(self.moves, self.threshold)

        scales, local = self.oracle.sample(rng, count)
        local = local[:, block]
        each = zip(each_of(scales), local, strict=True)
        responses = np.array([model.simulate(rng, *one) for one in each])
        # Choosing by the response alone keeps the draws exact. The rest are beyond float64.
        tame = np.abs(responses).max(1) < 1e3
        self.scales, self.local, self.responses = take((scales, local, responses), tame)
        self.likelihoods = [self._likelihood(response) for response in self.responses]
        self.before = self.statistics(self.scales, self.local)

    def _likelihood(self, response):
        problem = self.model.problem
        problem = replace(problem, observed=problem.observed._replace(response=response))
        if isinstance(self.sampler.likelihood, WeightSpace):
            return WeightSpace.build(problem, self.sampler.likelihood.statistics.terms)
        return self.sampler.likelihood.with_data(problem.observed)

    def _fit(self, scales, local):
        """How the scales match each replicate's response: the two halves of the log likelihood."""
        each = zip(each_of(scales), local, strict=True)
        roots = np.array([self.model.prior_sd(*one) for one in each])[:, None] * self.model.matrix
        noise = scales.sigma[:, None, None] ** 2 * np.diag(1 / self.model.observed.precision)
        covariance = roots @ roots.mT + noise
        solution = np.linalg.solve(covariance, self.responses[..., None])[..., 0]
        misfit, volume = (solution * self.responses).sum(1), np.linalg.slogdet(covariance)[1]
        return np.column_stack([misfit, volume, misfit + volume])

    def statistics(self, scales, local):
        """All with light tails, so that their means are close to normal."""
        raw, size = self.oracle.raw(scales, local), scales.tau[:, None] * local
        rank, is_on = np.arctan(raw), size > self.threshold
        largest = np.log(np.sort(local)[:, [-1, -2, -HEAD, -HEAD - 1]])
        groups = np.array_split(np.arange(WATCHED, local.shape[1]), 2)
        logs = logs_of(scales)
        centered = logs - logs_of(self.scales).mean(0)
        return np.column_stack(
            [logs, np.abs(centered), largest, self._fit(scales, local)]
            + [each[:, :WATCHED] for each in (rank, is_on, np.abs(np.log(raw)))]
            + [each[:, group].mean(1) for each in (rank, rank**2, is_on) for group in groups]
            + [is_on[:, :WATCHED].sum(1), is_on[:, 0] & is_on[:, 1], is_on[:, 0] & is_on[:, 2]]
        )

    def points(self):
        """Each replicate's, with only the global scales that the model has."""
        sampler, size = self.sampler, self.moves.head.size
        for scales, local in zip(each_of(self.scales), self.local, strict=True):
            scales = scales_in(self.state.point.scales, scales)
            yield Point.fresh(sampler.likelihood, sampler.shared, scales, local, size)

    def worst_z(self, step, times=1):
        """Over all statistics, after `step(sampler, state)` has moved each replicate's point."""
        ends = []
        with own_settings():
            for at, point in enumerate(self.points()):
                sampler = replace(self.sampler, likelihood=self.likelihoods[at])
                for count in range(times):
                    key = np.array([at, count], np.uint32)
                    point = step(
                        sampler, replace(self.state, moves=self.moves, key=key, point=point)
                    )
                ends.append((point.scales, point.local))
        return self.worst_z_after(*stacked(ends))

    def worst_z_after(self, scales, local):
        assert (local != self.local).any(1).mean() > 0.1, "too few moves were accepted to tell"
        assert (local == local[:, self.model.layout.scale]).all()
        scales = self.scales.updated(**scales.values)
        return np.abs(mean_z(self.statistics(scales, local) - self.before)).max()


def lopsided(moves, threshold):
    """Any tuning is valid. This makes each correction matter, and aims at the watched features."""
    d, twice = len(threshold), np.float64(2)
    at, held, pairs = np.arange(d), np.array([0, 3, PADDING]), np.array([(0, 1), (0, 2), (3, 4)])
    cdf, is_held = np.cumsum(np.where(at < WATCHED, 1.0 + at, 0.05)), np.isin(at, held)
    proposers = (
        Flip(count=twice, cdf=cdf, threshold=threshold),
        PairFlip(
            count=twice, pairs=pairs, cdf=np.cumsum([3.0, 1.0, 2.0]), threshold=threshold[pairs]
        ),
        Swap(
            count=twice,
            pairs=np.array([(0, 1), (0, 2), (0, 3), (4, 0), (0, 5), (0, 9), (1, 2)]),
            weights=np.array([1.0, 0.5, 1.0, 0.7, 0.3, 1.0, 0.1]),
            threshold=threshold[:WATCHED].min(),
        ),
    )
    assert tuple(map(type, proposers)) == PROPOSERS
    refresh = replace(moves.local.refresh, ceiling=np.where(is_held, 0.25, 5.0))
    head = replace(
        moves.head,
        size=HEAD,
        slots=SLOTS,
        centred=1.0 * is_held,
        step_size=np.float64(0.35),
        max_depth=3,
    )
    return schedule.Moves(
        head=head,
        local=replace(moves.local, proposers=proposers, refresh=refresh, refreshes=1),
        informed=moves.informed
        and informed_flip.InformedFlips(
            candidates=np.arange(2 * WATCHED),
            partners=held,
            pair_size=0.7 * (held != PADDING),
        ),
    )


def take(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def stacked(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def each_of(scales):
    rows = zip(*scales.values.values(), strict=True)
    return [Globals(values=dict(zip(scales.values, row, strict=True))) for row in rows]


def scales_in(pattern, scales):
    return Globals(values={name: np.float64(scales[name]) for name in pattern.values})


def logs_of(scales):
    return np.log([*values_of(scales), scales.sigma * scales.tau]).T


@cache
def replicates(prior, space="kernel", count=REPLICATES):
    return Replicates(PRIORS[prior], space, count)


@jax.jit
def run_proposer(target, each, proposers, which, correction):
    """Nine steps for each replicate, all in one program."""

    def one(replicate):
        observed, state, all_uniforms = replicate
        own = replace(target, likelihood=replace(target.likelihood, observed=observed))
        value, _ = own.likelihood.log_density(state.cache, state.scales, None)

        def propose(proposer, uniforms, state):
            return proposer.propose(uniforms, own, state).padded(3)

        def step(state, uniforms):
            branches = [partial(propose, proposer) for proposer in proposers]
            proposal = lax.switch(which, branches, uniforms[1:], state)
            proposal = replace(proposal, log_ratio=correction * proposal.log_ratio)
            return metropolis(uniforms[0], own, state, proposal)[0], None

        end, _ = lax.scan(step, replace(state, log_likelihood=value), all_uniforms)
        return end.scales, end.local

    return lax.map(one, each)


@cache
def starts(prior):
    found = replicates(prior)
    likelihood = found.sampler.likelihood
    states = [
        MoveState(
            scales=point.scales,
            local=padded(point.local, likelihood.width),
            cache=point.cache(likelihood),
            log_likelihood=0.0,
            memo=None,
        )
        for point in found.points()
    ]
    uniforms = np.random.default_rng(1).random((len(states), 9, 4))
    return stacked([each.observed for each in found.likelihoods]), stacked(states), uniforms


def worst_z_of_proposer(prior, kind, correction):
    found = replicates(prior)
    sampler, proposers = found.sampler, found.moves.local.proposers
    target = Target(likelihood=sampler.likelihood, prior=sampler.prior, shared=sampler.shared)
    with own_settings():
        ends = run_proposer(target, starts(prior), proposers, PROPOSERS.index(kind), correction)
    scales, local = jax.device_get(ends)
    return found.worst_z_after(scales, local[:, : found.model.d])


def worst_z_of(found, *moves, times=1):
    return found.worst_z(lambda sampler, state: sampler._run(moves, state)[0], times)


def compile_afresh(monkeypatch, module, name):
    """So that a patch counts, and does not outlive its test."""
    monkeypatch.setattr(module, name, program(getattr(module, name).__wrapped__))


both_horseshoes = pytest.mark.parametrize("prior", ["horseshoe", "regularized"])


@both_horseshoes
@pytest.mark.parametrize("kind", PROPOSERS)
def test_a_metropolis_move_is_invariant(prior, kind):
    assert worst_z_of_proposer(prior, kind, 1.0) < MAX_Z


@pytest.mark.parametrize("kind", PROPOSERS)
def test_the_check_fails_without_the_hastings_term(kind):
    assert worst_z_of_proposer("horseshoe", kind, 0.0) > MAX_Z


def worst_z_of_refresh(found):
    idle = tuple(replace(each, count=np.float64(0)) for each in found.moves.local.proposers)
    return worst_z_of(found, replace(found.moves.local, proposers=idle, refreshes=2))


@both_horseshoes
def test_refresh_is_invariant(prior):
    assert worst_z_of_refresh(replicates(prior)) < MAX_Z


def test_refresh_fails_if_its_draws_are_not_the_priors(monkeypatch):
    monkeypatch.setattr(prior_refresh, "_cauchy_isf", lambda tail: 0.8 / np.tan(np.pi / 2 * tail))
    assert worst_z_of_refresh(replicates("horseshoe", "kernel", SWEEP_REPLICATES)) > MAX_Z


@both_horseshoes
def test_informed_flips_are_invariant(prior):
    assert worst_z_of(replicates(prior), replicates(prior).moves.informed) < MAX_Z


def test_informed_flips_fail_if_their_choices_are_not_the_ones_accounted_for(monkeypatch):
    compile_afresh(monkeypatch, informed_flip, "_flip_in_turn")
    monkeypatch.setattr(
        informed_flip, "choose", lambda _, total: jax.numpy.diff(total, prepend=0).argmax()
    )
    found = replicates("horseshoe", "kernel", SWEEP_REPLICATES)
    assert worst_z_of(found, found.moves.informed) > MAX_Z


@pytest.mark.parametrize("prior", PRIORS)
def test_nuts_on_the_head_is_invariant(prior):
    assert worst_z_of(replicates(prior), replicates(prior).moves.head, times=2) < MAX_Z


def test_nuts_on_the_head_fails_without_its_jacobian(monkeypatch):
    def decode(space, target, position, whole=HeadSpace.decode):
        scales, head_local, log_prior = whole(space, target, position)
        return scales, head_local, log_prior - 0.5 * position[-SLOTS:][:HEAD].sum()

    compile_afresh(monkeypatch, head_nuts, "_integrate")
    monkeypatch.setattr(HeadSpace, "decode", decode)
    found = replicates("horseshoe", "kernel", SWEEP_REPLICATES)
    assert worst_z_of(found, found.moves.head) > MAX_Z


def worst_z_of_sweeps(found):
    return worst_z_of(found, *found.moves.sweep(config.DRAWS_BEFORE_INFORMED_FLIPS), times=2)


@pytest.mark.parametrize(
    ("prior", "space"),
    [("horseshoe", "kernel"), ("regularized", "kernel"), ("horseshoe", "weight")],
)
def test_the_whole_sweep_is_invariant(prior, space):
    assert worst_z_of_sweeps(replicates(prior, space, SWEEP_REPLICATES)) < MAX_Z


def test_the_sweep_is_invariant_where_columns_share_a_scale():
    found = Replicates(PRIORS["regularized"], "kernel", SWEEP_REPLICATES, has_shared_scales=True)
    assert worst_z_of_sweeps(found) < MAX_Z


def worst_z_of_delayed_acceptance(found):
    """Through the chain's own step, with a surrogate so small that it is often wrong."""
    small = Surrogates(in_turn=(surrogate(found.sampler.likelihood, found.sampler.scorer, 3),))

    def step(sampler, state):
        sampler = replace(sampler, surrogates=small.with_data_of(sampler.likelihood))
        return sampler.step(state)[0].point

    return found.worst_z(step, times=2)


@pytest.mark.parametrize("space", ["kernel", "weight"])
def test_delayed_acceptance_is_invariant(space):
    assert worst_z_of_delayed_acceptance(replicates("horseshoe", space, SWEEP_REPLICATES)) < MAX_Z


def test_delayed_acceptance_fails_without_the_exact_correction(monkeypatch):
    monkeypatch.setattr(chain.MarginalSampler, "_is_exploring", lambda *_: True)
    found = replicates("horseshoe", "kernel", SWEEP_REPLICATES)
    assert worst_z_of_delayed_acceptance(found) > MAX_Z
