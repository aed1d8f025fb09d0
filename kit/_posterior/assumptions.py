"""Cheap checks of whether a selected pair only makes up for a wrong assumption of the model.

Each refits the selected findings by least squares, and relaxes one assumption.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._data.names import listing
from kit._model.terms import Problem, TermList
from kit._posterior.pooling import Pooled, leads

# A rival must beat chance among some tens of them. A pair that falls below DOUBT_T would not be
# selected from even a few hundred.
RIVAL_T, DOUBT_T = 3.5, 3.0
MAX_RIVALS, NEIGHBOURS = 8, 4
UNEVEN_RATIO = 1.5  # of two standard errors that agree to about 15% under even noise
TINY = 1e-8


class _Refit(NamedTuple):
    columns: Float[np.ndarray, "k n"]
    weights: Float[np.ndarray, "k n"]  # each coefficient is this combination of the response
    coefficients: Float[np.ndarray, " k"]
    residual: Float[np.ndarray, " n"]
    noise: float

    @classmethod
    def of(cls, columns: np.ndarray, response: np.ndarray) -> "_Refit":
        lengths = np.linalg.norm(columns, axis=1, keepdims=True) + TINY
        weights = np.linalg.pinv((columns / lengths).T, TINY) / lengths
        residual = response - weights @ response @ columns
        noise = np.sqrt(residual @ residual / (len(response) - len(columns))) + TINY
        return cls(columns, weights, weights @ response, residual, noise)

    @property
    def t(self) -> Float[np.ndarray, " k"]:
        return np.abs(self.coefficients) / self.noise / np.linalg.norm(self.weights, axis=1)

    @property
    def robust_t(self) -> Float[np.ndarray, " k"]:
        """With each row's variance from its own leave-one-out residual (HC3). A row that alone
        sets a coefficient has none, and counts as very noisy."""
        free_share = 1 - np.einsum("kn,kn->n", self.columns, self.weights) + TINY
        variances = (self.residual**2 + TINY * self.noise**2) / free_share**2
        return np.abs(self.coefficients) / np.sqrt(self.weights**2 @ variances)

    def t_if_added(self, others: Float[np.ndarray, "m n"]) -> Float[np.ndarray, " m"]:
        outside = others - others @ self.weights.T @ self.columns
        lengths = np.linalg.norm(outside, axis=1)
        return np.abs(outside @ self.residual) / self.noise / (lengths + TINY**0.5)


def doubts(problem: Problem, selected: list[Pooled], name: Callable[[Pooled], str]) -> list[str]:
    """A caveat for each assumption that some of the `selected` pairs depend on."""
    pairs = [each for each in selected if each.second and each.second[0] != each.first[0]]
    rows, root = problem.rows, np.sqrt(problem.observed.precision)
    terms = leads(pairs + [each for each in selected if each not in pairs])
    mains = TermList.mains(terms.features)
    terms = TermList.join(terms, mains, problem.fixed_terms).unique()
    if not pairs or 2 * (terms.size + MAX_RIVALS) > rows.size:
        return []
    response = problem.observed.response * root
    fit = _Refit.of(rows.columns(terms) * root, response)
    additive = fit.coefficients[terms.is_main] @ rows.columns(terms.take(terms.is_main))
    curved, squares = _squares(problem, terms.take(slice(len(pairs))).features, mains.first)
    # The square of the additive fit is Tukey's test for a response on the wrong scale.
    rivals = np.vstack([squares, (additive - additive.mean()) ** 2]) * root

    names, caveats = np.array([name(each) for each in pairs], object), []
    standing = fit.t[: len(pairs)] > DOUBT_T
    fragile = (fit.robust_t < np.minimum(DOUBT_T, fit.t / UNEVEN_RATIO))[: len(pairs)]
    for _ in range(MAX_RIVALS):
        strength = fit.t_if_added(rivals)
        if strength[best := strength.argmax()] < RIVAL_T:
            break
        fit = _Refit.of(np.vstack([fit.columns, rivals[best]]), response)
        if (fallen := standing & (fit.t[: len(pairs)] < DOUBT_T)).any():
            feature = name(Pooled((curved[best],))) if best < len(curved) else None
            caveats.append(_explained_away(list(names[fallen]), feature))
            standing, fragile = standing & ~fallen, fragile & ~fallen
    if fragile.any():
        caveats.append(
            f"The evidence for {listing(list(names[fragile]))} rests on a few rows, or on rows "
            'that are noisier than the rest. Fit again with family="student_t", with '
            "precision_weights=, or with y or skewed features transformed."
        )
    return caveats


def _squares(
    problem: Problem, paired: np.ndarray, found: np.ndarray
) -> tuple[np.ndarray, Float[np.ndarray, "m n"]]:
    """The features that might be curved, and what each one's square adds to a straight line."""
    features = problem.rows.features
    centred = features[paired] - features[paired].mean(1, keepdims=True)
    spread = np.einsum("dn,dn->d", features, features) / features.shape[1] - features.mean(1) ** 2
    closeness = np.abs(centred @ features.T) / np.sqrt(spread.clip(min=TINY))
    near = np.argsort(-closeness, axis=1)[:, : NEIGHBOURS + 1]
    curved = np.union1d(found, near)
    curved = curved[~problem.structure.squared[curved] & (spread[curved] > TINY)]
    unit = (features[curved] - features[curved].mean(1)[:, None]) / np.sqrt(spread[curved, None])
    return curved, unit**2 - 1 - (unit**3).mean(1, keepdims=True) * unit


def _explained_away(pairs: list[str], curved: str | None) -> str:
    if curved is None:
        return (
            f"The evidence for {listing(pairs)} goes if y may curve with the sum of the main "
            "effects, so y's scale may be the cause. Fit again with y transformed, by log for one."
        )
    return (
        f"The evidence for {listing(pairs)} goes if the effect of {curved!r} may be curved. "
        f"Fit again with squares=True, or with {curved!r} transformed."
    )
