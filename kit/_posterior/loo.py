"""Leave-one-out densities, by Pareto-smoothed importance sampling (Vehtari et al., 2017)."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import logsumexp, softmax

from kit._errors import InputError, by_door
from kit._model.families.continuous import Gaussian, clipped_mean
from kit._posterior import predictive
from kit._posterior.mixture import Mixture
from kit._posterior.stream import TABLE_DRAWS, Stream
from kit._util.arrays import chunks
from kit._util.names import pluralise

LOO_DRAWS, LOO_ELEMENTS = 1_000, 2**25
MIN_LOO_DRAWS = 32  # Pareto smoothing needs a tail to fit
# Log weights within this range need no smoothing, which ArviZ does one row at a time. With many
# rows, nearly all are so.
EVEN_WEIGHTS = 0.1
LEADING_SHARE = 0.1  # of a rate, or of the usual rate, that one draw may add to it
Limits = Float[np.ndarray, "2 n"] | None  # that each row's standardised y cannot pass


class Prediction(NamedTuple):
    mean: Float[np.ndarray, " n"]
    doubt: str | None  # if it is rough


class LeftOut(NamedTuple):
    """Each row as predicted from the others, given each draw of the scales.

    The coefficients are integrated out in closed form. Importance sampling has only to correct
    for what a row says about the scales, which is little. For a family, the other rows count
    through their working data, and the row's own likelihood is integrated numerically.
    """

    mean: Float[np.ndarray, "n chain draw"]
    log_density: Float[np.ndarray, "g chain draw"]
    in_sample: float  # the summed log predictive density of the rows, with none left out
    group: Int[np.ndarray, " n"]  # rows with one number are left out together
    # Sampling weights, by which the log densities are multiplied, so as to be the population's.
    powers: Float[np.ndarray, " n"] | float = 1.0

    @classmethod
    def of(cls, stream: Stream, limit: int = LOO_DRAWS, limits: Limits = None) -> "LeftOut":
        """The `limit` is for draws that are Gaussians. With `limits`, the mean is of y as it would
        be recorded."""
        stream = stream.plain
        if stream.has_point_mass and stream.model.outcome is None:
            stream = stream.gaussian  # which is exact, and far steadier than sampled coefficients
        rows, outcome = stream.problem.rows, stream.model.outcome
        limit = TABLE_DRAWS if stream.has_coefficients else limit
        limit = max(min(limit, LOO_ELEMENTS // rows.size), 4 * MIN_LOO_DRAWS)
        sigma = stream.scales(limit).sigma
        fitted = stream.mixture(lambda each: each.rows(rows), limit)
        response, precision = stream.observed(limit)
        noise = sigma**2 / precision
        free_share = (1 - fitted.variances / noise).clip(min=1e-12)  # 1 − leverage
        mean = response - (response - fitted.means) / free_share
        distribution, counts = stream.distribution(limit), stream.problem.counts
        powers = counts[:, None, None]

        def weighted(mean: np.ndarray, density: np.ndarray, kept_in: np.ndarray) -> "LeftOut":
            in_sample = total_density(powers * kept_in)
            return cls(mean, powers * density, in_sample, np.arange(rows.size), counts)

        def recorded(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
            if limits is None:
                return mean
            return clipped_mean(mean, np.sqrt(variance), *limits[..., None, None])

        if distribution is None or outcome is None:
            left_out = noise * powers + fitted.variances / free_share
            whole_variance = noise * powers + fitted.variances
            density = Gaussian(sigma=np.sqrt(left_out)).log_density(response, mean)
            kept_in = Gaussian(sigma=np.sqrt(whole_variance)).log_density(response, fitted.means)
            return weighted(recorded(mean, left_out), density, kept_in)
        shift = outcome.shift[:, None, None]
        link, density = Mixture(shift + mean, fitted.variances / free_share), np.empty_like(mean)
        whole, kept_in = Mixture(shift + fitted.means, fitted.variances), np.empty_like(mean)
        for chunk in chunks(rows.size, 64 * sigma.size):
            part, peak = outcome.take(np.s_[chunk, None, None]), whole.means[chunk]
            own = part.distribution(distribution.parameter, distribution.sigma)
            density[chunk] = predictive.log_density(own, part.values, link.take(chunk), peak)
            kept_in[chunk] = predictive.log_density(own, part.values, whole.take(chunk), peak)
            mean[chunk] = predictive.expected(distribution.mean, link.take(chunk))
        mean = recorded(mean, link.variances + sigma**2 / np.reshape(outcome.weights, (-1, 1, 1)))
        return weighted(mean, density, kept_in)

    @property
    def draws(self) -> int:
        return self.mean[0].size

    def result(self, spread: float | np.ndarray, rows: np.ndarray) -> Any:
        """ArviZ's result, where a row's density is that of its standardised y over `spread`."""
        if self.draws < MIN_LOO_DRAWS:
            raise InputError(
                f"loo() needs at least {MIN_LOO_DRAWS} draws, and this fit has {self.draws}. "
                'Fit with more draws, and not with method="map".'
            )
        units = np.bincount(self.group, self.powers * np.log(spread) * np.ones(len(self.group)))
        result = self._smoothed(self.log_density - units[:, None, None], rows)
        # ArviZ's own count would lack the coefficients, which these densities have integrated out.
        result.p = self.in_sample - units.sum() - result.elpd
        # The effective size depends on the model, so models are compared at weights of mean 1.
        by = 1 / np.mean(self.powers)
        result.elpd, result.se, result.elpd_i = by * result.elpd, by * result.se, by * result.elpd_i
        return result

    def _smoothed(self, density: Float[np.ndarray, "k chain draw"], labels: np.ndarray) -> Any:
        import arviz_stats
        import xarray as xr

        # Pareto smoothing refuses tied draws, which fixed scales or a stuck chain give.
        jitter = np.random.default_rng(0).uniform(-1e-9, 1e-9, self.mean.shape[1:])
        each = ("chain", "draw", "row"), np.moveaxis(density + jitter, 0, 2)
        total = ("chain", "draw"), (self.log_density + jitter).sum(0)
        groups = {
            "posterior": xr.Dataset({"total": total}),  # ArviZ reads only its autocorrelation
            "log_likelihood": xr.Dataset({"y": each}, {"row": labels}),
        }
        return arviz_stats.loo(xr.DataTree.from_dict(groups), pointwise=True)

    def prediction(self) -> Prediction:
        if self.draws < MIN_LOO_DRAWS:
            return Prediction(self.mean.mean((1, 2)), None)
        logs = self.log_density.min((1, 2), keepdims=True) - self.log_density
        is_rough = np.full(len(logs), False)
        if len(uneven := np.flatnonzero(logs.min((1, 2)) < -EVEN_WEIGHTS)):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Estimated shape parameter of Pareto")
                result = self._smoothed(self.log_density[uneven], uneven)
            logs[uneven] = result.log_weights.transpose("row", "chain", "draw").to_numpy()
            is_rough[uneven] = ~(result.pareto_k.to_numpy() <= result.good_k)
        weights = softmax(logs, axis=(1, 2))[self.group]
        parts = (weights * self.mean).reshape(len(weights), -1)
        unit, by = ("row", "") if len(logs) == len(parts) else ("level", "by")
        doubts = []
        if is_rough.any():
            where = by_door(python=f" fit.loo({by}).pareto_k is largest for them.", command="")
            doubts.append(
                f"The leave-one-out prediction is rough for {pluralise(is_rough.sum(), unit)} of "
                f"{len(logs):,}, and may be too close to y there, since leaving such a {unit} out "
                f"changes the fit much.{where}"
            )
        if (self.mean >= 0).all() and (count := _rest_on_one_draw(parts).sum()):
            doubts.append(
                f"The leave-one-out prediction of {pluralise(count, 'row')} of {len(parts):,} "
                "rests largely on one draw, and may be far too high."
            )
        advice = ["For exact values, fit again without each."] * bool(doubts)
        return Prediction(parts.sum(1), " ".join(doubts + advice) or None)


def _rest_on_one_draw(parts: Float[np.ndarray, "n draws"]) -> Bool[np.ndarray, " n"]:
    """Given what each draw adds to each mean. A rate is the exponential of η, so it can have a
    heavy tail though the weights, which Pareto's k judges, are even."""
    largest = parts.max(1)
    rest = np.partition(parts, -1, axis=1)[:, :-1].sum(1)
    return largest > LEADING_SHARE * (rest + np.median(rest))


def total_density(log_density: Float[np.ndarray, "n chain draw"]) -> float:
    """Over the rows, of the log of the mean density."""
    return float((logsumexp(log_density, axis=(1, 2)) - np.log(log_density[0].size)).sum())
