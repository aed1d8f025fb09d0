"""The expected response and new observations at new rows, in the user's units."""

from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Float

from kit._data.encoding import Encoding, NewRows
from kit._errors import InputError
from kit._model.likelihood import Conditioner, Reader
from kit._model.terms import Rows, slabs
from kit._posterior.mixture import Mixture
from kit._posterior.stream import TABLE_DRAWS, Stream

# Each draw contributes a whole Gaussian, and they differ little, so a few hundred are plenty.
PREDICTION_DRAWS = 256
MAX_JOINT = 2_000  # rows or terms; a joint draw factorises their covariance


def predict(stream: Stream, encoding: Encoding, new: NewRows, level: float) -> pd.DataFrame:
    limit = TABLE_DRAWS if stream.has_coefficients else PREDICTION_DRAWS
    noise = stream.scales(limit).sigma ** 2 * encoding.weight_scale
    width = max(noise.size, min(stream.problem.rows.size, stream.problem.term_count))
    result = np.empty((6, new.rows.size))
    for slab in slabs(new.rows.size, width):
        expected = stream.mixture(partial(_ask, new.rows.take(slab)), limit)
        observed = Mixture(expected.means, expected.variances + noise)
        intervals = *expected.interval(level), *observed.interval(level)
        result[:, slab] = expected.mean, expected.sd, *intervals
    result *= encoding.response_spread
    result[[0, 2, 3, 4, 5]] += encoding.response_center + new.offset
    columns = ["mean", "sd", "lower", "upper", "obs_lower", "obs_upper"]
    return pd.DataFrame(result.T, new.index, columns)


def sample_predictions(
    stream: Stream, encoding: Encoding, new: NewRows, observed: bool, seed: int
) -> Float[np.ndarray, "chain draw row"]:
    check_joint(new.rows.size, "rows")
    sigma = stream.scales().sigma
    if not new.rows.size:
        return np.empty((*sigma.shape, 0))
    for_effects, for_noise = np.random.default_rng(seed).spawn(2)
    values = stream.sample(partial(_ask, new.rows), for_effects)
    if observed:
        values = for_noise.normal(values, sigma[..., None] * encoding.weight_scale**0.5)
    return values * encoding.response_spread + encoding.response_center + new.offset


def check_joint(count: int, what: str) -> None:
    if count > MAX_JOINT:
        raise InputError(
            f"joint draws take at most {MAX_JOINT:,} {what}, and these are {count:,}. Ask for "
            "fewer at a time; the tables and predict() have no such limit."
        )


def _ask(rows: Rows, conditioner: Conditioner) -> Reader:
    return conditioner.rows(rows)
