"""The spike-and-slab sampler against a full enumeration, and the joint-distribution test."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_expit, softmax

from kit._diagnostics.mixing import Mixing
from kit._mcmc import working_data
from kit._mcmc.inclusion import config
from kit._mcmc.inclusion.coefficients import Coefficients
from kit._mcmc.inclusion.family_chain import AugmentedInclusionSampler, CorrectedInclusionSampler
from kit._mcmc.inclusion.heredity import heredity_pool
from kit._mcmc.inclusion.hubs import Hubs
from kit._mcmc.inclusion.odds import PriorOdds
from kit._mcmc.inclusion.pool import PoolChances, Pools
from kit._mcmc.inclusion.slots import Slots
from kit._model.parameters import Globals
from kit._model.problem import GaussianData
from tests.oracles import MAX_Z, WIDE_SD, distribution, mean_z
from tests.spike import RARITY, SLABS, columns_of, example, spike_sampler

N = 30
every_design = pytest.mark.parametrize("name", ["plain", "triples", "summed", "between", "curves"])
SCALES = Globals.of(sigma=0.8, **dict(zip(SLABS, (0.7, 0.6, 0.8), strict=True)))


@cache
def case(name):
    rng = np.random.default_rng(0)
    X, options, space = example(name, rng, N)
    y = 0.5 * X["a"] + 0.3 * X["a"] * X.iloc[:, -1].astype(float) + rng.normal(size=N)
    return spike_sampler(X, y, **options), space


def with_small_pool(sampler, state, space):
    """Most units are cold, and every move has something to do."""
    prior, every = sampler.inclusion, space.as_units([True] * len(space.units))
    keys = np.sort(prior.keys(every))
    chances = PoolChances(listed=keys[:2], chance=np.array([0.9, 0.3]), cold=0.7)
    are_alike = prior.variable[1] == 1
    tuning = replace(
        state.tuning,
        chances=chances,
        size=config.PAIRS_FOR_HUBS + 2.0,
        hereditary=config.PAIRS_FOR_HUBS,
        firm=keys[:1],
        replacements=int(are_alike),
        neighbourhoods=np.array([[0, 1, -1], [0, 1, 3 if len(prior.variable) == 4 else -1]]),
        couples=np.array([[0, 1]]),
    )
    if len(prior.variable) == 4:
        tuning.neighbourhoods[0] = [1, 2, 3]
    return replace(state, tuning=tuning)


@every_design
def test_the_prior_is_the_one_that_lists_every_finding(name):
    (sampler, space), rng = case(name), np.random.default_rng(0)
    sets = [rng.random(len(space.units)) < share for share in np.linspace(0, 1, 40)]
    own = np.array([sampler.inclusion.log_density(space.as_units(each)) for each in sets])
    expected = np.array(list(map(space.log_prior, sets)))
    assert_allclose(own - own[0], expected - expected[0], atol=1e-9)


@every_design
def test_the_odds_of_a_pool_follow_the_prior_as_units_come_and_go(name):
    (sampler, space), rng = case(name), np.random.default_rng(0)
    prior, count, rates = sampler.inclusion, len(space.units), rng.uniform(0.1, 0.6, len(RARITY))
    every = space.as_units([True] * count)
    odds, is_in = PriorOdds(prior, every), np.full(count, False)
    odds.set_rates(rates)
    rate_of = dict(zip(RARITY, rates, strict=True))

    def given_rates(is_in):
        found = {unit.finding for unit, own in zip(space.units, is_in, strict=True) if own}
        each = ((rate_of[space.class_of(f, found)], f in found) for f in space.findings)
        own = np.log(np.expm1([unit.share for unit in space.units])) @ is_in
        return sum(np.log(p / (np.e - 1) if inside else 1 - p) for p, inside in each) + own

    for unit in rng.integers(count, size=60):
        is_in[unit] ^= True
        odds.change(unit, 1 if is_in[unit] else -1)
        expected = [
            given_rates(is_in | own) - given_rates(is_in & ~own)
            for own in np.eye(count, dtype=bool)
        ]
        assert_allclose(odds.log_odds(), expected, atol=1e-9)


@every_design
def test_a_unit_is_in_the_pool_as_often_as_its_chance_says(name):
    (sampler, space), rng = case(name), np.random.default_rng(0)
    state = with_small_pool(sampler, sampler.start(rng), space)
    pools, none = Pools(sampler.inclusion, state.tuning.chances), state.units.take(slice(0))
    seen = np.array([space.of_terms(pools.draw(rng, none).units) for _ in range(2_000)])
    chance = pools.chance(space.as_units([True] * len(space.units)))
    assert np.abs(mean_z(seen - chance)).max() < MAX_Z
    assert np.median(chance) < 0.5


@cache
def enumerated(name):
    """Every set of units, and its posterior probability."""
    sampler, space = case(name)
    rows, y = sampler.problem.rows, sampler.problem.observed.response
    parts = []
    for unit in space.units:
        columns = columns_of(rows.features[:], unit.terms)
        parts.append(
            (SCALES.sigma * SCALES[SLABS[len(unit.terms[0]) - 1]]) ** 2 * columns.T @ columns
        )
    sets = np.array(list(product([0.0, 1.0], repeat=len(space.units))))
    K = np.tensordot(sets, parts, 1) + SCALES.sigma**2 * np.eye(N)
    K += WIDE_SD**2 * rows.unpenalised.T @ rows.unpenalised
    likelihood = -(np.linalg.solve(K, y) @ y + np.linalg.slogdet(K)[1]) / 2
    return sets, softmax(likelihood + list(map(space.log_prior, sets.tolist())))


@every_design
def test_a_unit_is_in_a_pool_of_heredity_as_often_as_its_chance_says(name, monkeypatch):
    monkeypatch.setattr(config, "FAVOURED_PER_CHILD", 0.25)
    (sampler, space), rng = case(name), np.random.default_rng(0)
    is_in = np.arange(len(space.units)) % 3 == 0
    for order in range(1, sampler.inclusion.order + 1):
        weights = np.zeros((400, len(is_in)))
        for row in weights:
            pool, _ = heredity_pool(rng, sampler.inclusion, space.as_units(is_in), order, 2.0)
            row[space.as_units(is_in | True).locate(pool.units)] = np.exp(pool.boost)
        is_drawn = weights.any(0) & ~is_in
        assert np.abs(mean_z(weights[:, is_drawn] - 1)).max(initial=0) < MAX_Z
        assert all(len(space.units[at].finding) == order for at in np.flatnonzero(weights.any(0)))


def worst_inclusion_z(name, small_pool, sweeps=2_500):
    sampler, space = case(name)
    sampler = replace(sampler, prior=replace(sampler.prior, sampled=(), fixed=SCALES.values))
    sampler = replace(sampler, warmup=0 if small_pool else 2 * config.WINDOW)
    state = sampler.start(np.random.default_rng(0))
    state = with_small_pool(sampler, state, space) if small_pool else state
    trace = sampler.advance(state, sweeps)[1]
    seen = np.array([space.of_terms(draw.included) for draw in trace.draws()]).T
    sets, probabilities = enumerated(name)
    ess, exact = Mixing.of(seen[:, None] * 1.0).ess, probabilities @ sets
    assert np.median(ess) > 150 and ((exact > 0.05) & (exact < 0.95)).sum() >= 3
    return np.max(np.abs(seen.mean(1) - exact) / np.sqrt(exact * (1 - exact) / ess))


@every_design
def test_inclusion_probabilities_equal_an_enumeration_with_most_units_cold(name):
    assert worst_inclusion_z(name, small_pool=True) < MAX_Z


def test_they_do_with_the_tuning_of_warm_up():
    assert worst_inclusion_z("triples", small_pool=False, sweeps=1_500) < MAX_Z


def test_they_do_not_without_the_weight_of_a_cold_unit(monkeypatch):
    monkeypatch.setattr(Pools, "chance", lambda _, units: np.ones(units.size))
    assert worst_inclusion_z("plain", small_pool=True, sweeps=1_500) > MAX_Z


def after_hubs(rng, marginal, units, pool):
    hubs = Hubs(rng, marginal, units, pool)
    for _ in range(6):
        hubs.redraw(rng, np.where(hubs.columns == 0, 0.5, 1.0))
    return hubs.now.units


def after_flips(rng, marginal, units, pool):
    if (marginal.prior.widths(pool.units) > 1).all():
        return units
    slots = Slots(rng, marginal, units, pool)
    slots.flip_each(rng, 2)
    return slots.included


def worst_z_of_one_move(name, move, replicates=1_500):
    """From exact draws, since in a whole sweep the other moves would hide much of its error."""
    (sampler, space), rng = case(name), np.random.default_rng(0)
    sets, probabilities = enumerated(name)
    chances = with_small_pool(sampler, sampler.start(rng), space).tuning.chances
    pools = Pools(sampler.inclusion, replace(chances, cold=3.0))
    marginal, changes = sampler.marginal(SCALES, None), []
    orders = np.array([len(unit.finding) for unit in space.units])[:, None] == [1, 2, 3]
    for is_in in sets[rng.choice(len(sets), replicates, p=probabilities)]:
        units = space.as_units(is_in)
        change = space.of_terms(move(rng, marginal, units, pools.draw(rng, units))) - is_in
        changes.append([*change, *change @ orders])
    assert np.any(changes, axis=1).mean() > 0.1, "too few moves to tell"
    return np.abs(mean_z(np.array(changes))).max()


@pytest.mark.parametrize("move", [after_hubs, after_flips])
@pytest.mark.parametrize("name", ["plain", "triples", "summed"])
def test_one_move_alone_keeps_the_enumerated_posterior(name, move):
    assert worst_z_of_one_move(name, move) < MAX_Z


def test_the_move_of_hubs_does_not_without_the_odds_of_its_proposal(monkeypatch):
    monkeypatch.setattr("kit._mcmc.inclusion.hubs._Odds.of", lambda *_: 0.0)
    assert worst_z_of_one_move("plain", after_hubs) > MAX_Z


def test_the_coefficients_of_separated_classes_have_the_moments_of_a_quadrature(monkeypatch):
    monkeypatch.setattr(config, "LEAPFROG_SIZES", (0.5, 1.5))  # so that the correction matters
    rng = np.random.default_rng(0)
    X, rest, variances = rng.normal(size=(N, 2)), rng.normal(size=N), np.array([9.0, 1.0])
    y = 1.0 * (X[:, 0] > 0)
    outcome = spike_sampler(X, y, family="binomial").outcome
    given = {"columns": X.T, "variances": variances, "rest": rest}
    target = Coefficients(outcome=outcome, distribution=outcome.distribution(), **given)
    draws = [np.zeros(2)]
    for _ in range(1_000):
        draws.append(target.moved(rng, draws[-1]))
    grid = np.array(list(product(np.linspace(-2, 20, 150), np.linspace(-5, 5, 80))))
    fit = log_expit((2 * y - 1) * (outcome.shift + rest + grid @ X.T)).sum(1)
    exact = softmax(fit - grid**2 @ (0.5 / variances)) @ np.hstack([grid, grid**2])
    seen = np.hstack([draws, np.square(draws)])[20:].T
    ess = Mixing.of(seen[:, None]).ess
    assert ess.min() > 100
    assert (np.abs(seen.mean(1) - exact) < MAX_Z * seen.std(1) / np.sqrt(ess)).all()


class Joint:
    """Draws from the prior, with y drawn given them, are draws from the posterior of that y. So no
    statistic of them may change its mean in a few sweeps."""

    def __init__(self, name, family, trials=1, background=False, random=False):
        self.family, self.trials, self.rng = family, trials, np.random.default_rng(0)
        X, options, self.space = example(name, self.rng, N)
        self.levels = np.eye(5)[np.arange(N) % 5] if random else np.zeros((N, 0))
        if random:
            X, options = X.assign(g=np.arange(N) % 5), options | {"random": "g"}
        y, arguments = self.first_y()
        self.sampler = sampler = spike_sampler(X, y, background, **options, **arguments)
        self.start = with_small_pool(sampler, sampler.start(self.rng), self.space)
        self.features, self.has_sigma = (
            sampler.problem.rows.features[:],
            "sigma" in sampler.prior.sampled,
        )
        self.shift = 0 if family == "gaussian" else sampler.outcome.shift

    def first_y(self):
        law = distribution(self.family, np.full(N, 0.5), self.trials, 4.0).frozen
        trials = {"trials": self.trials} if self.trials > 1 else {}
        return law.rvs(random_state=self.rng), {"family": self.family} | trials

    def parameters(self, count):
        return self.rng.gamma(*((2, 10) if self.family == "student_t" else (0.5, 2)), count)

    def is_tame(self, y):
        at_bounds = (y == 0) | ((y == self.trials) & (self.family == "binomial"))
        return at_bounds.mean() < 0.6 and np.abs(y).max() < 50

    def outcome_with(self, y):
        return replace(self.sampler.outcome, values=y)

    def rough_data(self, y):
        """Any function of y will do, and a rough one makes the correction matter."""
        failures = self.trials - y + 0.5 if self.family == "binomial" else 1
        extra = {"binomial": 1 / failures, "poisson": 0, "negative_binomial": 0.5}[self.family]
        response = np.log((y + 0.5) / failures) - self.shift
        return GaussianData(response, 1 / (1 / (y + 0.5) + extra))

    def misfit(self, y, scales, parameter, latent):
        fitted = self.eta(latent) if self.has_sigma else np.exp(self.eta(latent))
        return np.log(np.mean((y - fitted) ** 2)) - 2 * np.log(scales.sigma)

    def from_prior(self):
        rng, prior = self.rng, self.sampler.prior
        floor, values = (
            3 / prior.information**0.5,
            {"sigma": abs(rng.normal()) if self.has_sigma else 1.0},
        )
        for name in SLABS:
            values[name] = floor / rng.random()
            while not self.has_sigma and rng.random() > np.exp(-((values[name] / 2) ** 2) / 2):
                values[name] = floor / rng.random()
        values["tau1"] = (0.1 / len(self.features)) ** 0.5 * abs(rng.standard_cauchy())
        values |= {"rho": abs(rng.standard_cauchy()), "random_0": abs(rng.standard_t(3))}
        scales = Globals(values={name: values[name] for name in self.start.scales.values})
        is_in, sigma = self.space.sample(rng), values["sigma"]
        terms = self.space.terms(is_in)
        sds = [sigma * values[SLABS[len(term) - 1]] for term in terms]
        if "tau1" in scales.values:
            every = self.space.terms([True] * len(is_in))
            sizes = values["tau1"], values["rho"] * values["tau1"] ** 2
            terms, sds = terms + every, sds + [sigma * sizes[len(term) - 1] for term in every]
        latent = rng.normal(0, sds) @ columns_of(self.features, terms)
        latent += rng.normal(0, WIDE_SD, len(wide := self.sampler.problem.rows.unpenalised)) @ wide
        latent += self.levels @ rng.normal(0, values["random_0"], self.levels.shape[1])
        return is_in, scales, self.parameters(1)[0], latent

    def tame(self):
        """Choosing by y alone keeps the draws exact."""
        while True:
            draw = self.from_prior()
            y = self.sample_y(*draw[1:]).astype(float)
            if self.is_tame(y):
                return draw, y

    def eta(self, latent):
        return latent if self.has_sigma else (self.shift + latent).clip(-30, 20)

    def sample_y(self, scales, parameter, latent):
        eta, rng = self.eta(latent), self.rng
        if self.has_sigma:
            noise = (
                rng.standard_t(parameter, N) if self.family == "student_t" else rng.normal(size=N)
            )
            return eta + scales.sigma * noise
        if self.family == "binomial":
            return rng.binomial(self.trials, 1 / (1 + np.exp(-eta)))
        spread = rng.gamma(1 / parameter, parameter, N) if self.family != "poisson" else 1
        return rng.poisson(np.exp(eta) * spread)

    def statistics(self, y, is_in, scales, parameter, latent):
        logs = np.log([*(scales[name] for name in sorted(scales.values)), *np.ravel(parameter)])
        matches = np.abs(
            columns_of(self.features, [u.terms[0] for u in self.space.units]) @ (y - y.mean())
        )
        return [
            *is_in,
            is_in.sum(),
            is_in @ matches / matches.sum(),
            *logs,
            *logs**2,
            self.misfit(y, scales, parameter, latent),
            *np.tanh(latent[:3]),
        ]

    def moved(self, y, is_in, scales, parameter, latent):
        sampler, rng, units = self.sampler, self.rng, self.space.as_units(is_in)
        key = rng.integers(2**32, size=2, dtype=np.uint32)
        state = replace(
            self.start, key=key, sweeps=int(rng.integers(8)), units=units, scales=scales
        )
        if self.family == "gaussian":
            problem = replace(sampler.problem, observed=GaussianData(y, np.ones(N)))
            sampler = replace(sampler, scorer=sampler.scorer._replace(problem=problem))
        else:
            sampler = replace(sampler, outcome=self.outcome_with(y))
            state = self.with_working_data(sampler, state, y, parameter, latent)
        end, trace = sampler.advance(state, 2)
        if end.working is not None:
            parameter, latent = end.working.parameter, end.working.latent
        else:  # from the coefficients that the draw keeps
            *_, last = trace.draws()
            if last.coefficients.size:
                wide = np.vstack([sampler.problem.rows.unpenalised, self.levels.T])
                latent = last.coefficients @ wide + sampler.problem.rows.combine(
                    last.included, last.effects
                )
            else:
                normals = rng.normal(
                    size=(1, sampler.marginal(end.scales, None).normals_needed(end.units))
                )
                latent = sampler.marginal(end.scales, None).latents(end.units, normals)[0, :N]
        return self.space.of_terms(end.units), end.scales, parameter, latent

    def with_working_data(self, sampler, state, y, parameter, latent):
        working = replace(state.working, parameter=parameter, latent=latent)
        if isinstance(sampler, AugmentedInclusionSampler):
            observed = working_data.augmented(
                self.rng, sampler.outcome, working, state.scales.sigma
            )
            return replace(state, working=replace(working, observed=observed))
        assert isinstance(sampler, CorrectedInclusionSampler)
        working = replace(working, observed=self.rough_data(y))
        # Normal numbers, given that they lead to these latent values.
        marginal = sampler.marginal(state.scales, working)
        size = marginal.normals_needed(state.units)
        ends = marginal.latents(state.units, np.eye(size + 1, size))[:, :N]
        slopes, free = ends[:-1] - ends[-1], self.rng.normal(size=size)
        normals = free + (latent - ends[-1] - free @ slopes) @ np.linalg.pinv(slopes, rtol=1e-9)
        return replace(state, working=working, normals=normals)

    def worst_z(self, replicates=400):
        changes, count = [], len(self.space.units)
        for _ in range(replicates):
            draw, y = self.tame()
            after = self.statistics(y, *self.moved(y, *draw))
            changes.append(np.array(after, float) - self.statistics(y, *draw))
        assert np.array(changes)[:, :count].any(1).mean() > 0.2, "too few moves to tell"
        return np.abs(mean_z(np.array(changes))).max()


@pytest.mark.parametrize(
    ("name", "family", "options"),
    [
        ("summed", "gaussian", {"random": True}),
        ("plain", "gaussian", {"background": True}),
        ("triples", "student_t", {}),
        ("plain", "binomial", {"trials": 3, "background": True}),
        ("plain", "binomial", {"trials": 20}),
        ("plain", "poisson", {"random": True}),
        ("summed", "negative_binomial", {}),
    ],
)
def test_a_sweep_is_invariant(name, family, options):
    assert Joint(name, family, **options).worst_z() < MAX_Z


def test_the_check_fails_without_the_correction(monkeypatch):
    monkeypatch.setattr(working_data, "log_weights", lambda _, __, each: np.zeros(len(each)))
    assert Joint("plain", "poisson").worst_z(200) > MAX_Z
