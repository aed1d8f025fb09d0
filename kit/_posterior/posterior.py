"""The results of a run as arrays on the standardised scale, each computed once."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kit._model.parameters import DECLARED
from kit._model.terms import Terms
from kit._posterior.effects import Effects
from kit._posterior.grouping import choose_groups
from kit._posterior.mixture import Mixture
from kit._posterior.pooling import GroupTerm, contrast_matrix, singletons
from kit._posterior.stream import Stream

MAX_LFSR, MIN_CORRELATION = 0.005, 0.5
SCALE_ELEMENTS = 2**27  # features × draws in a pass over every scale


class Findings(NamedTuple):
    pooled: list[GroupTerm]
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

    def selected(self) -> list[GroupTerm]:
        pooled, mixture = self.findings()
        return [pooled[at] for at in np.flatnonzero(mixture.false_sign_rates()[0] <= MAX_LFSR)]

    def selected_terms(self) -> Terms:
        """What the tables of single terms select."""
        terms, lfsr = self.effects.terms, self.effects.lfsr
        return terms.take(
            (lfsr <= MAX_LFSR) & (terms.first < len(self.stream.problem.rows.features))
        )

    def selected_only_alone(self) -> list[GroupTerm]:
        """The terms that are selected singly, but are in no selected group."""
        groups, terms = self.selected(), singletons(self.selected_terms())
        return [term for term in terms if not any(each.holds(term) for each in groups)]

    def mixture(self, pooled: list[GroupTerm]) -> Mixture:
        """Groups of one have the very numbers of the effect tables."""
        terms, weights = contrast_matrix(self.stream.problem, pooled)
        at = self.effects.terms.locate(terms)[weights.indices[weights.indptr[:-1]]]
        known = (at >= 0) & [len(each.first) == 1 >= len(each.second) for each in pooled]
        mixture = self.effects.mixture.take(at)
        if not known.all():
            rest = self.stream.mixture(lambda each: each.terms(terms, weights[~known]))
            mixture.means[~known], mixture.variances[~known] = rest
        return mixture

    @property
    def scales(self) -> dict[str, Float[np.ndarray, "chain draw"]]:
        """The global scales that the model has, and its family's parameter, by public name."""
        values, distribution = self.stream.scales(), self.stream.distribution()
        scales = {
            declaration.public_name: values[name] * values.tau**declaration.tau_power
            for name, declaration in DECLARED.items()
            if name in values.values
        }
        if distribution is not None and not distribution.has_sigma:
            del scales["sigma"]
        if distribution is not None and distribution.own_parameter:
            scales[distribution.own_parameter.name] = distribution.parameter
        return scales

    @cached_property
    def shrinkage(self) -> tuple[Float[np.ndarray, " mains"], Float[np.ndarray, "chain draw"]]:
        """The mean of each main effect's κ = 1/(1 + N s²), and draws of m_eff = Σ (1 − κ)."""
        rows, structure = self.stream.problem.rows, self.stream.problem.structure
        mains, information = structure.main_features, self.stream.model.prior.information
        every = self.stream.every(SCALE_ELEMENTS // len(rows.features))
        total, effective = np.zeros(len(mains)), []
        for trace in self.stream.traces:
            for draw in trace.draws(every):
                kappa = 1 / (1 + information * (draw.scales.tau * draw.local[mains]) ** 2)
                total += kappa
                effective.append((1 - kappa).sum())
        return total / len(effective), np.reshape(effective, (len(self.stream.traces), -1))
