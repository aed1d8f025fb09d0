"""Every move leaves the posterior invariant (Geweke's joint-distribution test).

Scales drawn from the prior, with a response drawn given them, are an exact draw from the posterior
of that response. So no statistic of the scales and the response may change its mean under a move.
Replicates are independent, and all use the tuning of one unrelated pilot data set.
`test_long_runs` is the keener test of each compiled move's acceptance ratio.
"""

from copy import copy
from dataclasses import replace
from functools import cache, cached_property
from unittest.mock import patch

import jax
import numpy as np
import pytest

import kit
from kit._engines.base import Chain, Sampler, Sweep, Warmup
from kit._engines.horseshoe import head, surrogate_tuning
from kit._engines.horseshoe.compiled import config as compiled
from kit._engines.horseshoe.head import HeadSpace
from kit._engines.horseshoe.surrogate_run import SurrogateRun
from kit._engines.horseshoe.target import program
from kit._model.scales import Globals
from kit._solvers.weight_space import WeightSpace
from kit._util.jax_settings import own_settings
from tests.oracles import (
    MAX_Z,
    Explicit,
    Layout,
    OraclePrior,
    mean_z,
    sampler_for,
    values_of,
)

pytestmark = pytest.mark.long_run

HEAD, SLOTS = 4, 6
WATCHED = 6  # the features that the data say most about, and the tuning favours
SHARED = [1, 2, 3]
REPLICATES = 1500
PRIORS = {
    "horseshoe": kit.Horseshoe(expected=12),
    # A narrow slab, so that the scales feel their bound.
    "regularized": kit.RegularizedHorseshoe(expected=12, slab_scale=0.5),
    "talk": kit.Horseshoe(expected=12, sigma="inverse_gamma", coupling=1),
}

MOVES = {
    name: [getattr(compiled, name.upper())]
    for name in ("refresh", "informed", "rescale", "swap", "globals")
} | {
    "pair_flip": [compiled.PAIR_FLIP] * 40,
    "gibbs": [compiled.GIBBS, compiled.REFRESH],
    "block": [compiled.BLOCK, compiled.RESCALE],
}


class Replicates:
    """Draws of the scales and the response, with a sampler to move them."""

    def __init__(self, prior, space, has_shared_scales):
        rng = np.random.default_rng(0)
        n, d = (5, 70) if space == "kernel" else (40, 24)
        base, at = Explicit.random(rng, "mains", n, d, weighted=True), np.arange(d)
        features = base.rows.features[:] * np.where(at < WATCHED, 4.0, 0.5)[:, None] / np.sqrt(n)
        paired = at < (WATCHED if space == "kernel" else 4)
        block = np.where(np.isin(at, SHARED) & has_shared_scales, SHARED[0], at)
        layout = Layout(paired, paired, np.full(d, True), at < 2, block, scale=block)
        self.model = model = Explicit(layout, base.rows, base.observed).with_features(features)
        self.oracle = OraclePrior(prior, n, d)

        # Otherwise the watched features would have no cut.
        with patch.object(surrogate_tuning, "DWARFING", np.inf):
            self.engine = sampler_for(model.problem, prior).engine
        assert isinstance(self.engine.target.likelihood, WeightSpace) == (space == "weight")
        state = Sampler(self.engine, 0).start(rng).state
        self.threshold = 2 / np.sqrt(self.engine.scorer.information)
        self.state = replace(
            state,
            head=short_nuts(state.head),
            tuning=lopsided(state.tuning, block, base.observed.precision.sum()),
        )

        scales, local = self.oracle.sample(rng, REPLICATES)
        self.from_prior = scales, local[:, block]
        self._simulate(rng, self.model.prior_sd(*self.from_prior))

    def _simulate(self, rng, sds, is_centred=False):
        (scales, local), precision = self.from_prior, self.model.observed.precision
        noise = rng.normal(0, scales.sigma[:, None] / np.sqrt(precision))
        responses = rng.normal(0, sds) @ self.model.matrix.T + noise
        responses -= is_centred * responses.mean(1, keepdims=True)
        # Choosing by the response alone keeps the draws exact. The rest are beyond float64.
        tame = np.abs(responses).max(1) < 1e3
        self.scales, self.local, self.responses = take((scales, local, responses), tame)
        self.before = self.statistics(self.scales, self.local)

    def of_surrogate(self, cut, least_size):
        """With responses from only the terms that such a surrogate lists. They are centred, since
        its intercept is flat."""
        model, (scales, local), found = self.model, self.from_prior, copy(self)
        precision, sds = model.observed.precision, self.model.prior_sd(scales, local)
        squares = np.average(model.rows.features[:] ** 2, 1, precision)
        own = squares * (self.oracle.raw(scales, local) > cut)
        both = np.column_stack([np.zeros(len(own)), own, own[:, model.one] * own[:, model.other]])
        sizes = (sds / scales.sigma[:, None]) ** 2 * both * precision.sum()
        found._simulate(np.random.default_rng(1), sds * (sizes > least_size), is_centred=True)
        found.tuning = changed(self.state.tuning, cut=cut, least_size=least_size)
        return found

    @np.errstate(invalid="ignore")  # a scale beyond the slab has no λ
    def worst_z_unchecked(self, runs=1, **changes):
        """With no exact step, for which these must be `of_surrogate`."""
        rng, tuning, ends = np.random.default_rng(2), changed(self.tuning, **changes), []
        flat = replace(self.engine.surrogate, noise=1e-4)  # so that the intercept's prior is flat
        for scales, local, y in zip(each_of(self.scales), self.local, self.responses, strict=True):
            data, end = self._data(y), (scales_in(self.state.scales, scales), local)
            for _ in range(runs):
                run = SurrogateRun(
                    flat.with_data(data["observed"], data.get("statistics")), tuning, *end
                )
                run.coefficients = run.marginal().draw(rng, run.sigma)
                run.move(rng, 10)
                if run.log_odds_of_others() > -rng.exponential():
                    end = run.scales, run.local(rng)
            ends.append(end)
        return self.worst_z_after(ends)

    def _data(self, response):
        problem, likelihood = self.engine.problem, self.engine.target.likelihood
        observed = problem.observed._replace(response=response)
        if not isinstance(likelihood, WeightSpace):
            return {"observed": observed}
        own = WeightSpace.build(replace(problem, observed=observed), likelihood.statistics.terms)
        return {"observed": observed, "statistics": own.statistics}

    def _fit(self, scales, local):
        """How the scales match each replicate's response: the two halves of the log likelihood."""
        roots = self.model.prior_sd(scales, local)[:, None] * self.model.matrix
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

    @cached_property
    def starts(self):
        """Each replicate's data and point, with only the global scales that the model has."""
        each = zip(each_of(self.scales), self.local, self.responses, strict=True)
        return [
            self._data(y)
            | {"point": self.engine.point_at(scales_in(self.state.scales, scales), local, HEAD)}
            for scales, local, y in each
        ]

    def worst_z(self, step, **tuning):
        """Over all statistics, after `step(engine, key, state)` has moved each replicate."""
        state, ends = replace(self.state, tuning=changed(self.state.tuning, **tuning)), []
        with own_settings():
            for at, start in enumerate(self.starts):
                point = step(self.engine, np.array([at, 0]), replace(state, **start)).point
                ends.append((point.scales, point.local))
        return self.worst_z_after(ends)

    def worst_z_after(self, ends):
        scales, local = stacked(ends)
        assert (local != self.local).any(1).mean() > 0.1, "too few moves were accepted to tell"
        assert (local == local[:, self.model.layout.scale]).all()
        scales = self.scales.updated(**scales.values)
        return np.abs(mean_z(self.statistics(scales, local) - self.before)).max()


def short_nuts(move):
    centred = 1.0 * np.isin(np.arange(len(move.centred)), [0, 3])
    return replace(move, size=HEAD, slots=SLOTS, centred=centred, step_size=np.float64(0.35))


def changed(tuning, **changes):
    """In its own fields, or in those that the compiled moves read."""
    own = {name: changes.pop(name) for name in list(changes) if name not in tuning.moves._fields}
    return replace(tuning, moves=tuning.moves._replace(**changes), **own)


def coarse(tuning, **changes):
    """So few members and terms that the surrogate is often wrong."""
    return changed(tuning, **{"cut": 1.5, "least_size": 1.0, "caution": 1.0} | changes)


def lopsided(tuning, block, information):
    """Any tuning is valid. This makes each correction matter, and aims at the watched features."""
    promising, chance = np.unique(block[:WATCHED]), np.zeros(len(block), np.float32)
    chance[promising] = np.linspace(0.2, 0.9, len(promising))
    return coarse(
        tuning,
        least_size=0.3,
        room=len(block) + 6,
        on=(2 * information) ** -0.5,
        promising=promising,
        chance=chance,
        neighbourhoods=np.array([(0, 1, 5, -1), (4, 0, 9, 10), (1, 4, -1, -1)]),
        signs=np.array([(1.0, 1, -1, 0), (1, -1, 1, 1), (1, 1, 0, 0)]),
        pairs=np.array([(0, 1), (0, 1), (0, 5), (1, 4)]),
        steps=np.full(len(tuning.moves.steps), 0.7),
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
def replicates(prior, space="kernel", has_shared_scales=False):
    return Replicates(PRIORS[prior], space, has_shared_scales)


def compiled_moves(engine, key, state):
    """With the exact step."""
    return engine.compiled_moves(Sweep(key, Warmup(0, 0)), state, rounds=10)[0]


def nuts(engine, key, state):
    for number in range(2):
        state = engine.nuts(Sweep(key, Warmup(number, 0)), state)[0]
    return state


def sweeps(engine, key, state):
    sampler = Sampler(engine, 0)
    return sampler.step(sampler.step(Chain(key=key, sweeps=1, state=state))[0])[0].state


both_horseshoes = pytest.mark.parametrize("prior", ["horseshoe", "regularized"])


@both_horseshoes
@pytest.mark.parametrize("name", MOVES)
def test_a_compiled_move_is_invariant(prior, name):
    found = replicates(prior).of_surrogate(cut=1.5, least_size=0.3)
    assert found.worst_z_unchecked(round=np.array(MOVES[name])) < MAX_Z


@pytest.mark.parametrize("prior", ["horseshoe", "regularized"])
def test_a_surrogate_that_has_every_term_needs_no_exact_step(prior):
    """As `method="active"` relies on."""
    assert replicates(prior, "weight").of_surrogate(0.0, 0.0).worst_z_unchecked() < MAX_Z


def test_the_moves_are_not_invariant_for_another_surrogate():
    found = replicates("horseshoe").of_surrogate(cut=1.5, least_size=0.3)
    assert found.worst_z_unchecked(least_size=30.0) > MAX_Z


@pytest.mark.parametrize("prior", PRIORS)
def test_the_compiled_prior_of_the_global_scales_is_the_models(prior):
    found, gaps = replicates(prior), []
    for scales, local in zip(each_of(found.scales)[:20], found.local, strict=False):
        run = SurrogateRun(found.engine.surrogate, found.state.tuning, scales, local)
        expected = found.oracle.log_density(scales, np.ones(1), squares=True)
        gaps.append(run.log_prior() - np.log(scales.sigma) - expected)  # less the intercept's
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-8)


def test_the_moves_are_invariant_with_members_that_have_a_cut_and_members_that_have_none():
    found = replicates("horseshoe")
    is_always_in = np.isin(np.arange(found.model.d), [0, 9])
    columns = found.engine.surrogate.source.columns.copy()
    columns["is_always_in"] = is_always_in

    source = found.engine.surrogate.source._replace(columns=columns)
    surrogate = replace(found.engine.surrogate, source=source)
    engine = replace(found.engine, surrogate=surrogate)
    assert found.worst_z(lambda _, key, state: compiled_moves(engine, key, state)) < MAX_Z


def test_the_moves_are_invariant_where_the_members_run_out_of_room():
    assert replicates("horseshoe").worst_z(compiled_moves, room=28) < MAX_Z


@pytest.mark.parametrize(("space", "least_size"), [("kernel", 300.0), ("weight", 1.0)])
def test_a_coarse_surrogate_is_invariant_only_with_the_exact_step(space, least_size, monkeypatch):
    """The kernel's five rows say so little that large terms must be left out for it to matter."""
    found = replicates("horseshoe", space)
    assert found.worst_z(compiled_moves, least_size=least_size) < MAX_Z
    monkeypatch.setattr(Warmup, "is_led", True)
    assert found.worst_z(compiled_moves, least_size=least_size) > MAX_Z


def test_a_slab_is_invariant_only_with_the_odds_of_the_features_that_stay_out(monkeypatch):
    found = replicates("regularized").of_surrogate(cut=12.0, least_size=0.3)
    tuning = {"runs": 4, "round": np.array(MOVES["globals"] * 3 + MOVES["refresh"])}
    assert found.worst_z_unchecked(**tuning) < MAX_Z
    odds = SurrogateRun.log_odds_of_others  # they are slight, so a break must be gross to be seen
    monkeypatch.setattr(SurrogateRun, "log_odds_of_others", lambda run: -3 * odds(run))
    assert found.worst_z_unchecked(**tuning) > MAX_Z


def test_the_exact_step_counts_those_odds_once(monkeypatch):
    found, seen = replicates("regularized"), []
    for odds in (0.0, 1.0):
        monkeypatch.setattr(SurrogateRun, "log_odds_of_others", lambda run, odds=odds: odds)
        with own_settings():
            sweep, state = (
                Sweep(np.arange(2), Warmup(0, 0)),
                replace(found.state, **found.starts[0]),
            )
            seen.append(found.engine.compiled_moves(sweep, state, rounds=1)[1].log_odds)
    assert seen[1] - seen[0] == pytest.approx(1)


@pytest.mark.parametrize("prior", ["horseshoe", "regularized", "talk"])
def test_nuts_on_the_head_is_invariant(prior):
    assert replicates(prior).worst_z(nuts) < MAX_Z


def test_nuts_on_the_head_fails_without_its_jacobian(monkeypatch):
    def decode(space, target, position, whole=HeadSpace.decode):
        scales, head_local, log_prior = whole(space, target, position)
        return scales, head_local, log_prior - 0.5 * position[-SLOTS:][:HEAD].sum()

    # Compiled afresh, so that the patch counts and does not outlive this test.
    monkeypatch.setattr(head, "_integrate", program(head._integrate.__wrapped__))
    monkeypatch.setattr(HeadSpace, "decode", decode)
    assert replicates("horseshoe").worst_z(nuts) > MAX_Z


@pytest.mark.parametrize(
    ("prior", "space", "has_shared_scales"),
    [
        ("talk", "kernel", False),
        ("regularized", "kernel", False),
        ("horseshoe", "weight", False),
        ("regularized", "kernel", True),
    ],
)
def test_the_whole_sweep_is_invariant(prior, space, has_shared_scales):
    assert replicates(prior, space, has_shared_scales).worst_z(sweeps) < MAX_Z
