"""The shares of the response's variance."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from kit._model.covariance import part_names
from kit._posterior.stream import TABLE_DRAWS, Stream
from kit._util.arrays import TINY

VARIANCE_DRAWS = 400


def variance_shares(stream: Stream) -> dict[str, Float[np.ndarray, " draws"]]:
    """Of each part of the covariance, and of the noise. Each draw's shares add up to 1."""
    limit = TABLE_DRAWS if stream.has_coefficients else VARIANCE_DRAWS
    names = part_names(stream.problem.rows, stream.problem.structure.has_triples)
    if stream.scales().sigma.size == 1:  # a mode: only the coefficients vary
        stream = replace(stream, traces=stream.traces * 100)
    (draws,) = stream.together(stream.sampling(lambda each: each.part_variances, 0, limit))
    *variances, whole = np.concatenate(draws).T
    parts = dict(zip(names, variances, strict=True))
    if len(stream.problem.rows.unpenalised) == 1:  # the intercept varies by rounding alone
        parts["covariates"] = np.zeros_like(whole)
    problem = stream.problem
    unit = np.average(problem.counts / problem.observed.precision, weights=problem.powers)
    noise = stream.scales(limit).sigma.ravel() ** 2 * unit
    distribution, outcome = stream.distribution(limit), stream.model.outcome
    if distribution is not None and outcome is not None:
        noise = np.ravel(distribution.link_variance(outcome.values))
    explained = whole / (whole + noise)
    total = np.maximum(sum(parts.values()), TINY)  # a draw may include no term
    shares = {name: explained * part / total for name, part in parts.items()}
    return shares | {"noise": 1 - explained}
