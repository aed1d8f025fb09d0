"""The evidence for stand-ins where no effect is exactly zero: its size in each draw."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array
from scipy.special import ndtr

from kit._posterior.effects import Effects
from kit._posterior.mixture import Mixture
from kit._search.scores import largest
from kit._util.arrays import TINY, chunks

FAINT = 0.1  # the mean z² of an effect of three standard errors, in one draw of a hundred
FREEST = 128  # terms, with which a group may share an effect even if they cannot join it
ALIKE = 0.5  # the correlation from which they count


class SizeEvidence:
    """An `Evidence`. A unit's size is measured along its mean shape, in standard errors of least
    squares. It needs no covariance between terms, and so is rough."""

    doubt, leading_doubt = 0.005, 0.01  # being rough, it must not blur a group for less

    def __init__(self, effects: Effects) -> None:
        stream, is_shrunk = effects.stream, effects.is_shrunk
        self._problem, self._terms = stream.problem, effects.terms.take(is_shrunk)
        survey, sigma = effects.survey.take(is_shrunk), effects.survey_sigma.ravel()
        self._mean, self.chains = survey.mean, len(stream.traces)
        self._means = survey.means.reshape(self._terms.size, -1) / sigma
        self._variances = survey.variances.reshape(self._terms.size, -1) / sigma**2
        by_variable = self._terms.of_variables(stream.variables.start)
        self.units = by_variable.unique()
        self._members = self.units.picker(by_variable).T.tocsr()
        self._information = information = effects.information[is_shrunk]
        self._freest = largest(self._variances.mean(1) * information, FREEST)
        self._freest_columns = self._problem.rows.columns(self._terms.take(self._freest))
        weights = self._mean * information
        lengths = np.sqrt(self._members @ (weights * self._mean)).clip(min=TINY)
        z, sd = self._along(self._members, weights / (self._members.T @ lengths))
        self.rates = 1 - Mixture(z[:, None], sd[:, None] ** 2).false_rates().p_false
        # A locus that many markers share has large effects and low rates. Heavy shrinkage gives
        # the opposite.
        strengths = (z**2).mean(1) + self.rates
        self.seeds, self.is_faint = np.argsort(-strengths, kind="stable"), strengths < FAINT

    def contest(self, seed: int, near: Int[np.ndarray, " n"]) -> "_SizeContest":
        """Each unit's size is now measured along the seed's mean shape."""
        rows, precision = self._problem.rows, self._problem.observed.precision
        own, members = self._members[[seed]].indices, self._members[near]
        shape = rows.combine(self._terms.take(own), self._mean[own])
        shape -= np.average(shape, weights=precision)
        shape *= precision / np.sqrt(shape**2 @ precision).clip(min=TINY)
        weights = np.zeros(self._terms.size)
        for at in (members.indices[chunk] for chunk in chunks(members.nnz, rows.size)):
            weights[at] = rows.columns(self._terms.take(at)) @ shape
        outside = (self._freest_columns @ shape) * ~np.isin(self._freest, members.indices)
        outside *= outside**2 >= ALIKE**2 * self._information[self._freest]
        variance = outside**2 @ self._variances[self._freest]
        return _SizeContest(*self._along(members, weights), variance)

    def _along(self, members: csr_array, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the sd, in each draw, of each unit's weighted sum of its terms."""
        weighted = csr_array(members * weights)
        return weighted @ self._means, np.sqrt(weighted.power(2) @ self._variances)


class _SizeContest(NamedTuple):
    z: Float[np.ndarray, "u draws"]
    sd: Float[np.ndarray, "u draws"]
    outside: Float[np.ndarray, " draws"]  # the variance of all other terms, along that shape

    def missing(self, is_member: Bool[np.ndarray, " u"]) -> Float[np.ndarray, " draws"]:
        # The data fix the total of all the terms to one standard error, so the members' sum is as
        # uncertain as the others' share. The members' own sds bound it, exactly so for one member.
        own, others = self.sd[is_member], self.outside + (self.sd[~is_member] ** 2).sum(0)
        spread = np.sqrt(1 + others).clip(2 * own.max(0) - own.sum(0), own.sum(0))
        return 2 * ndtr(-self.z[is_member].sum(0) / (spread + 1e-100))

    def gains(self, missing: Float[np.ndarray, " draws"]) -> Float[np.ndarray, " u"]:
        """A near copy with the opposite effect helps too, by taking its variance along."""
        return (self.z.clip(min=0) + self.sd) @ missing

    def may_offset(self, is_member: Bool[np.ndarray, " u"]) -> Bool[np.ndarray, " u"]:
        """One that does so makes the members' sum uncertain, which `missing` has seen."""
        return np.full(len(is_member), False)
