"""The results of a run as arrays on the standardised scale, each computed once."""

from functools import cached_property, partial

import numpy as np
from jaxtyping import Float

from kit._model.parameters import DECLARED, SLABS, declared, random_names
from kit._model.terms import Terms
from kit._posterior.candidates import candidates, likely_numbers
from kit._posterior.credible_sets import credible_findings, credible_groups
from kit._posterior.effects import Effects
from kit._posterior.findings import Findings
from kit._posterior.grouping import choose_groups
from kit._posterior.mixture import Mixture
from kit._posterior.pooling import Groups, GroupTerm, contrast_matrix, singletons
from kit._posterior.stream import Stream

MAX_LFSR, MIN_CORRELATION = 0.005, 0.5
TERM_COUNT = "included_terms"
SCALE_ELEMENTS = 2**27  # features × draws in a pass over every scale


class Posterior:
    """`leads_with_findings` if it is judged by its findings, and not by its groups."""

    def __init__(self, stream: Stream, leads_with_findings: bool = False) -> None:
        self.stream, self.leads_with_findings = stream, leads_with_findings
        self._pooled: dict[tuple[float, float], list[GroupTerm]] = {}
        self._groups: dict[tuple, Groups] = {}
        self._findings: dict[float, Findings] = {}

    @cached_property
    def effects(self) -> Effects:
        return Effects(self.stream)

    def groups(
        self, min_correlation: float = MIN_CORRELATION, max_lfsr: float = MAX_LFSR
    ) -> Groups:
        """Of single columns, without the curves."""
        pooled = self.pooled(min_correlation, max_lfsr)
        known = self._known(pooled, min_correlation)
        return Groups(pooled, known.mixture.take(slice(len(pooled))))

    def _known(self, pooled: list[GroupTerm], min_correlation: float) -> Groups:
        """These groups, and then the findings that they are likely to lead to. A further sum costs
        little in a pass over the draws, and a further pass would factorise every draw again."""
        if (key := (*pooled, min_correlation)) not in self._groups:
            wanted = pooled
            if self.effects.inclusion is None and not all(each.is_single for each in pooled):
                likely = likely_numbers(self.effects, pooled, min_correlation, MAX_LFSR)
                wanted = pooled + [each for each in likely if each not in pooled]
            self._groups[key] = Groups(wanted, self.mixture(wanted))
        return self._groups[key]

    def pooled(
        self, min_correlation: float = MIN_CORRELATION, max_lfsr: float = MAX_LFSR
    ) -> list[GroupTerm]:
        """Those of `groups`, with no pass over the draws for their effects."""
        key, effects = (min_correlation, max_lfsr), self.effects
        if key not in self._pooled:
            self._pooled[key] = (
                choose_groups(effects, effects.is_listed, *key)
                if effects.inclusion is None
                else credible_groups(effects, *key)
            )
        return self._pooled[key]

    def findings(self, min_correlation: float = MIN_CORRELATION) -> Findings:
        if min_correlation not in self._findings:
            self._findings[min_correlation] = self._found(min_correlation)
        return self._findings[min_correlation]

    def _found(self, min_correlation: float) -> Findings:
        effects = self.effects
        if effects.inclusion is not None:
            listed = credible_findings(effects, min_correlation, MAX_LFSR)
            return Findings(effects, listed, self.mixture)
        if self.stream.variables.is_curve.any():
            pooled = choose_groups(effects, effects.is_shrunk, min_correlation, MAX_LFSR)
        else:
            pooled = self.pooled(min_correlation)
        known = self._known(pooled, min_correlation)
        lfsr = known.mixture.take(slice(len(pooled))).false_sign_rates()[0]
        listed = candidates(effects, pooled, lfsr, min_correlation, MAX_LFSR)
        return Findings(effects, listed, partial(known.reused, self.mixture))

    def selected(self) -> list[GroupTerm]:
        pooled, mixture = self.groups()
        return [pooled[at] for at in np.flatnonzero(mixture.false_sign_rates()[0] <= MAX_LFSR)]

    def selected_terms(self) -> Terms:
        """What the tables of single terms select."""
        return self.effects.terms.take((self.effects.lfsr <= MAX_LFSR) & self.effects.is_listed)

    def selected_only_alone(self) -> list[GroupTerm]:
        """The terms that are selected singly, but are in no selected group."""
        groups, terms = self.selected(), singletons(self.selected_terms())
        return [term for term in terms if not any(each.holds(term) for each in groups)]

    def mixture(self, pooled: list[GroupTerm]) -> Mixture:
        """Groups of one have the very numbers of the effect tables."""
        terms, weights = contrast_matrix(self.stream.problem, pooled)
        at = self.effects.terms.locate(terms)[weights.indices[weights.indptr[:-1]]]
        known = (at >= 0) & np.array([each.is_single for each in pooled], bool)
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
            declared(name).public_name: values[name] * values.tau ** declared(name).tau_power
            for name in (*DECLARED, *random_names(len(self.stream.problem.rows.random)))
            if name in values.values
        }
        if self.stream.model.setup.inclusion is not None:
            scales[TERM_COUNT] = self.stream.unit_counts()
        if distribution is not None and not distribution.has_sigma:
            del scales["sigma"]
        return scales if distribution is None else scales | distribution.own_draws()

    @cached_property
    def shrinkage(self) -> tuple[Float[np.ndarray, " mains"], Float[np.ndarray, "chain draw"]]:
        """The mean of each main scale's κ = 1/(1 + N s²), and draws of m_eff = Σ (1 − κ)."""
        rows, structure = self.stream.problem.rows, self.stream.problem.structure
        mains, information = structure.main_scales, self.stream.model.prior.information
        every = self.stream.every(SCALE_ELEMENTS // len(rows.features))
        total, effective = np.zeros(len(mains)), []
        for trace in self.stream.traces:
            for draw in trace.draws(every):
                variance = (draw.scales.tau * draw.local) ** 2
                if draw.included is not None:
                    own = draw.included.first[draw.included.is_main]
                    variance[np.unique(structure.scales.start[own])] += draw.scales[SLABS[0]] ** 2
                kappa = 1 / (1 + information * variance[mains])
                total += kappa
                effective.append((1 - kappa).sum())
        return total / len(effective), np.reshape(effective, (len(self.stream.traces), -1))
