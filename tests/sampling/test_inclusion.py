"""The spike-and-slab sampler against a full enumeration, and the joint-distribution test."""

import pickle
import tracemalloc
from dataclasses import replace
from functools import cache
from itertools import pairwise, product
from types import FunctionType

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_expit, softmax

import kit
from kit._checks.convergence import Mixing
from kit._engines.latent import Corrected
from kit._engines.spike import other_moves, term_moves
from kit._engines.spike.chain import WINDOW
from kit._engines.spike.compiled import births, proposals
from kit._engines.spike.compiled import run as compiled_run
from kit._engines.spike.compiled.layout import Menu
from kit._engines.spike.marginal import Point
from kit._model.compiled.layout import MISSING
from kit._model.features import Coding, Features, Uncoded
from kit._model.packed import PackedCodes
from kit._model.problem import GaussianData
from kit._model.scales import Globals
from kit._solvers import dense_whitening
from kit._util.native import inner
from tests.oracles import MAX_Z, WIDE_SD, distribution, mean_z
from tests.sampling.joint import family_state, gaussian_of, retuned, with_outcome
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


def with_every_move(sampler, chain, space):
    return retuned(chain, lambda tuning: lopsided(gaussian_of(sampler).inclusion, tuning, space))


def lopsided(prior, tuning, space):
    """A tuning under which every move and source has something to do."""
    every = space.as_units([True] * len(space.units))
    keys, variables = np.sort(prior.keys(every))[::2], np.unique(prior.variable)
    hub, d = variables[-1] if len(prior.variable) == 4 else 0, len(prior.variable)
    links = [(hub, other) for other in variables if other != hub] + [(0, variables[1])]
    sources = np.arange(1.0, 1 + births.SOURCES)
    sources[[births.COLD + 2, births.CHILD + 1, births.JOINED + 1]] *= prior.order == 3
    return tuning._replace(
        steps=60,
        moves=np.full(proposals.MOVES, 1 / proposals.MOVES),
        sources=sources / sources.sum(),
        listed=Menu.of(keys=keys, weights=1.0 + 3 * (np.arange(len(keys)) % 3)),
        partners=Menu.of(keys=variables[:2], weights=np.array([4.0, 1.0])),
        stand_ins=np.unique([[a * d + b, b * d + a] for a, b in links]),
        couples=np.array([[0, 1]]),
        reach=3,
        class_odds=np.linspace(-1.5, 0.5, len(RARITY)),
    )


@pytest.fixture(autouse=True)
def holding_coefficients(monkeypatch):
    """These models are so small that no move would otherwise hold any."""
    monkeypatch.setattr(term_moves, "ALL_FREE", 1.0)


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


def at_fixed_scales(name):
    sampler, space = case(name)
    prior = replace(sampler.engine.prior, sampled=(), fixed=SCALES.values)
    return replace(sampler, engine=replace(sampler.engine, prior=prior)), space


def worst_inclusion_z(name, is_tuned, sweeps=2_000):
    sampler, space = at_fixed_scales(name)
    sampler = replace(sampler, warmup=2 * WINDOW * is_tuned)
    state = sampler.start(np.random.default_rng(0))
    if not is_tuned:
        state = with_every_move(sampler, state, space)
        state = retuned(state, lambda tuning: tuning._replace(steps=600))
    trace = sampler.advance(state, sweeps)[1]
    seen = np.array([space.of_terms(draw.included) for draw in trace.draws()]).T
    sets, probabilities = enumerated(name)
    ess, exact = Mixing.of(seen[:, None] * 1.0).ess, probabilities @ sets
    assert np.median(ess) > 500 and ((exact > 0.05) & (exact < 0.95)).sum() >= 3
    return np.max(np.abs(seen.mean(1) - exact) / np.sqrt(exact * (1 - exact) / ess))


@every_design
@pytest.mark.parametrize("is_tuned", [False, True])
def test_inclusion_probabilities_equal_an_enumeration(name, is_tuned):
    assert worst_inclusion_z(name, is_tuned) < MAX_Z


def worst_z_of_one_move(name, move, source=None, replicates=2_500):
    """From exact draws, since in a whole sweep the other moves would hide much of its error."""
    (sampler, space), rng = at_fixed_scales(name), np.random.default_rng(0)
    sets, probabilities = enumerated(name)
    tuning = with_every_move(sampler, sampler.start(rng), space).state.tuning
    tuning = tuning._replace(moves=np.eye(proposals.MOVES)[getattr(proposals, move)])
    if source is not None:
        tuning = tuning._replace(sources=np.eye(births.SOURCES)[source])
    marginal, changes = sampler.engine.marginal(SCALES, None), []
    orders = np.array([len(unit.finding) for unit in space.units])[:, None] == [1, 2, 3]
    for is_in in sets[rng.choice(len(sets), replicates, p=probabilities)]:
        end, _ = sampler.engine.term_moves.moved(
            rng, Point(space.as_units(is_in), marginal), tuning, 99
        )
        change = space.of_terms(end.units) - is_in
        changes.append([*change, *change @ orders])
    assert np.any(changes, axis=1).sum() > 100, "too few moves to tell"
    return np.abs(mean_z(np.array(changes))).max()


MOVES = ["FLIP", "EXCHANGE", "BRANCH", "STAND_IN", "SLIDE", "SPLIT", "HUB"]


@pytest.mark.parametrize(
    ("name", "move"),
    [*product(["triples", "summed"], MOVES), ("triples", "COUPLE"), ("between", "HUB")],
)
def test_one_move_alone_keeps_the_enumerated_posterior(name, move):
    assert worst_z_of_one_move(name, move) < MAX_Z


@pytest.mark.parametrize(
    ("name", "source"),
    [
        *(("triples", each) for each in range(births.SOURCES) if each != births.AGAIN),
        *(("between", each) for each in (births.COLD + 1, births.CHILD, births.JOINED)),
        *((name, births.AGAIN) for name in ("curves", "summed")),
    ],
)
def test_one_source_of_units_alone_keeps_it(name, source):
    assert worst_z_of_one_move(name, "FLIP", source) < MAX_Z


@cache
def careless_run():
    """Compiled anew. It drops the weights of a binomial y, and the Hastings ratios of any other."""
    propose, propose_hub = compiled_run.propose, compiled_run.propose_hub

    @inner
    def dropped(chain, ratio):
        return ratio if ratio == proposals.REFUSED or len(chain.data.binomial) else 0.0

    replaced = {
        "propose": inner(lambda chain, rng, move: dropped(chain, propose(chain, rng, move))),
        "propose_hub": inner(lambda chain, rng: dropped(chain, propose_hub(chain, rng))),
        "log_weight": inner(lambda rows, residual: 0.0),
    }
    run = FunctionType(compiled_run.run.py_func.__code__, vars(compiled_run) | replaced)
    return numba.jit(**compiled_run.run.targetoptions)(run)


@pytest.mark.parametrize("move", ["FLIP", "EXCHANGE", "BRANCH", "STAND_IN", "SPLIT", "HUB"])
def test_a_move_does_not_without_its_hastings_ratio(move, monkeypatch):
    """The other two are their own way back, and have none."""
    monkeypatch.setattr(term_moves, "run", careless_run())
    assert worst_z_of_one_move("triples", move) > MAX_Z


def test_sigma_and_the_slabs_have_the_moments_of_a_quadrature():
    (sampler, space), rng = case("plain"), np.random.default_rng(0)
    tuning = with_every_move(sampler, sampler.start(rng), space).state.tuning
    shares = np.eye(proposals.MOVES)[[proposals.SCALE, proposals.RENEW]].mean(0)
    is_in = [len(unit.finding) == 1 for unit in space.units]
    point, seen = Point(space.as_units(is_in), sampler.engine.marginal(SCALES, None)), []
    for _ in range(2_000):
        point, _ = sampler.engine.term_moves.moved(rng, point, tuning._replace(moves=shares), 200)
        scales = point.marginal.scales
        seen.append(np.log([scales.sigma, *(scales[name] * N**0.5 / 3 for name in SLABS[:2])]))
    X, y = sampler.problem.rows.features[:], sampler.problem.observed.response
    # The log of a slab over its floor has an exponential prior.
    grid = np.array(list(product(np.linspace(-1.2, 0.8, 40), (np.arange(150) + 0.5) / 25)))
    variances, K = np.exp(2 * grid), np.multiply.outer(np.exp(2 * grid[:, 1]) * 9 / N, X.T @ X)
    K = variances[:, 0, None, None] * (np.eye(N) + K) + WIDE_SD**2
    likelihood = -(np.linalg.solve(K, y) @ y + np.linalg.slogdet(K)[1]) / 2
    exact = softmax(likelihood + grid[:, 0] - variances[:, 0] / 2 - grid[:, 1]) @ grid
    seen = np.transpose(seen)
    error = seen.std(1) / np.sqrt(Mixing.of(seen[:, None]).ess)
    assert (np.abs(seen.mean(1) - [*exact, 1]) < MAX_Z * error).all()


def worst_z_of_binomial_moves(replicates=1_500):
    """Units and coefficients from the prior, with y drawn given them, are exact draws."""
    joint, changes = Joint("triples", "binomial", trials=1), []
    engine, space, rng = gaussian_of(joint.sampler), joint.space, joint.rng
    scales = SCALES.updated(sigma=1.0)
    moves = term_moves.TermMoves(engine.inclusion, engine.prior, engine.problem.rows.features, [])
    tuning = joint.start.state.gaussian.tuning
    marginal, rest = engine.marginal(scales, None), rng.normal(size=N)

    def statistics(units, coefficients, outcome):
        latent = rest + coefficients @ marginal.columns(engine.inclusion.terms(units))
        fit = log_expit((2 * outcome.values - 1) * (outcome.shift + latent)).sum()
        return [*space.of_terms(units), units.size, fit, np.sum(coefficients[1:] ** 2)]

    while len(changes) < replicates:
        units = space.as_units(space.sample(rng))
        before = rng.normal(0, marginal.variances(units) ** 0.5)
        y = 1.0 * (rng.logistic(size=N) < joint.shift + rest + before @ marginal.columns(units))
        if 0.2 < y.mean() < 0.8:
            outcome, rough = joint.outcome_with(y), GaussianData(3 * y - 1, np.full(N, 0.15))
            end, after = moves.moved_as_binomial(
                rng, Point(units, marginal), tuning, outcome, rough, rest, before
            )
            changes.append(
                np.subtract(
                    statistics(end.units, after, outcome), statistics(units, before, outcome)
                )
            )
    assert np.array(changes)[:, : len(space.units)].any(1).mean() > 0.2, "too few moves to tell"
    return np.abs(mean_z(np.array(changes))).max()


def test_the_moves_under_the_binomial_likelihood_are_invariant():
    assert worst_z_of_binomial_moves() < MAX_Z


def test_they_are_not_without_the_weights(monkeypatch):
    monkeypatch.setattr(term_moves, "run", careless_run())
    assert worst_z_of_binomial_moves(500) > MAX_Z


def units_after_a_run(sampler, space, features=None):
    rng = np.random.default_rng(0)
    features = features or sampler.problem.rows.features
    moves = term_moves.TermMoves(sampler.engine.inclusion, sampler.engine.prior, features, [])
    tuning = with_every_move(sampler, sampler.start(rng), space).state.tuning
    none = Point(space.as_units([False] * len(space.units)), sampler.engine.marginal(SCALES, None))
    return [moves.moved(rng, none, tuning, 500)[0].units.factors.tolist() for _ in range(20)]


def test_running_out_of_seats_changes_no_draw(monkeypatch):
    roomy = units_after_a_run(*case("summed"))
    monkeypatch.setattr(term_moves, "SPARE_SEATS", 0)
    assert units_after_a_run(*case("summed")) == roomy


def test_coded_features_give_the_draws_of_their_values():
    rng = np.random.default_rng(0)
    coding = Coding(center=rng.random(4), spread=0.5 + rng.random(4), fill=rng.random(4))
    uncoded = Uncoded(place=np.array([-1, 1, -1, 0]), values=rng.normal(size=(2, 2 * N)))
    codes = rng.choice(np.int8([0, 1, 2, MISSING]), (4, 2 * N))
    filled = np.vstack([codes[:2], rng.choice(np.int8([0, 32, 64, 20, MISSING]), (2, 2 * N))])
    kinds = codes, *(PackedCodes.of([each], *each.shape) for each in (codes, filled))
    for stored, rows in product(kinds, (slice(N, None), slice(None, None, 2))):
        coded = Features.of(stored, coding, uncoded).of_rows(rows)
        expected = units_after_a_run(*case("triples"), Features.of(coded[:]))
        assert units_after_a_run(*case("triples"), coded) == expected


def with_remainder(kind, n=N):
    """A sampler, and its remainder's covariance if every scale is 1, by explicit columns."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    groups = {"g": np.arange(n) % 5, "h": rng.integers(n // 2, size=n)}
    groups = {"crossed": groups, "few": {"g": groups["g"]}, "dense": groups}[kind]
    y, options = rng.normal(size=n), {"random": list(groups)}
    sampler = spike_sampler(X.assign(**groups), y, kind == "dense", **options)
    loadings = [np.equal.outer(np.unique(each), each) for each in groups.values()]
    if kind == "dense":
        terms = [(a, b)[: 1 + (a != b)] for a in range(4) for b in range(a, 4)]
        loadings.append(columns_of(sampler.problem.rows.features[:], terms))
    return sampler, 1.0 * np.vstack(loadings)


@pytest.mark.parametrize("kind", ["crossed", "few", "dense"])
def test_the_compiled_metric_is_the_inverse_of_the_remainder(kind, monkeypatch):
    monkeypatch.setattr(dense_whitening, "ROWS_PER_LEADING", 1)  # so that no direction is held
    monkeypatch.setattr(dense_whitening, "LEAST_INFORMATION", 0.0)
    (sampler, loadings), precision = with_remainder(kind, 60), np.linspace(0.5, 2, 60)
    scales = sampler.start(np.random.default_rng(0)).state.scales.map(lambda _: 1.0)
    scales = scales.updated(sigma=0.5, **({"tau1": 2.0, "rho": 0.5} if kind == "dense" else {}))
    own = pickle.loads(pickle.dumps(sampler.engine.whitener))
    root, starts, places, weights = own.given(scales, precision).woodbury()
    values = list(np.diag(root))
    for start, end in pairwise(starts):
        earlier = places[start:end] if len(places) else range(len(root))
        values.append(weights[start:end] @ [values[at] for at in earlier])
    B = np.array(values[len(root) :])
    expected = np.linalg.inv(np.diag(0.25 / precision) + loadings.T @ loadings)
    assert_allclose(np.diag(root**2) - B.T @ B, expected, atol=1e-8)


@pytest.mark.parametrize("options", [{"background": True}, {"random": kit.Kinship()}])
def test_no_array_of_a_dense_remainder_is_numpys(options):
    n, rng = 1_600, np.random.default_rng(0)
    X = rng.normal(size=(n, 5))
    small = spike_sampler(X[:40], X[:40, 0] + rng.normal(size=40), method="kernel", **options)
    small.advance(small.start(rng), 1)  # what is imported or compiled once is no array
    sampler = spike_sampler(X, X[:, 0] + rng.normal(size=n), method="kernel", **options)
    tracemalloc.start()
    dense = dense_whitening.DenseWhitener.of(sampler.problem, "background" in options)
    sampler = replace(sampler, engine=replace(sampler.engine, whitener=dense))
    sampler.advance(sampler.start(rng), 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n**2 / 2


def test_the_coefficients_of_separated_classes_have_the_moments_of_a_quadrature(monkeypatch):
    monkeypatch.setattr(other_moves, "LEAPFROG_SIZES", (0.5, 1.5))  # so that the correction matters
    rng = np.random.default_rng(0)
    X, rest, variances = rng.normal(size=(N, 2)), rng.normal(size=N), np.array([9.0, 1.0])
    y = 1.0 * (X[:, 0] > 0)
    outcome = spike_sampler(X, y, family="binomial").engine.outcome
    given = outcome, outcome.distribution(), X.T, variances, rest
    draws = [np.zeros(2)]
    for _ in range(1_000):
        draws.append(other_moves.move_coefficients(rng, *given, draws[-1]))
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
        self.start = with_every_move(sampler, sampler.start(self.rng), self.space)
        self.engine, self.outcome = gaussian_of(sampler), getattr(sampler.engine, "outcome", None)
        self.features = sampler.problem.rows.features[:]
        self.has_sigma = "sigma" in self.engine.prior.sampled
        self.shift = self.outcome.shift if self.outcome else 0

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
        return replace(self.outcome, values=y)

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
        rng, prior = self.rng, self.engine.prior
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
        scales = Globals(values={name: values[name] for name in self.start.position.scales.values})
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
        sampler, rng, state, rows = (
            self.sampler,
            self.rng,
            self.start.state,
            self.engine.problem.rows,
        )
        own = replace(
            getattr(state, "gaussian", state), units=self.space.as_units(is_in), scales=scales
        )
        if self.outcome is None:
            state = replace(own, observed=GaussianData(y, np.ones(N)))
        else:
            sampler = with_outcome(sampler, self.outcome_with(y))
            state = family_state(
                rng, sampler.engine, state, own, parameter, latent, self.rough_data
            )
            if isinstance(sampler.engine, Corrected):
                state = replace(state, latent=self.normals_behind(state.gaussian, latent))
        key = rng.integers(2**32, size=2, dtype=np.uint32)
        end, trace = sampler.advance(replace(self.start, key=key, state=state), 2)
        *_, last = trace.draws()
        if self.outcome is not None:
            parameter, latent = end.state.parameter, end.state.f
        elif last.coefficients.size:
            wide = np.vstack([rows.unpenalised, self.levels.T])
            latent = last.coefficients @ wide + rows.combine(last.included, last.effects)
        else:
            latent = self.engine.draw_latent(rng, end.state)[:N]
        return self.space.of_terms(end.position.included), last.scales, parameter, latent

    def normals_behind(self, state, latent):
        """Normal numbers, given that they lead to these latent values."""
        units, marginal = self.engine.point(state)
        size = marginal.normals_needed(units)
        ends = marginal.latents(units, np.eye(size + 1, size))[:, :N]
        slopes, free = ends[:-1] - ends[-1], self.rng.normal(size=size)
        return free + (latent - ends[-1] - free @ slopes) @ np.linalg.pinv(slopes, rtol=1e-9)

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
        ("plain", "gaussian", {"background": True, "random": True}),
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
    monkeypatch.setattr(Corrected, "log_weights", lambda _, __, each: np.zeros(len(each)))
    assert Joint("plain", "poisson").worst_z(200) > MAX_Z
