"""The spread of a posterior under sampling weights (Williams and Savitsky, 2021).

With the information H and the prior's precision P, the weighted likelihood leaves the coefficients
a covariance of V = (H + P)⁻¹. But over samples their score has a covariance J that is not H, and so
they should have V (J + P) V. Each draw is stretched about the centre by the matrix that takes the
first to the second. It acts on the terms that the data have a say in. The others' spread is their
prior's, which is right as it is.
"""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import solve_triangular
from scipy.sparse import csr_array, eye_array

from kit._model.problem import DesignMatrix
from kit._model.terms import Terms
from kit._model.trace import Draw
from kit._solvers.base import Conditioner, Functional, Joint, Moments
from kit._solvers.joint_draws import Drawer, Drawn
from kit._solvers.whitening import Whitening
from kit._util.arrays import TINY, Array

LEAST_FREE = 0.1  # of 1 − leverage: a row that alone sets a coefficient has no residual to go by
DAMPING = 1e-10  # of a column's information, so that columns which repeat others have a factor
KEPT_STRETCHES = 64


class Stretch(NamedTuple):
    """A draw θ of the coefficients moves by `excess` (θ − `centre`)."""

    excess: Float[np.ndarray, "k k"]
    centre: Float[np.ndarray, " k"]
    least: float  # the ratio of the variances, in the direction where it is smallest


@dataclass(frozen=True, kw_only=True)
class Sandwich:
    terms: Terms
    mean: Float[np.ndarray, " k"]
    information: Float[np.ndarray, "k k"]  # H
    variability: Float[np.ndarray, "k k"]  # J
    prior: Float[np.ndarray, " k"]  # P, of a term that is in the model
    pull: Float[np.ndarray, " k"] | None  # H times the fit without a prior, if terms can be out
    _known: dict[bytes, Stretch] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        terms: Terms,
        columns: Float[np.ndarray, "k n"],
        mean: Float[np.ndarray, " k"],
        variances: Float[np.ndarray, "draws k"],
        score: Float[np.ndarray, " n"],
        whitening: Whitening,
        has_point_mass: bool,
    ) -> "Sandwich":
        """`variances` are the prior's. The whitening's precisions are the rows' information. J is
        the jackknife's (HC3), and each random coefficient adds to it by its own square."""
        white, n = whitening.apply(columns), len(score)
        information = white @ white.T
        if_in = np.array([np.median(each[each > 0]) for each in variances.T])
        prior, usual = (
            1 / each + DAMPING * information.diagonal()
            for each in (if_in, np.median(variances, axis=0).clip(min=DAMPING * if_in))
        )
        leverage = (white * np.linalg.solve(information + np.diag(usual), white)).sum(0)
        free, left = ((1 - each).clip(min=LEAST_FREE) for each in (leverage, whitening.leverages()))
        white[:, :n] *= score / (free[:n] * np.sqrt(left * whitening.precision))
        if whitening.size:
            white[:, n:] *= np.sqrt(whitening.squares(whitening.loadings @ score / free[n:]))
        return cls(
            terms=terms,
            mean=mean,
            information=information,
            variability=white @ white.T,
            prior=prior,
            pull=information @ mean + columns @ score if has_point_mass else None,
        )

    def at(self, draw: Draw) -> Stretch:
        """Under spike and slab it is that of the draw's own terms, so that a zero stays one."""
        is_in = np.full(self.terms.size, True)
        if self.pull is not None:
            is_in = draw.variances(self.terms) > 0
        if (found := self._known.get(key := is_in.tobytes())) is None:
            found = self._stretch(is_in)
            if len(self._known) < KEPT_STRETCHES:
                self._known[key] = found
        return found

    def _stretch(self, is_in: Bool[np.ndarray, " k"]) -> Stretch:
        own, prior = np.ix_(is_in, is_in), np.diag(self.prior[is_in])
        lower = np.linalg.cholesky(self.information[own] + prior)
        root = solve_triangular(lower, np.eye(len(lower)), lower=True)
        ratios, axes = np.linalg.eigh(root @ (self.variability[own] + prior) @ root.T)
        ratios = ratios.clip(min=TINY)
        excess, centre = np.zeros_like(self.information), self.mean * is_in
        excess[own] = root.T @ (axes * (np.sqrt(ratios) - 1)) @ axes.T @ lower.T
        if self.pull is not None:
            centre[is_in] = root.T @ root @ self.pull[is_in]
        return Stretch(excess, centre, min(float(ratios[0]), 1.0))


class Sandwiched(Conditioner):
    """`draws_whole` says that the `inner` one samples any functional by drawing all coefficients,
    so that the same random numbers give two functionals the same ones."""

    def __init__(self, inner: Conditioner, sandwich: Sandwich, draws_whole: bool) -> None:
        self.inner, self.sandwich, self.draws_whole = inner, sandwich, draws_whole
        self.coefficients = inner.terms(sandwich.terms)

    def terms(self, terms: Terms, weights: csr_array | None = None) -> Functional:
        sums = eye_array(terms.size, format="csr") if weights is None else weights
        loadings = sums @ self.sandwich.terms.picker(terms)
        return _Stretched(self, self.inner.terms(terms, weights), loadings)

    def rows(self, rows: DesignMatrix) -> Functional:
        return _Stretched(self, self.inner.rows(rows), rows.columns(self.sandwich.terms).T)

    def drawer(self, wanted: Terms, slopes: list[int]) -> Drawer:
        stretched = self.sandwich.terms
        inner = self.inner.drawer(Terms.join(wanted, stretched).unique(), slopes)

        def drawn(draw: Draw, rng: np.random.Generator, count: int) -> Drawn:
            own, (excess, centre, _) = inner(draw, rng, count), self.sandwich.at(draw)
            picker = own.terms.picker(stretched)
            moved = (own.effects @ picker.T - centre) @ excess.T
            return own._replace(effects=own.effects + moved @ picker)

        return drawn

    def part_variances(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        return self.inner.part_variances(draw, rng)


@dataclass(frozen=True)
class _Stretched(Functional):
    """Where a draw is a Gaussian, the added variance is that which comes through the `loadings`.
    That neglects the sandwich's terms' covariance with the others, which are shrunk."""

    owner: Sandwiched
    inner: Functional
    loadings: Array  # of each quantity, on the sandwich's terms

    def mean(self, draw: Draw) -> np.ndarray:
        return self.inner.mean(draw) + self._moved(draw, self.owner.coefficients.mean(draw))

    def moments(self, draw: Draw) -> Moments:
        mean, variance = self.inner.moments(draw)
        if not variance.any():
            return Moments(mean + self._moved(draw, self.owner.coefficients.mean(draw)), variance)
        shift, spread = self._changes(draw)
        least = self.owner.sandwich.at(draw).least * variance
        return Moments(mean + shift, np.maximum(variance + (self.loadings * spread).sum(1), least))

    def joint(self, draw: Draw) -> Joint:
        (mean, covariance), (shift, spread) = self.inner.joint(draw), self._changes(draw)
        return Joint(mean + shift, covariance + self.loadings @ spread.T)

    def sample(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        if not self.owner.draws_whole:
            return super().sample(draw, rng)
        coefficients = self.owner.coefficients.sample(draw, deepcopy(rng))
        return self.inner.sample(draw, rng) + self._moved(draw, coefficients)

    def _moved(self, draw: Draw, coefficients: np.ndarray) -> Float[np.ndarray, " t"]:
        excess, centre, _ = self.owner.sandwich.at(draw)
        return self.loadings @ (excess @ (coefficients - centre))

    def _changes(self, draw: Draw) -> tuple[Float[np.ndarray, " t"], Float[np.ndarray, "t k"]]:
        """Of the mean; and the loadings times that of the coefficients' covariance."""
        mean, covariance = self.owner.coefficients.joint(draw)
        whole = self.owner.sandwich.at(draw).excess + np.eye(len(mean))
        return self._moved(draw, mean), self.loadings @ (whole @ covariance @ whole.T - covariance)
