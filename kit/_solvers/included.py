"""Effects and predictions from draws of the spike-and-slab prior, which each list their terms."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from kit._model.problem import DesignMatrix, Problem
from kit._model.terms import Terms
from kit._model.trace import Draw, Trace
from kit._solvers.base import Joint, LinearFunctional, Moments, Sampleable
from kit._solvers.basis import Basis
from kit._solvers.function_conditional import FunctionConditioner
from kit._solvers.new_levels import with_new_levels
from kit._solvers.sampled import Sampled, SampledFunctional
from kit._solvers.weight_conditional import WeightConditional, WeightConditioner


class IncludedConditioner:
    """A `Conditioner` for draws that hold the coefficients of their terms."""

    def __init__(self, problem: Problem, trace: Trace) -> None:
        included, unpenalised = trace.included, problem.unpenalised_terms
        assert included is not None
        self.problem, seen = problem, included.terms.unique()
        self.listed = Terms.join(unpenalised, seen)
        effects = included.effects, seen.locate(included.terms), included.starts
        self.coefficients = hstack(
            [
                csr_array(trace.coefficients[:, : unpenalised.size]),
                csr_array(effects, (trace.size, seen.size)),
            ],
            format="csr",
        )

    def condition(self, draw: Draw) -> Any:
        return Sampled(draw)

    def terms(self, terms: Terms, weights: csr_array | None = None) -> LinearFunctional:
        picker = self.listed.picker(terms)
        values = (self.coefficients @ (picker if weights is None else weights @ picker).T).toarray()
        return SampledFunctional(lambda draw: values[draw.number])

    def rows(self, rows: DesignMatrix) -> LinearFunctional:
        basis = Basis.of(rows, self.problem.unpenalised_terms)

        def total(draw: Draw) -> np.ndarray:
            assert draw.included is not None
            return basis.combine(draw.coefficients) + rows.combine(draw.included, draw.effects)

        return with_new_levels(SampledFunctional(total), rows)

    def variance_components(self) -> Sampleable:
        rows, orders = self.problem.rows, np.arange(1, 3 + self.problem.structure.has_triples)
        basis = Basis.of(rows, self.problem.unpenalised_terms)
        sizes = [basis.terms.size, *(each.size for each in rows.random)]
        masks = np.eye(len(sizes)).repeat(sizes, axis=1)

        def variances(draw: Draw) -> np.ndarray:
            assert draw.included is not None
            others = basis.combine(masks * draw.coefficients)
            own = (draw.included.order == orders[:, None]) * draw.effects
            parts = np.vstack([others[0], own @ rows.columns(draw.included), others[1:]])
            return np.append(parts.var(1), parts.sum(0).var())

        return SampledFunctional(variances)


class KinshipConditioner(IncludedConditioner):
    """The draws do not hold the effects of relatives, so whatever needs those is conditioned on."""

    @cached_property
    def kernel(self) -> FunctionConditioner:
        return FunctionConditioner(self.problem, np.inf)

    def condition(self, draw: Draw) -> Any:
        return _LazyConditional(self, draw)

    def rows(self, rows: DesignMatrix) -> LinearFunctional:
        return self.kernel.rows(rows)

    def variance_components(self) -> Sampleable:
        return self.kernel.variance_components()


class _LazyConditional:
    def __init__(self, conditioner: KinshipConditioner, draw: Draw) -> None:
        self.conditioner, self.draw = conditioner, draw

    @cached_property
    def factor(self) -> Any:
        return self.conditioner.kernel.condition(self.draw).factor


class IntegratedConditioner(NamedTuple):
    """A `Conditioner` in weight space, with each draw's coefficients integrated out."""

    problem: Problem

    def condition(self, draw: Draw) -> "_Integrated":
        assert draw.included is not None
        basis = Basis.of(
            self.problem.rows, Terms.join(self.problem.unpenalised_terms, draw.included)
        )
        inner = WeightConditioner(self.problem, basis.inner_products(self.problem.observed), None)
        return _Integrated(draw, inner, inner.condition(draw))

    def terms(self, terms: Terms, weights: csr_array | None = None) -> LinearFunctional:
        return _AtEachDraw(lambda inner: inner.terms(terms, weights))

    def rows(self, rows: DesignMatrix) -> LinearFunctional:
        return _AtEachDraw(lambda inner: inner.rows(rows))

    def variance_components(self) -> Sampleable:
        return _AtEachDraw(WeightConditioner.variance_components)


class _Integrated(NamedTuple):
    draw: Draw
    conditioner: WeightConditioner
    conditional: WeightConditional


class _AtEachDraw(NamedTuple):
    ask: Callable[[WeightConditioner], Any]

    def moments(self, at: _Integrated) -> Moments:
        return self.ask(at.conditioner).moments(at.conditional)

    def joint(self, at: _Integrated) -> Joint:
        return self.ask(at.conditioner).joint(at.conditional)

    def sample(self, at: _Integrated, rng: np.random.Generator) -> np.ndarray:
        return self.ask(at.conditioner).sample(at.conditional, rng)
