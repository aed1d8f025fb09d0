"""The results of a run as arrays on the standardised scale, each computed once."""

from functools import cached_property

import numpy as np
from jaxtyping import Float

from kit._model.scales import DECLARED, SLABS, declared, random_names
from kit._posterior.effects import Effects
from kit._posterior.findings import Findings
from kit._posterior.stream import Stream
from kit._util.threads import one_blas_thread

MIN_CORRELATION = 0.5
TERM_COUNT = "included_terms"
SCALE_ELEMENTS = 2**27  # features × draws in a pass over every scale


class Posterior:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._findings: dict[float, Findings] = {}

    @cached_property
    def effects(self) -> Effects:
        return Effects(self.stream)

    def findings(self, min_correlation: float = MIN_CORRELATION) -> Findings:
        if min_correlation not in self._findings:
            with one_blas_thread():  # further threads would spin for longer than the products take
                self._findings[min_correlation] = Findings(self.effects, min_correlation)
        return self._findings[min_correlation]

    @property
    def scales(self) -> dict[str, Float[np.ndarray, "chain draw"]]:
        """The global scales that the model has, and its family's parameter, by public name."""
        values, distribution = self.stream.scales(), self.stream.distribution()
        scales = {
            declared(name).public_name: values[name] * values.tau ** declared(name).tau_power
            for name in (*DECLARED, *random_names(len(self.stream.problem.rows.random)))
            if name in values.values
        }
        if self.stream.term_counts is not None:
            scales[TERM_COUNT] = self.stream.term_counts
        if distribution is not None and not distribution.has_sigma:
            del scales["sigma"]
        return scales if distribution is None else scales | distribution.own_draws()

    @cached_property
    def shrinkage(self) -> tuple[Float[np.ndarray, " mains"], Float[np.ndarray, "chain draw"]]:
        """The mean of each main scale's κ = 1/(1 + N s²), and draws of m_eff = Σ (1 − κ)."""
        rows, structure = self.stream.problem.rows, self.stream.problem.structure
        mains, information = structure.main_scales, self.stream.model.prior.information
        total, effective = np.zeros(len(mains)), []
        for draw in self.stream.draws(SCALE_ELEMENTS // len(rows.features)):
            variance = (draw.scales.tau * draw.local) ** 2
            if draw.included is not None:
                own = draw.included.first[draw.included.is_main]
                variance[np.unique(structure.scales.start[own])] += draw.scales[SLABS[0]] ** 2
            kappa = 1 / (1 + information * variance[mains])
            total += kappa
            effective.append((1 - kappa).sum())
        return total / len(effective), np.reshape(effective, (len(self.stream.traces), -1))
