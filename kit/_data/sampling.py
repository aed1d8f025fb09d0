"""A survey's weights. Each row's likelihood is raised to its weight (Savitsky and Toth, 2016), on a
scale at which the sample counts for as much as it says about the population."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._data.columns import Columns
from kit._data.table import Table, read_vector
from kit._data.values import read_numbers, refuse_rows
from kit._errors import InputError, Option

LEAST_SIZE = 3  # effective rows
LEAST_WEIGHT = 1e-6  # of the mean; Pólya-Gamma draws lose their digits below it


def read_sampling_weights(given: Any, table: Table) -> Float[np.ndarray, " n"] | None:
    """NaN for a gap."""
    if given is None:
        return None
    weights = read_numbers(read_vector("sampling_weights", given, table), "sampling_weights")
    rule = f"{Option('sampling_weights')} must be finite and from 0 up"
    remedy = "Give how many of the population each row stands for, or 0 to leave it out."
    refuse_rows((weights < 0) | np.isinf(weights), weights, table.index, rule, remedy)
    return weights


def population_means(
    columns: Columns, used: Bool[np.ndarray, " rows"], weights: Float[np.ndarray, " n"]
) -> Float[np.ndarray, " k"]:
    """A main effect is that at the other features' centres, which must not depend on who was
    sampled."""
    own, means = _relative(weights), []
    for _, block in columns.blocks(used):
        is_known = np.isfinite(block)
        means.append(np.where(is_known, block, 0.0) @ own / (is_known @ own))
    return np.concatenate(means)


def powers_of(weights: Float[np.ndarray, " n"], size: float | None) -> Float[np.ndarray, " n"]:
    """They add up to the effective size, by default Kish's (1965). It is rounded, since the
    samplers count rows."""
    weights = _relative(weights)
    if (even := weights.sum() ** 2 / (weights @ weights)) < LEAST_SIZE:
        raise InputError(
            f"{Option('sampling_weights')} are so uneven that the {len(weights):,} rows count as "
            f"{even:.1f}. Check the largest weights, which are {weights.max():,.0f} times the mean."
        )
    return weights * (round(max(size or even, LEAST_SIZE)) / weights.sum())


def sd_factors(level: Int[np.ndarray, " n"], weights: Float[np.ndarray, " n"]) -> np.ndarray:
    """For each cluster. The prior of its effects is raised to a weight, which divides its variance
    (Savitsky and Williams, 2022). Or a cluster would count about once, since its effect takes up
    what its rows have in common. The weight is how many of the population it stands for: the mean
    of its rows' weights would favour the clusters in which few were sampled."""
    totals = np.bincount(level, _relative(weights))
    return np.sqrt(totals.mean() / totals)


def _relative(weights: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Rounded, so that their unit changes no digit, and so no draw."""
    weights = (weights / weights.max()).astype(np.float32).astype(float)
    return (weights / weights.mean()).clip(min=LEAST_WEIGHT)
