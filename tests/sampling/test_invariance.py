"""Every move leaves the posterior invariant (Geweke's joint-distribution test).

Scales drawn from the prior, with a response drawn given them, are an exact draw from the posterior
of that response. So no statistic of the scales and the response may change its mean under a move.
Replicates are independent, and all use the hints of one unrelated pilot data set.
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
from kit._methods import Settings
from kit._model.weight_space import WeightSpaceLikelihood
from kit._sampling import chain, moves
from kit._sampling.hunt import hunt
from kit._sampling.screen import Screen
from kit._sampling.sweep import Point, Tuning, cache_tail, sweep
from kit._setup import build_sampler
from tests.oracles import MAX_Z, Explicit, Layout, ScalePrior, mean_z

pytestmark = pytest.mark.long_run

HEAD, SLOTS = 4, 6
WATCHED = 6  # the features that the data say most about, and the hints favour
REPLICATES, SCREENED_REPLICATES = (
    4000,
    1500,
)  # a screened sweep costs more than a move, and goes further
PROPOSERS = ("flip_one", "flip_pair", "swap", "nudge", "rescale")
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
        self.oracle = ScalePrior(prior, n, d)

        self.sampler = build_sampler(Settings(prior, "auto", 1, 0, 1, 0), model.problem)
        assert isinstance(self.sampler.likelihood, WeightSpaceLikelihood) == (space == "weight")
        self.state = self.sampler.start(rng)
        self.hints = lopsided(self.state.hints, d)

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
        rank, is_on = np.arctan(raw), size > self.hints.on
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

    def worst_z(self, run, *arguments, **hints):
        """Over all statistics, after `run` has moved each replicate."""
        keys = random.split(random.PRNGKey(1), len(self.local))
        with jax.enable_x64():
            each = keys, self.likelihoods, self.scales, self.local
            shared = self.sampler.prior, self.hints._replace(**hints)
            scales, local = jax.device_get(run(each, *shared, *arguments))
        return self.worst_z_after(scales, local)

    def worst_z_after(self, scales, local):
        assert (local != self.local).any(1).mean() > 0.1, "too few moves were accepted to tell"
        return np.abs(mean_z(self.statistics(scales, local) - self.before)).max()


def lopsided(hints, d):
    """Any hints are valid. These make each correction matter, and aim at the watched features."""
    at = np.arange(d)
    odds = np.cumsum(np.where(at < WATCHED, 1.0 + at, 0.05))
    steady = np.full_like(hints.steady, d)
    steady[:2] = 0, 3
    return hints._replace(
        head_size=np.array(HEAD),
        typical_on=hints.on[:WATCHED].min(),
        feature_odds=odds,
        on_odds=odds,
        pairs=np.array([(0, 1), (0, 2), (3, 4)]),
        pair_odds=np.cumsum([3.0, 1.0, 2.0]),
        twins=np.array([(0, 1), (0, 2), (0, 3), (4, 0), (0, 5), (0, 9), (1, 2)]),
        closeness=np.array([1.0, 0.5, 1.0, 0.7, 0.3, 1.0, 0.1]),
        steady=steady,
        strength=np.where(steady < d, 0.7, 0.0),
        pool=np.arange(2 * WATCHED),
        anchored=1.0 * np.isin(at, steady),
        ceiling=np.where(np.isin(at, steady), 0.25, 5.0),
    )


def take(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def rows_of(scales):
    return [type(scales)(*row) for row in zip(*scales, strict=True)]


@cache
def replicates(prior, space="kernel", count=REPLICATES):
    return Replicates(PRIORS[prior], space, count)


def walk(each, prior, hints, steps, move):
    def one(replicate):
        key, likelihood, scales, local = replicate
        everything = jnp.arange(len(local))
        sums = likelihood.add_head(likelihood.empty(), 0 * local, everything, local)
        walker = moves.Walker(scales, local, sums, likelihood.log_density(sums, scales))
        target = moves.Target(likelihood, prior, hints)
        walker = lax.fori_loop(
            0, steps, lambda at, walker: move(random.fold_in(key, at), target, walker), walker
        )
        return walker.scales, walker.local

    return lax.map(one, each)


@jax.jit
def run_proposer(each, prior, hints, which, correction):
    def propose(name, uniforms, target, walker):
        proposal = getattr(moves, name)(uniforms[: 2 if name == "rescale" else 3], target, walker)
        padding = (0, len(hints.steady) - len(proposal.index))
        return proposal._replace(
            index=jnp.pad(proposal.index, padding, constant_values=len(walker.local)),
            new=jnp.pad(proposal.new, padding),
        )

    def move(key, target, walker):
        uniforms = random.uniform(key, (4,))
        branches = [partial(propose, name) for name in PROPOSERS]
        proposal = lax.switch(which, branches, uniforms[1:], target, walker)
        proposal = proposal._replace(log_ratio=correction * proposal.log_ratio)
        return moves.metropolis(uniforms[0], target, walker, proposal)[0]

    return walk(each, prior, hints, 9, move)


@jax.jit
def run_refresh(each, prior, hints, budget):
    return walk(each, prior, hints, 2, lambda *state: moves.refresh(*state, budget)[0])


def run_hunt(each, prior, hints):
    return walk(each, prior, hints, 1, hunt)


@partial(jax.jit, static_argnums=3)
def run_sweeps(each, prior, hints, plan, tuning):
    def one(replicate):
        key, likelihood, scales, local = replicate
        head = jnp.sort(jnp.argsort(-local)[: plan.slots])
        point = Point(scales, local, head, cache_tail(likelihood, local, head))

        def step(count, point):
            target = moves.Target(likelihood, prior, hints)
            return sweep.__wrapped__(key, count, target, point, tuning, plan)[0]

        point = lax.fori_loop(0, 2, step, point)
        return point.scales, point.local

    return lax.map(one, each)


def worst_z_of_sweeps(found, **hints):
    plan = found.sampler.plan._replace(slots=SLOTS, max_depth=3)
    return found.worst_z(run_sweeps, plan, Tuning(0.35, 1.0), **hints)


both_horseshoes = pytest.mark.parametrize("prior", ["horseshoe", "regularized"])


@pytest.mark.parametrize(
    ("prior", "move"), [*product(["horseshoe", "regularized"], PROPOSERS), ("talk", "rescale")]
)
def test_a_metropolis_move_is_invariant(prior, move):
    assert replicates(prior).worst_z(run_proposer, PROPOSERS.index(move), 1.0) < MAX_Z


@pytest.mark.parametrize("move", PROPOSERS)
def test_the_check_fails_without_the_hastings_term(move):
    assert replicates("horseshoe").worst_z(run_proposer, PROPOSERS.index(move), 0.0) > MAX_Z


@both_horseshoes
def test_refresh_is_invariant(prior):
    assert replicates(prior).worst_z(run_refresh, 1.0) < MAX_Z


@both_horseshoes
def test_the_hunt_is_invariant(prior):
    assert replicates(prior).worst_z(jax.jit(run_hunt), hunts=np.array(12)) < MAX_Z


def test_the_hunt_fails_if_its_choices_are_not_the_ones_accounted_for(monkeypatch):
    monkeypatch.setattr(moves, "choose", lambda _, total: jnp.diff(total, prepend=0).argmax())
    run = jax.jit(lambda *given: run_hunt(*given))  # traced afresh
    assert replicates("horseshoe").worst_z(run, hunts=np.array(12)) > MAX_Z


@both_horseshoes
def test_nuts_on_the_head_is_invariant(prior):
    found = replicates(prior)
    only_nuts = {"refreshes": 0 * found.hints.refreshes, "jumps": 0 * found.hints.jumps}
    assert worst_z_of_sweeps(found, **jax.tree.map(np.asarray, only_nuts)) < MAX_Z


@pytest.mark.parametrize(
    ("prior", "space"),
    [("horseshoe", "kernel"), ("regularized", "kernel"), ("horseshoe", "weight")],
)
def test_the_whole_sweep_is_invariant(prior, space):
    found = replicates(prior, space)
    every_move = {"refreshes": np.array(1), "jumps": np.full_like(found.hints.jumps, 2)}
    assert worst_z_of_sweeps(found, hunts=np.array(3), **every_move) < MAX_Z


def worst_z_of_screened_sweeps(found):
    """Through the chain's own step, with a screen so small that it is often wrong."""
    every_move = {"refreshes": np.array(1), "jumps": np.full_like(found.hints.jumps, 1)}
    plan = found.sampler.plan._replace(slots=SLOTS, max_depth=2)
    state = found.state._replace(hints=found.hints._replace(**every_move), step_size=0.35)
    problem, ends = found.model.problem, []
    with jax.enable_x64():
        state = state._replace(hints=jax.device_put(state.hints))
        for at, (scales, local) in enumerate(zip(rows_of(found.scales), found.local, strict=True)):
            likelihood = take(found.likelihoods, at)
            observed = problem.observed._replace(response=found.responses[at])
            scorer = found.sampler.scorer._replace(problem=problem._replace(observed=observed))
            screen = Screen.build(likelihood, scorer, size=3)
            sampler = replace(found.sampler, likelihood=likelihood, screens=(screen,), plan=plan)
            head = np.sort(np.argsort(-local)[:SLOTS])
            point = Point(scales, local, head, cache_tail(likelihood, local, head))
            start = state._replace(key=np.array([at, 1], np.uint32), point=point)
            ends.append(jax.device_get(sampler.step(start)[0].point[:2]))
    return found.worst_z_after(*jax.tree.map(lambda *leaves: np.stack(leaves), *ends))


@pytest.mark.parametrize("space", ["kernel", "weight"])
def test_the_screened_sweep_is_invariant(space):
    assert worst_z_of_screened_sweeps(replicates("horseshoe", space, SCREENED_REPLICATES)) < MAX_Z


def test_the_screened_sweep_fails_without_the_exact_correction(monkeypatch):
    monkeypatch.setattr(chain.MarginalSampler, "early_sweeps", 1)  # so the screen decides alone
    assert (
        worst_z_of_screened_sweeps(replicates("horseshoe", "kernel", SCREENED_REPLICATES)) > MAX_Z
    )
