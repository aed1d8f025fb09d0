"""The prior of docs/model.md, by listing every finding. It shares no code with `kit`."""

from itertools import combinations, product
from math import exp, lgamma, log, prod
from typing import NamedTuple

import numpy as np
import pandas as pd

import kit
from kit._data.prepare import prepare
from kit._engines.choice import build_sampler
from kit._model.terms import NO_FACTOR, Terms
from kit._options import Options
from kit._setup import Model, Setup

# Far more lenient than the defaults, so that every class has members.
RARITY = {(1, 0): 2, (2, 0): 6, (2, 1): 3, (2, 2): 1, (3, 0): 8, (3, 1): 4, (3, 2): 2, (3, 3): 1}
SLABS = "slab_main_effects", "slab_pairs", "slab_triples"


class Unit(NamedTuple):
    finding: tuple[int, ...]
    terms: tuple[tuple[int, ...], ...]
    share: float


class Space:
    """`variables` lists each one's units as (columns, share). A `covariate` has no main effect."""

    def __init__(self, variables, order=2, squared=(), covariate=None):
        self.covariate, self.units, count = covariate, [], len(variables)
        self.findings = [each for k in range(order) for each in combinations(range(count), k + 1)]
        if covariate is not None:
            self.findings = [f for f in self.findings if (covariate in f) == (len(f) == 2)]
        for finding in self.findings:
            for parts in product(*(variables[at] for at in finding)):
                terms, share = tuple(product(*(p[0] for p in parts))), prod(p[1] for p in parts)
                if len(finding) == 1 and finding[0] in squared:
                    self.units.append(Unit(finding, (terms[0] * 2,), 1 / 3))
                    share = 2 / 3
                self.units.append(Unit(finding, terms, share))

    def class_of(self, finding, found):
        parents = combinations(finding, len(finding) - 1) if finding[1:] else ()
        return len(finding), sum(each in found or each == (self.covariate,) for each in parents)

    def log_prior(self, is_in):
        found = {unit.finding for unit, own in zip(self.units, is_in, strict=True) if own}
        total, counts = -len(found) * log(1 - exp(-1)), {key: [0, 0] for key in RARITY}
        for unit, own in zip(self.units, is_in, strict=True):
            if unit.finding in found:
                total += log(1 - exp(-unit.share)) if own else -unit.share
        for finding in self.findings:
            counts[self.class_of(finding, found)][finding in found] += 1
        for key, (out, inside) in counts.items():
            b = RARITY[key]
            total += log(b) + lgamma(1 + inside) + lgamma(b + out) - lgamma(1 + b + inside + out)
        return total

    def sample(self, rng):
        rates, found = {key: rng.beta(1, b) for key, b in RARITY.items()}, set()
        is_in = np.full(len(self.units), False)
        for finding in self.findings:
            if rng.random() < rates[self.class_of(finding, found)]:
                found.add(finding)
                own = [at for at, unit in enumerate(self.units) if unit.finding == finding]
                while not is_in[own].any():
                    is_in[own] = rng.poisson([self.units[at].share for at in own]) > 0
        return is_in

    def terms(self, is_in):
        return [t for unit, own in zip(self.units, is_in, strict=True) if own for t in unit.terms]

    def as_units(self, is_in):
        """As `kit` holds them: each by its first term."""
        firsts = [unit.terms[0] for unit, own in zip(self.units, is_in, strict=True) if own]
        return as_terms(firsts, max(map(len, self.findings)))

    def of_terms(self, terms):
        listed = {tuple(at for at in each if at != NO_FACTOR) for each in terms.factors.tolist()}
        return np.array([unit.terms[0] in listed for unit in self.units])


def as_terms(listed, order):
    padded = [[*each, *[NO_FACTOR] * (order - len(each))] for each in listed]
    return Terms(factors=np.array(padded, int).reshape(-1, order))


def columns_of(features, terms):
    return np.array([features[list(term)].prod(0) for term in terms]).reshape(-1, features.shape[1])


def single(*columns):
    return [[((at,), 1.0)] for at in columns]


def example(name, rng, n=30):
    """X, the options of a fit, and the `Space` that those should give."""
    X = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    X["b"] = X["a"] + 0.5 * X["b"]
    X["f"] = pd.Categorical(rng.permutation(np.arange(n) % 3))
    if name in ("plain", "triples"):
        order = 2 + (name == "triples")
        return X[list("abcd")], {"triples": order == 3}, Space(single(0, 1, 2, 3), order)
    if name == "summed":
        space = Space([*single(0, 1), [((2, 3, 4), 1.0)]], order=3, squared=(0, 1))
        return X[list("abf")], {"contrasts": "sum", "squares": True, "triples": True}, space
    if name == "between":
        options = {"covariates": ["c"], "pairs": kit.Between(["c"], ["a", "b", "f"])}
        options["contrasts"] = "treatment"
        space = Space([*single(0, 1, 2), [((3,), 0.5), ((4,), 0.5)]], covariate=2)
        return X[list("abcf")], options, space
    assert name == "curves"
    curved = [((at,), 0.5**at / (2 - 0.5**5)) for at in range(6)]
    return X[list("ab")], {"curves": ["a"]}, Space([curved, *single(6)])


def spike_sampler(X, y, background=False, method="auto", **options):
    """With the lenient `RARITY`."""
    prior = kit.SpikeAndSlab(background=background)
    data = prepare(X, y, prior=prior, **options)
    settings = Options(prior=prior, method=method, chains=1, warmup=0, draws=1)
    setup = Setup.decide(settings, data.problem, data.outcome, variables=data.encoding.variables)
    setup.inclusion.rarity[:] = list(RARITY.values())
    return build_sampler(settings, Model.build(setup, data.problem, data.outcome))
