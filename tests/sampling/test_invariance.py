"""Every move leaves the posterior invariant (Geweke's joint-distribution test).

Scales drawn from the prior, with a response drawn given them, are an exact draw from the posterior
of that response. So no statistic of the scales and the response may change its mean under a move.
Replicates are independent, and all use the tuning of one unrelated pilot data set.
"""

from dataclasses import replace
from functools import cache, partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random

import kit
from kit._mcmc import chain, config, schedule
from kit._mcmc.head import GLOBALS, HeadSpace
from kit._mcmc.moves import informed_flip, prior_refresh
from kit._mcmc.moves.flip import Flip, PairFlip
from kit._mcmc.moves.local import PROPOSERS
from kit._mcmc.moves.metropolis import MoveState, Target, metropolis
from kit._mcmc.moves.random_walk import RandomWalk
from kit._mcmc.moves.rescale import Rescale
from kit._mcmc.moves.swap import Swap
from kit._mcmc.point import Point, fresh_point, moved
from kit._methods import Settings
from kit._setup import build_sampler
from kit._solvers.surrogate import Surrogate
from kit._solvers.weight_space import WeightSpaceLikelihood
from tests.oracles import MAX_Z, Explicit, Layout, OraclePrior, mean_z

pytestmark = pytest.mark.long_run

HEAD, SLOTS = 4, 6
WATCHED = 6  # the features that the data say most about, and the tuning favours
REPLICATES = 4000
SURROGATE_REPLICATES = 1500  # such a sweep costs more than a move, and goes further
PRIORS = {
    "horseshoe": kit.Horseshoe(expected=12),
    # A narrow slab, so that the scales feel their bound.
    "regularized": kit.RegularizedHorseshoe(expected=12, slab_scale=0.5),
    "talk": kit.Horseshoe(expected=12, sigma="inverse_gamma", coupling=1),
}


class Replicates:
    """Draws of the scales and the response, with a sampler to move them."""

    def __init__(self, prior, space, count):
        rng = np.random.default_rng(0)
        n, d = (5, 70) if space == "kernel" else (40, 24)
        base, at = Explicit.random(rng, "mains", n, d, weighted=True), np.arange(d)
        features = base.rows.features * np.where(at < WATCHED, 4.0, 0.5)[:, None] / np.sqrt(n)
        paired = at < (WATCHED if space == "kernel" else 4)
        layout = Layout(paired, paired, np.full(d, True), at < 2, at)
        self.model = model = Explicit(layout, base.rows._replace(features=features), base.observed)
        self.oracle = OraclePrior(prior, n, d)

        self.sampler = build_sampler(Settings(prior, "auto", 1, 0, 1, 0), model.problem)
        assert isinstance(self.sampler.likelihood, WeightSpaceLikelihood) == (space == "weight")
        self.state = self.sampler.start(rng)
        self.threshold = self.state.moves.local.refresh.threshold
        self.moves = lopsided(self.state.moves, self.threshold)

        scales, local = self.oracle.sample(rng, count)
        each = zip(rows_of(scales), local, strict=True)
        responses = np.array([model.simulate(rng, *one) for one in each])
        # Choosing by the response alone keeps the draws exact. The rest are beyond float64.
        tame = np.abs(responses).max(1) < 1e3
        self.scales, self.local, self.responses = take((scales, local, responses), tame)
        likelihoods = [self._likelihood(response) for response in self.responses]
        self.likelihoods = jax.tree.map(lambda *leaves: np.stack(leaves), *likelihoods)
        self.before = self.statistics(self.scales, self.local)

    def _likelihood(self, response):
        problem = self.model.problem
        problem = problem._replace(observed=problem.observed._replace(response=response))
        if isinstance(self.sampler.likelihood, WeightSpaceLikelihood):
            return WeightSpaceLikelihood.build(problem, self.sampler.likelihood.reduced.terms)
        return self.sampler.likelihood._replace(observed=problem.observed)

    def _fit(self, scales, local):
        """How the scales match each replicate's response: the two halves of the log likelihood."""
        each = zip(rows_of(scales), local, strict=True)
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
        logs = np.log([*scales, scales.sigma * scales.tau]).T
        centered = logs - np.log([*self.scales, self.scales.sigma * self.scales.tau]).mean(1)
        return np.column_stack(
            [logs, np.abs(centered), largest, self._fit(scales, local)]
            + [each[:, :WATCHED] for each in (rank, is_on, np.abs(np.log(raw)))]
            + [each[:, group].mean(1) for each in (rank, rank**2, is_on) for group in groups]
            + [is_on[:, :WATCHED].sum(1), is_on[:, 0] & is_on[:, 1], is_on[:, 0] & is_on[:, 2]]
        )

    def worst_z(self, run, *arguments):
        """Over all statistics, after `run` has moved each replicate."""
        keys = random.split(random.PRNGKey(1), len(self.local))
        with jax.enable_x64():
            each = keys, self.likelihoods, self.scales, self.local
            scales, local = jax.device_get(run(each, self.sampler.prior, *arguments))
        return self.worst_z_after(scales, local)

    def worst_z_after(self, scales, local):
        assert (local != self.local).any(1).mean() > 0.1, "too few moves were accepted to tell"
        return np.abs(mean_z(self.statistics(scales, local) - self.before)).max()


def lopsided(moves, threshold):
    """Any tuning is valid. This makes each correction matter, and aims at the watched features."""
    d, twice = len(threshold), np.float64(2)
    at, held, pairs = np.arange(d), np.array([0, 3, d]), np.array([(0, 1), (0, 2), (3, 4)])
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
        RandomWalk(count=twice, cdf=cdf),
        Rescale(count=twice, widths=moves.local.proposers[-1].widths, held=held),
    )
    assert tuple(map(type, proposers)) == PROPOSERS
    refresh = replace(moves.local.refresh, ceiling=np.where(is_held, 0.25, 5.0))
    head = replace(
        moves.head,
        slots=np.arange(SLOTS) < HEAD,
        anchored=1.0 * is_held,
        step_size=np.float64(0.35),
        max_depth=3,
    )
    return schedule.Moves(
        head=head,
        local=replace(moves.local, proposers=proposers, refresh=refresh, refreshes=np.int64(1)),
        informed=moves.informed
        and informed_flip.InformedFlips(
            count=np.int64(12),
            candidates=np.arange(2 * WATCHED),
            partners=held,
            pair_size=0.7 * (held < d),
        ),
    )


def take(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def rows_of(scales):
    return [type(scales)(*row) for row in zip(*scales, strict=True)]


@cache
def replicates(prior, space="kernel", count=REPLICATES):
    return Replicates(PRIORS[prior], space, count)


def walk(each, prior, steps, move):
    def one(replicate):
        key, likelihood, scales, local = replicate
        point = Point(
            scales=scales, local=local, head=jnp.arange(len(local)), tail=likelihood.empty()
        )
        target, state = (
            Target(likelihood=likelihood, prior=prior),
            MoveState.at(point, likelihood, None),
        )
        state = lax.fori_loop(
            0, steps, lambda at, state: move(random.fold_in(key, at), target, state), state
        )
        return state.scales, state.local

    return lax.map(one, each)


@jax.jit
def run_proposer(each, prior, proposers, which, correction):
    def propose(proposer, uniforms, state):
        return proposer.propose(uniforms, prior, state).padded(3, len(state.local))

    def move(key, target, state):
        uniforms = random.uniform(key, (4,))
        proposal = lax.switch(
            which, [partial(propose, one) for one in proposers], uniforms[1:], state
        )
        proposal = proposal._replace(log_ratio=correction * proposal.log_ratio)
        return metropolis(uniforms[0], target, state, proposal)[0]

    return walk(each, prior, 9, move)


def run_refresh(each, prior, refresh):
    return walk(each, prior, 2, lambda *given: refresh.apply(*given)[0])


def run_schedule(each, prior, moves, slots, sweeps=2):
    """As `schedule.run`, but compiled as a whole."""

    def one(replicate):
        key, likelihood, scales, local = replicate
        target = Target(likelihood=likelihood, prior=prior)

        def sweep(count, point):
            for move, own in zip(
                moves, random.split(random.fold_in(key, count), len(moves)), strict=True
            ):
                point = moved.__wrapped__(
                    likelihood, point, *move.apply(own, target, point, None)[:2], slots
                )
            return point

        head = jnp.full(len(slots), len(local))
        empty = Point(scales=scales, local=0 * local, head=head, tail=likelihood.empty())
        point = lax.fori_loop(
            0, sweeps, sweep, moved.__wrapped__(likelihood, empty, scales, local, slots)
        )
        return point.scales, point.local

    return lax.map(one, each)


def worst_z_of(found, *moves):
    run = jax.jit(lambda *given: run_schedule(*given))  # traced afresh, so that a patch counts
    return found.worst_z(run, moves, found.moves.head.slots)


def worst_z_of_proposer(prior, kind, correction):
    found = replicates(prior)
    return found.worst_z(
        run_proposer, found.moves.local.proposers, PROPOSERS.index(kind), correction
    )


both_horseshoes = pytest.mark.parametrize("prior", ["horseshoe", "regularized"])


@pytest.mark.parametrize(
    ("prior", "kind"), [*product(["horseshoe", "regularized"], PROPOSERS), ("talk", Rescale)]
)
def test_a_metropolis_move_is_invariant(prior, kind):
    assert worst_z_of_proposer(prior, kind, 1.0) < MAX_Z


@pytest.mark.parametrize("kind", PROPOSERS)
def test_the_check_fails_without_the_hastings_term(kind):
    assert worst_z_of_proposer("horseshoe", kind, 0.0) > MAX_Z


@both_horseshoes
def test_refresh_is_invariant(prior):
    assert (
        replicates(prior).worst_z(jax.jit(run_refresh), replicates(prior).moves.local.refresh)
        < MAX_Z
    )


def test_refresh_fails_if_its_draws_are_not_the_priors(monkeypatch):
    monkeypatch.setattr(prior_refresh, "_cauchy_isf", lambda tail: 0.8 / jnp.tan(jnp.pi / 2 * tail))
    found, run = replicates("horseshoe"), jax.jit(lambda *given: run_refresh(*given))
    assert found.worst_z(run, found.moves.local.refresh) > MAX_Z


@both_horseshoes
def test_informed_flips_are_invariant(prior):
    assert worst_z_of(replicates(prior), replicates(prior).moves.informed) < MAX_Z


def test_informed_flips_fail_if_their_choices_are_not_the_ones_accounted_for(monkeypatch):
    monkeypatch.setattr(
        informed_flip, "choose", lambda _, total: jnp.diff(total, prepend=0).argmax()
    )
    assert worst_z_of(replicates("horseshoe"), replicates("horseshoe").moves.informed) > MAX_Z


@both_horseshoes
def test_nuts_on_the_head_is_invariant(prior):
    assert worst_z_of(replicates(prior), replicates(prior).moves.head) < MAX_Z


def test_nuts_on_the_head_fails_without_its_jacobian(monkeypatch):
    def potential(space, position, whole=HeadSpace.potential):
        return whole(space, position) + 0.5 * position[GLOBALS:].sum()

    monkeypatch.setattr(HeadSpace, "potential", potential)
    assert worst_z_of(replicates("horseshoe"), replicates("horseshoe").moves.head) > MAX_Z


@pytest.mark.parametrize(
    ("prior", "space"),
    [("horseshoe", "kernel"), ("regularized", "kernel"), ("horseshoe", "weight")],
)
def test_the_whole_sweep_is_invariant(prior, space):
    found = replicates(prior, space)
    assert worst_z_of(found, *found.moves.sweep(config.DRAWS_BEFORE_INFORMED_FLIPS)) < MAX_Z


def worst_z_of_delayed_acceptance(found):
    """Through the chain's own step, with a surrogate so small that it is often wrong."""
    proposers = tuple(replace(each, count=np.float64(1)) for each in found.moves.local.proposers)
    head, local = (
        replace(found.moves.head, max_depth=2),
        replace(found.moves.local, proposers=proposers),
    )
    problem, ends = found.model.problem, []
    with jax.enable_x64():
        state = replace(
            found.state, moves=jax.device_put(replace(found.moves, head=head, local=local))
        )
        for at, (scales, local) in enumerate(zip(rows_of(found.scales), found.local, strict=True)):
            likelihood = take(found.likelihoods, at)
            observed = problem.observed._replace(response=found.responses[at])
            scorer = found.sampler.scorer._replace(problem=problem._replace(observed=observed))
            surrogates = (Surrogate.build(likelihood, scorer, size=3),)
            sampler = replace(found.sampler, likelihood=likelihood, surrogates=surrogates)
            point = fresh_point(likelihood, scales, local, head.slots)
            end = sampler.step(replace(state, key=np.array([at, 1], np.uint32), point=point))[
                0
            ].point
            ends.append(jax.device_get((end.scales, end.local)))
    return found.worst_z_after(*jax.tree.map(lambda *leaves: np.stack(leaves), *ends))


@pytest.mark.parametrize("space", ["kernel", "weight"])
def test_delayed_acceptance_is_invariant(space):
    assert (
        worst_z_of_delayed_acceptance(replicates("horseshoe", space, SURROGATE_REPLICATES)) < MAX_Z
    )


def test_delayed_acceptance_fails_without_the_exact_correction(monkeypatch):
    monkeypatch.setattr(chain.MarginalSampler, "_is_exploring", lambda *_: True)
    assert (
        worst_z_of_delayed_acceptance(replicates("horseshoe", "kernel", SURROGATE_REPLICATES))
        > MAX_Z
    )
