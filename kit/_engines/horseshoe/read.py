"""Reading the draws of a continuous prior: the horseshoe's, and those of the reference."""

from dataclasses import replace

import numpy as np

from kit._model.terms import Terms
from kit._model.trace import Trace
from kit._options import Solver
from kit._posterior.shortlist import shortlist
from kit._posterior.stream import Stream
from kit._search.active_set import split_by_draws
from kit._setup import Model
from kit._solvers.base import Conditioner
from kit._solvers.weight_conditioner import SampledConditioner, WeightConditioner
from kit._solvers.weight_space import WeightSpace

FROZEN_DRAWS = 50  # a chain; a shorter one may leave a scale alone by chance


class HorseshoeStream(Stream):
    def conditioner(self, trace: Trace) -> Conditioner:
        model = self.model
        if trace.coefficients.size:
            return SampledConditioner(model.problem, trace)
        if self.uses_kernel:
            small = 1 / trace.scales.tau.max() if model.prior.has_locals else np.inf
            return self.kernel_conditioner(trace, small)
        likelihood = model.likelihood
        assert isinstance(likelihood, WeightSpace)
        return WeightConditioner(model.problem, likelihood.statistics, likelihood.weak_terms)

    def shortlist(self) -> Terms:
        return shortlist(self)

    @property
    def has_frozen_scales(self) -> bool:
        """If no run of compiled moves is accepted, NUTS still moves the head, and the global scales
        can seem to have mixed. Every sweep then changes the same few local scales."""
        if not self.model.prior.has_locals or self.traces[0].size < FROZEN_DRAWS:
            return False
        return any(
            len(np.unique(trace.changed)) <= min(trace.change_counts.max(), len(trace.before) - 1)
            for trace in self.traces
        )


def with_active_terms(model: Model, traces: list[Trace]) -> Model:
    """Under `method="active"`, the draws decide which terms are read together."""
    if model.setup.solver is not Solver.ACTIVE or model.setup.split is not None:
        return model
    strong, split = split_by_draws(model.scorer, traces)
    return replace(model, split=split, strong=strong)
