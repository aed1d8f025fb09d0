"""The posterior from explicit columns, in the user's units. Of a fit it takes only the scales."""

import itertools
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.stats import norm
from threadpoolctl import threadpool_limits


def summarise(means, variances, level):
    """Mean, sd, lower, upper and lfsr of an equal mixture of Gaussians."""
    sds = np.sqrt(variances)

    def quantile(share):
        bracket = (means - 9 * sds).min(), (means + 9 * sds).max()
        return brentq(lambda x: norm.cdf(x, means, sds).mean() - share, *bracket, xtol=1e-15)

    sd = np.sqrt(np.mean(variances + (means - means.mean()) ** 2))
    lfsr = min(norm.cdf(0, means, sds).mean(), norm.sf(0, means, sds).mean())
    return means.mean(), sd, quantile((1 - level) / 2), quantile((1 + level) / 2), lfsr


class Oracle:
    """For a standardised fit of an array, with all pairs. Term 0 is the intercept less y's mean."""

    def __init__(self, fit, X, y):
        self.X, self.y, d = X, y, X.shape[1]
        self.a, self.b = np.triu_indices(d, 1)
        names = [f"x{i}" for i in range(d)]
        self.names = ["intercept", *names, *itertools.combinations(names, 2)]
        self.columns, self.priors, self.noises = self.expand(X), [], []
        for trace in fit._analysis.stream.traces:
            for draw in trace.draws():
                scales, local = draw.scales, draw.local
                s, sigma = scales.tau * local / X.std(0), scales.sigma * y.std()
                sds = [10 * y.std()], sigma * s, sigma * scales.rho * s[self.a] * s[self.b]
                self.priors.append(np.concatenate(sds) ** 2)
                self.noises.append(sigma**2)
        self.noises = np.array(self.noises)

    def expand(self, X):
        X = X - self.X.mean(0)
        return np.column_stack([np.ones(len(X)), X, X[:, self.a] * X[:, self.b]])

    def weights(self, *terms):
        """A row for each term, or for each {term: weight}."""
        rows = np.zeros((len(terms), len(self.names)))
        for row, term in zip(rows, terms, strict=True):
            for name, weight in term.items() if isinstance(term, dict) else [(term, 1)]:
                row[self.names.index(name)] = weight
        return rows

    @cached_property
    def _inverses(self):
        """Of the covariance of y, at each draw."""
        identity = np.eye(len(self.y))
        return [
            np.linalg.inv((self.columns * prior) @ self.columns.T + noise * identity)
            for prior, noise in zip(self.priors, self.noises, strict=True)
        ]

    @threadpool_limits.wrap(1)
    def every_term(self):
        """Means and variances, each (term, draw)."""
        parts = []
        for prior, inverse in zip(self.priors, self._inverses, strict=True):
            cross = self.columns * prior
            gain = inverse @ cross
            parts.append(((self.y - self.y.mean()) @ gain, prior - (cross * gain).sum(0)))
        return np.transpose(parts, (1, 2, 0))

    @threadpool_limits.wrap(1)
    def joint(self, weights):
        """Means (draw, row) and covariances (draw, row, row) of weights @ coefficients."""
        means, covariances = [], []
        for prior, noise, inverse in zip(self.priors, self.noises, self._inverses, strict=True):
            gain = (weights * prior) @ self.columns.T @ inverse
            means.append(gain @ (self.y - self.y.mean()))
            # Joseph's form: a sum of squares, which rounding cannot make indefinite.
            missed = weights - gain @ self.columns
            covariances.append((missed * prior) @ missed.T + noise * gain @ gain.T)
        return np.array(means), np.array(covariances)

    def table(self, weights, level, observed=False):
        means, covariances = self.joint(weights)
        variances = np.einsum("dtt->td", covariances) + observed * self.noises
        return np.array([summarise(*each, level) for each in zip(means.T, variances, strict=True)])

    def assert_draws_follow(self, draws, weights, observed=False):
        """Given its scales each draw is Gaussian, so whitened they are independent N(0, 1)."""
        means, covariances = self.joint(weights)
        covariances += observed * self.noises[:, None, None] * np.eye(len(weights))
        errors = np.reshape(draws, means.shape) - means
        white = np.linalg.solve(np.linalg.cholesky(covariances), errors[..., None])[..., 0]
        count, identity = len(white), np.eye(len(weights))
        assert np.abs(white.mean(0)).max() < 4.5 / np.sqrt(count)
        excess = (white.T @ white / count - identity) / np.sqrt((1 + identity) / count)
        assert np.abs(excess).max() < 4.5
