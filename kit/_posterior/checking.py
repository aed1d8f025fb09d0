"""How well the model fits: leave-one-out densities, and the shares of the variance."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

from kit._data.names import pluralise, warn
from kit._errors import InputError
from kit._model.families.gaussian import Gaussian
from kit._model.terms import chunks
from kit._posterior import predictive
from kit._posterior.mixture import Mixture
from kit._posterior.stream import TABLE_DRAWS, Stream

LOO_DRAWS, LOO_ELEMENTS = 1_000, 2**25
MIN_LOO_DRAWS = 32  # Pareto smoothing needs a tail to fit
VARIANCE_DRAWS = 400


class LeftOut(NamedTuple):
    """Each row as predicted from the others, given each draw of the scales.

    The coefficients are integrated out in closed form. Importance sampling has only to correct
    for what a row says about the scales, which is little. For a family, the other rows count
    through their working data, and the row's own likelihood is integrated numerically.
    """

    mean: Float[np.ndarray, "n chain draw"]
    log_density: Float[np.ndarray, "n chain draw"]
    in_sample: float  # the summed log predictive density of the rows, with none left out

    @classmethod
    def of(cls, stream: Stream) -> "LeftOut":
        rows, outcome = stream.problem.rows, stream.sampler.outcome
        limit = TABLE_DRAWS if stream.has_coefficients else LOO_DRAWS
        limit = max(min(limit, LOO_ELEMENTS // rows.size), 4 * MIN_LOO_DRAWS)
        sigma = stream.scales(limit).sigma
        fitted = stream.mixture(lambda each: each.rows(rows), limit)
        response, precision = stream.observed(limit)
        noise = sigma**2 / precision
        free_share = (1 - fitted.variances / noise).clip(min=1e-12)  # 1 − leverage
        mean = response - (response - fitted.means) / free_share
        law = stream.law(limit)
        if law is None or outcome is None:
            density = Gaussian(sigma=np.sqrt(noise / free_share)).log_density(response, mean)
            kept_in = Gaussian(sigma=np.sqrt(noise + fitted.variances)).log_density(
                response, fitted.means
            )
            return cls(mean, density, _total(kept_in))
        y, trials, shift = (
            v[:, None, None] for v in (outcome.values, outcome.trials, outcome.shift)
        )
        link, density = Mixture(shift + mean, fitted.variances / free_share), np.empty_like(mean)
        whole, kept_in = Mixture(shift + fitted.means, fitted.variances), np.empty_like(mean)
        for chunk in chunks(rows.size, 64 * sigma.size):
            own, peak = replace(law, trials=trials[chunk]), shift[chunk] + fitted.means[chunk]
            density[chunk] = predictive.log_density(own, y[chunk], link.take(chunk), peak)
            kept_in[chunk] = predictive.log_density(own, y[chunk], whole.take(chunk), peak)
            mean[chunk] = predictive.expected(law.mean, link.take(chunk))
        return cls(mean, density, _total(kept_in))

    @property
    def draws(self) -> int:
        return self.mean[0].size

    def result(self, spread: float, rows: np.ndarray) -> Any:
        """ArviZ's result, for a response that is `spread` times the standardised one."""
        import arviz_stats
        import xarray as xr

        if self.draws < MIN_LOO_DRAWS:
            raise InputError(
                f"loo() needs at least {MIN_LOO_DRAWS} draws, and this fit has {self.draws}. "
                'Fit with more draws, and not with method="map".'
            )
        # Pareto smoothing refuses tied draws, which fixed scales or a stuck chain give.
        jitter = np.random.default_rng(0).uniform(-1e-9, 1e-9, self.mean.shape[1:])
        density = np.moveaxis(self.log_density + jitter, 0, 2) - np.log(spread)
        groups = {
            # ArviZ reads only the autocorrelation from this group.
            "posterior": xr.Dataset({"total": (("chain", "draw"), density.sum(2))}),
            "log_likelihood": xr.Dataset({"y": (("chain", "draw", "row"), density)}, {"row": rows}),
        }
        result = arviz_stats.loo(xr.DataTree.from_dict(groups), pointwise=True)
        # ArviZ's own count would lack the coefficients, which these densities have integrated out.
        result.p = self.in_sample - len(rows) * np.log(spread) - result.elpd
        return result

    def prediction(self) -> Float[np.ndarray, " n"]:
        if self.draws < MIN_LOO_DRAWS:
            return self.mean.mean((1, 2))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Estimated shape parameter of Pareto")
            result = self.result(1.0, np.arange(len(self.mean)))
        if unreliable := int((result.pareto_k > result.good_k).sum()):
            warn(
                f"The leave-one-out prediction is rough for {pluralise(unreliable, 'row')} of "
                f"{len(self.mean):,}, and may be too close to y there, since leaving such a row "
                "out changes the fit much. fit.loo().pareto_k is largest for them. For exact "
                "values, fit again without each."
            )
        weights = np.exp(result.log_weights.transpose("row", "chain", "draw").to_numpy())
        return (weights * self.mean).sum((1, 2)) / weights.sum((1, 2))


def _total(log_density: Float[np.ndarray, "n chain draw"]) -> float:
    """Over the rows, of the log of the mean density."""
    return float((logsumexp(log_density, axis=(1, 2)) - np.log(log_density[0].size)).sum())


def variance_shares(stream: Stream) -> Float[np.ndarray, "4 draws"]:
    """Of covariates, main effects, products and noise. Each draw's shares add up to 1."""
    limit = TABLE_DRAWS if stream.has_coefficients else VARIANCE_DRAWS
    if stream.scales().sigma.size == 1:  # a mode: only the coefficients vary
        stream = replace(stream, traces=stream.traces * 100)
    *parts, whole = stream.sample(lambda each: each.parts(), 0, limit).reshape(-1, 4).T
    if len(stream.problem.rows.fixed) == 1:  # the intercept varies by rounding alone
        parts[0] = np.zeros_like(whole)
    noise = stream.scales(limit).sigma.ravel() ** 2 * np.mean(1 / stream.problem.observed.precision)
    law, outcome = stream.law(limit), stream.sampler.outcome
    if law is not None and outcome is not None:
        noise = np.ravel(law.link_variance(outcome.values))
    explained = whole / (whole + noise)
    return np.vstack([explained * parts / np.sum(parts, 0), 1 - explained])
