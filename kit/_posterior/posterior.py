"""The results of a run as arrays on the standardised scale, each computed once."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.parameters import DECLARED
from kit._model.terms import TermList
from kit._posterior.effects import Effects
from kit._posterior.grouping import choose_groups
from kit._posterior.mixture import Mixture
from kit._posterior.pooling import Pooled, expand, singletons
from kit._posterior.stream import Stream

MAX_LFSR, MIN_CORRELATION = 0.005, 0.5
SCALE_ELEMENTS = 2**27  # features × draws in a pass over every scale


class Findings(NamedTuple):
    pooled: list[Pooled]
    mixture: Mixture


class Posterior:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._findings: dict[tuple[float, float], Findings] = {}

    @cached_property
    def effects(self) -> Effects:
        return Effects(self.stream)

    def findings(
        self, min_correlation: float = MIN_CORRELATION, max_lfsr: float = MAX_LFSR
    ) -> Findings:
        key = min_correlation, max_lfsr
        if key not in self._findings:
            pooled = choose_groups(self.effects, min_correlation, max_lfsr)
            self._findings[key] = Findings(pooled, self.mixture(pooled))
        return self._findings[key]

    def selected(self) -> list[Pooled]:
        pooled, mixture = self.findings()
        return [pooled[at] for at in np.flatnonzero(mixture.false_sign_rates()[0] <= MAX_LFSR)]

    def selected_terms(self) -> TermList:
        """What the tables of single terms select."""
        terms, lfsr = self.effects.terms, self.effects.lfsr
        return terms.take(
            (lfsr <= MAX_LFSR) & (terms.first < len(self.stream.problem.rows.features))
        )

    def selected_only_alone(self) -> list[Pooled]:
        """The terms that are selected singly, but are in no selected group."""
        groups, terms = self.selected(), singletons(self.selected_terms())
        return [term for term in terms if not any(each.holds(term) for each in groups)]

    def mixture(self, pooled: list[Pooled]) -> Mixture:
        """Groups of one have the very numbers of the effect tables."""
        terms, weights = expand(self.stream.problem, pooled)
        at = self.effects.terms.locate(terms)[weights.indices[weights.indptr[:-1]]]
        known = (at >= 0) & [len(each.first) == 1 >= len(each.second) for each in pooled]
        mixture = self.effects.mixture.take(at)
        if not known.all():
            rest = self.stream.mixture(lambda each: each.terms(terms, weights[~known]))
            mixture.means[~known], mixture.variances[~known] = rest
        return mixture

    @property
    def scales(self) -> dict[str, Float[np.ndarray, "chain draw"]]:
        """The global scales that the model has, and its family's nuisance, by public name."""
        sampler, values, law = self.stream.sampler, self.stream.scales(), self.stream.law()
        # σ and τ₁ are shown even if they are fixed.
        shown = sampler.prior.free._replace(sigma=law is None or law.has_sigma, tau=True)
        scales = {
            each.public_name: value * values.tau**each.tau_power
            for each, value, is_shown in zip(DECLARED, values, shown, strict=True)
            if is_shown
        }
        if law is not None and law.own_nuisance:
            scales[law.own_nuisance.name] = law.nuisance
        return scales

    @cached_property
    def shrinkage(self) -> tuple[Float[np.ndarray, " mains"], Float[np.ndarray, "chain draw"]]:
        """The mean of each main effect's κ = 1/(1 + N s²), and draws of m_eff = Σ (1 − κ)."""
        rows, _, structure = self.stream.problem
        mains = structure.main_features
        every = self.stream.every(SCALE_ELEMENTS // len(rows.features))
        total, effective = np.zeros(len(mains)), []
        for trace in self.stream.traces:
            for scales, local, *_ in trace.draws(every):
                kappa = 1 / (
                    1 + self.stream.sampler.prior.information * (scales.tau * local[mains]) ** 2
                )
                total += kappa
                effective.append((1 - kappa).sum())
        return total / len(effective), np.reshape(effective, (len(self.stream.traces), -1))
