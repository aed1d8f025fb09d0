"""Simulated data with known effects."""

import itertools
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from kit._errors import InputError, check_option
from kit._model.families import FAMILIES
from kit._options import check_count

__all__ = ["simulate"]

_DEFAULT_MAINS = 5
_DEFAULT_PAIRS = ((0, 1),)


def simulate(
    n: int,
    d: int,
    *,
    mains: int = _DEFAULT_MAINS,
    pairs: Iterable[tuple[int, int]] = _DEFAULT_PAIRS,
    correlation: float = 0.0,
    family: str = "gaussian",
    noise: float = 1.0,
    seed: int = 0,
) -> tuple[Float[np.ndarray, "n d"], Float[np.ndarray, " n"], pd.DataFrame]:
    """Draw a regression with a few main effects and pairs among many irrelevant features.

    Columns are standard normal, and are centred before y is formed, so that `truth` is what
    `kit.fit` estimates.

    Args:
        n: Rows.
        d: Columns, named `x0`, `x1`, ….
        mains: How many of the first columns have a main effect. Each is uniform: from 1 to 3
            for a continuous y, 1.25 to 1.5 for a binary one, 0.3 to 0.5 for counts, 0.8 to 1.2 for
            grades, and 0.5 to 0.8 for times.
            With fewer than five columns, the default means all of them.
        pairs: The pairs of column numbers whose product has an effect, of 1, 1.5, 0.3, 1 or 0.6
            for those five kinds of y; `(i, i)` is a square.
            With one column, the default means none.
        correlation: Columns i and j have correlation `correlation ** abs(i - j)`.
        family: The distribution of y, as in `kit.fit`. A binomial y has one trial. The intercept
            is 1 for counts, and otherwise 0. Grades run from 1 to 5. Times are exponential, and
            none is censored.
        noise: The sd of Gaussian noise, or the scale of Student's t with 3 degrees of freedom.
            A negative binomial's dispersion is its square over 4. The other families have none.
        seed: The same seed gives the same data.

    Returns:
        `X, y, truth`. `truth` has a row for each effect that is not zero, and the columns
        `feature_a`, `feature_b` (missing for a main effect) and `effect`.
    """
    check_option("family", family, FAMILIES)
    for name, value, least in (("n", n, 1), ("d", d, 1), ("mains", mains, 0), ("seed", seed, 0)):
        check_count(name, value, least)
    if mains > d and mains != _DEFAULT_MAINS:
        raise InputError(f"mains={mains} is more than the d={d} columns. Pass at most {d}.")
    if not (isinstance(correlation, numbers.Real) and -1 <= float(correlation) <= 1):
        raise InputError(f"correlation must be between -1 and 1, but it is {correlation!r}.")
    if not (isinstance(noise, numbers.Real) and 0 <= float(noise) < np.inf):
        raise InputError(f"noise must be a finite number of at least 0, but it is {noise!r}.")
    mains = min(mains, d)
    products = [] if d == 1 and pairs is _DEFAULT_PAIRS else _check_pairs(pairs, d)

    # Separate streams keep the effects, the noise and the first columns the same as d grows.
    for_columns, for_effects, for_noise = np.random.default_rng(seed).spawn(3)
    X = _columns(for_columns, n, d, float(correlation))
    least_effect, most_effect, pair_effect, intercept = FAMILIES[family].simulation
    effects = least_effect + (most_effect - least_effect) * for_effects.random(mains)
    eta = intercept + X[:, :mains] @ effects
    for a, b in products:
        eta += pair_effect * X[:, a] * X[:, b]
    y = FAMILIES[family].simulated(float(noise)).sample(for_noise, eta) * 1.0
    truth = pd.DataFrame(
        {
            "feature_a": [f"x{a}" for a in [*range(mains), *(a for a, _ in products)]],
            "feature_b": [None] * mains + [f"x{b}" for _, b in products],
            "effect": np.concatenate([effects, np.full(len(products), pair_effect)]),
        }
    )
    return X, y, truth


def _columns(rng: np.random.Generator, n: int, d: int, correlation: float) -> np.ndarray:
    columns = rng.standard_normal((d, n))
    if correlation:
        columns[1:] *= np.sqrt(1 - correlation**2)
        for previous, column in itertools.pairwise(columns):
            column += correlation * previous
    columns -= columns.mean(axis=1, keepdims=True)
    return columns.T


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _check_pairs(pairs: Any, d: int) -> list[tuple[int, int]]:
    """The pairs, each with its earlier column first."""
    checked: dict[tuple[int, int], None] = {}
    for pair in pairs if isinstance(pairs, Iterable) else [pairs]:
        members = list(pair) if isinstance(pair, Iterable) else []
        if len(members) != 2 or not all(_is_integer(i) and 0 <= i < d for i in members):
            raise InputError(
                f"pairs must list pairs of column numbers from 0 to {d - 1}, such as [(0, 1)], "
                f"or be () for none, but it has {pair!r}."
            )
        ordered = (int(min(members)), int(max(members)))
        if ordered in checked:
            raise InputError(f"pairs lists {ordered} twice. List each pair once.")
        checked[ordered] = None
    return list(checked)
