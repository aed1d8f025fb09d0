"""A study with a curve, a summed factor, relatives and crossed clusters, and its model written out
from the frame. Only the curve's columns come from `kit`; `test_curves` checks those."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

import kit
from kit._data.prepare import prepare
from kit._model.scales import random_names
from kit._options import Options, Solver
from kit._setup import Model, Setup
from tests.oracles import Explicit, Layout

BLOCK = np.array([0, 0, 0, 0, 0, 0, 1, 1, 1, 2])  # a with its curves, g's levels, and b
SCALE = np.array([0, 1, 1, 1, 1, 1, 2, 2, 2, 3])
SOLVERS = {"kernel": Solver.KERNEL, "weight": Solver.WEIGHT_SPACE}


class Study(NamedTuple):
    X: pd.DataFrame
    kinship: pd.DataFrame  # of the animals, and of two that no row has
    effects: tuple[str, ...]

    @classmethod
    def of(cls, rng, n=24, levels=5, effects=("kinship", "site", "id")):
        X = pd.DataFrame({"a": rng.gamma(3, size=n), "g": rng.permutation(np.resize([*"uvw"], n))})
        X["b"], X["id"] = rng.normal(2, 3, n), rng.permutation(np.arange(n) % levels) * 10
        X["site"], X["animal"] = np.resize(["p", "q"], n), rng.permutation(np.arange(n) % 4)
        root = rng.normal(size=(6, 5))
        return cls(X, pd.DataFrame(root @ root.T), effects)

    @property
    def options(self):
        random = {
            "kinship": kit.Kinship(self.kinship, by="animal"),
            "site": "site",
            "id": kit.Random("id", slopes=["b"]),
        }
        # In reverse, since the order in which they are given does not count.
        asked = [random[name] for name in self.effects[::-1]]
        return {"features": [*"agb"], "curves": ["a"], "contrasts": "sum", "random": asked}

    def design(self, y, **options):
        return prepare(self.X, y, **self.options, **options)

    def covariances(self, left, right):
        """Of each random term, if its sd is 1."""

        def same(name):
            return left[name].to_numpy()[:, None] == right[name].to_numpy()

        b, matrix = self.X["b"], self.kinship.to_numpy()
        slopes = np.outer(left["b"] - b.mean(), right["b"] - b.mean()) / b.var(ddof=0)
        related = matrix[np.ix_(left["animal"], right["animal"])]
        each = {
            "kinship": [related / matrix.diagonal()[self.X["animal"]].mean()],
            "site": [1.0 * same("site")],
            "id": [1.0 * same("id"), same("id") * slopes],
        }
        return [own for name in self.effects for own in each[name]]

    def covariance(self, scales, left, right):
        each = self.covariances(left, right)
        sds = [scales[name] for name in random_names(len(each))]
        return sum(sd**2 * own for sd, own in zip(sds, each, strict=True))


def explicit_terms(problem):
    yes = np.full(len(BLOCK), True)
    return Explicit(Layout(yes, yes, yes, ~yes, BLOCK, SCALE), problem.rows, problem.observed)


def model_in(space, design, prior=None):
    options = Options(prior=prior or kit.Horseshoe(), chains=1, warmup=0, draws=1)
    setup = Setup.decide(options, design.problem, design.outcome)._replace(solver=SOLVERS[space])
    return options, Model.build(setup, design.problem, design.outcome)


def with_response(problem, response):
    return replace(problem, observed=problem.observed._replace(response=response))
