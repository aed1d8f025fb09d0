"""Cheap checks of whether a selected pair only makes up for a wrong assumption of the model.

Each refits the selected findings by least squares, and relaxes one assumption.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kit._data.names import listing
from kit._model.terms import Problem, Rows, TermList
from kit._posterior.pooling import Pooled, expand
from kit._posterior.refit import Refit
from kit._sampling.scores import largest

# A rival must beat chance among some tens of them. A pair that falls below DOUBT_T would not be
# selected from even a few hundred.
RIVAL_T, DOUBT_T = 3.5, 3.0
MAX_CURVES, NEIGHBOURS, MEMBERS = 8, 4, 5
MAX_ELEMENTS = 2**24  # terms × rows
UNEVEN_RATIO = 1.5  # of two standard errors that agree to about 15% under even noise
_CAVEATS = {
    "mains": "Main effects of the same features can take the place of {pairs}. Look at "
    "kit.plots.pair before you report an interaction.",
    "curve": "A curved effect of {curved} can take the place of {pairs}. Fit again with "
    "squares=True, or with a transform of what is curved. For a covariate, add its square.",
    "scale": "The scale of y may be the cause of {pairs}. Fit again with y transformed, for "
    "example by its logarithm.",
    "rows": "The evidence for {pairs} rests on a few rows, or on rows that are noisier than the "
    'rest. Look at kit.plots.pair, and fit again with family="student_t", with '
    "precision_weights=, or with y or skewed features transformed.",
}


class Doubts(NamedTuple):
    causes: dict[Pooled, str]  # a key of _CAVEATS for each doubted pair
    curved: list[int]  # features or covariates

    def caveats(self, name: Callable[[Pooled], str]) -> list[str]:
        curved = listing([name(Pooled((at,))) for at in self.curved])
        return [
            text.format(pairs=listing(pairs), curved=curved)
            for key, text in _CAVEATS.items()
            if (pairs := [name(pair) for pair, cause in self.causes.items() if cause == key])
        ]


def doubts(problem: Problem, selected: list[Pooled]) -> Doubts:
    """Empty also where the findings are too many to refit."""
    if not any(each.second for each in selected):
        return Doubts({}, [])
    shortened = [Pooled(each.first[:MEMBERS], each.second[:MEMBERS]) for each in selected]
    members = [expand(problem, [each])[0] for each in shortened]
    found, fixed = TermList.join(*members), problem.fixed_terms
    features = _with_neighbours(problem.rows, found)
    curvable = np.append(features[~problem.structure.squared[features]], fixed.first[1:])
    squares = TermList(curvable, curvable)
    terms = TermList.join(fixed, found, TermList.mains(features), squares).unique()
    n, most = problem.rows.size, fixed.size + 3 * len(selected) + 2
    if most > n / 2 or terms.size * n > MAX_ELEMENTS:
        return Doubts({}, [])
    root = np.sqrt(problem.observed.precision)
    columns, response = _unit_free_columns(problem.rows, terms) * root, problem.observed.response
    response = (response - response.mean()) * root
    refit = Refit(columns, response)

    # The member that fits best stands for its group.
    choices = [terms.locate(each).tolist() for each in members]
    chosen, always = [each[0] for each in choices if each], list(range(fixed.size))
    for at, candidates in enumerate(filter(None, choices)):
        chosen[at] = refit.best_to_add(always + chosen[:at] + chosen[at + 1 :], candidates)
    findings = [each for each, has in zip(selected, choices, strict=True) if has]
    is_pair = terms.second[chosen] > terms.first[chosen]
    if not is_pair.any():
        return Doubts({}, [])

    def with_mains(model: list[int]) -> list[int]:
        own = terms.locate(TermList.mains(terms.take(model).features)).tolist()
        return list(dict.fromkeys(model + own))

    bare = chosen + always
    base = with_mains(bare)
    # The square of the additive fit is Tukey's test for a response on the wrong scale.
    additive = refit.fitted(base, [at for at in base if terms.is_main[at]]) / root
    refit = Refit(np.vstack([columns, (additive - additive.mean()) ** 2 * root]), response)
    scaled = [*base, terms.size] if _is_real(refit, [*base, terms.size], len(base)) else base
    curved: list[int] = []
    bent, candidates = base, terms.locate(squares).tolist()
    while candidates and len(curved) < MAX_CURVES and len(bent) < n / 2:
        candidates.remove(best := refit.best_to_add(bent, candidates))
        if best in bent or refit.t(wider := with_mains([*bent, best]))[len(bent)] < RIVAL_T:
            break
        if _is_real(refit, wider, len(bent)):
            bent, curved = wider, [*curved, int(terms.first[best])]
    final = min(bent, scaled, key=lambda model: refit.deviance(model) + RIVAL_T**2 * len(model))

    count = len(chosen)
    # The model's own product of uncentred features can stand in for a main effect.
    as_fitted = Refit(problem.rows.columns(terms.take(bare)) * root, response)
    before = as_fitted.t(list(range(len(bare))))[:count]
    after_mains, after = (refit.t(model)[:count] for model in (base, final))
    robust = refit.robust_t(final)[:count]
    causes = np.select(
        [
            (before > DOUBT_T) & (np.maximum(after_mains, after) < DOUBT_T),
            (after_mains > DOUBT_T) & (after < DOUBT_T),
            robust < np.minimum(DOUBT_T, after / UNEVEN_RATIO),
        ],
        ["mains", "curve" if final is bent else "scale", "rows"],
        "",
    )
    doubted = np.flatnonzero(is_pair & (causes != ""))
    return Doubts({findings[at]: str(causes[at]) for at in doubted}, curved)


def _is_real(refit: Refit, model: list[int], at: int) -> bool:
    """Whether a rival stands out, and not through an outlier."""
    return refit.t(model)[at] > RIVAL_T and refit.robust_t(model)[at] > DOUBT_T


def _with_neighbours(rows: Rows, terms: TermList) -> np.ndarray:
    """The terms' features, and those that correlate most with a feature of a pair."""
    found, spread = [terms.features], np.ones(len(rows.features))
    for start in range(0, len(spread), step := 2**20 // rows.size + 1):
        spread[start : start + step] = rows.features[start : start + step].std(1)
    for feature in rows.features[terms.take(~terms.is_main).features]:
        closeness = np.abs(rows.features @ (feature - feature.mean())) / spread.clip(min=1e-300)
        found.append(largest(closeness, min(NEIGHBOURS + 1, len(spread))))
    return np.unique(np.concatenate(found))


def _unit_free_columns(rows: Rows, terms: TermList) -> np.ndarray:
    """Of centred features, whatever `standardize` was. The first term is the intercept."""
    used = np.sort(terms.features)
    values = rows.columns(TermList.mains(used))
    values = values - values.mean(1, keepdims=True)
    second = np.where(terms.is_main, terms.second, np.searchsorted(used, terms.second))
    columns = Rows(values, rows.fixed).columns(TermList(np.searchsorted(used, terms.first), second))
    columns[0] = 1
    return columns
