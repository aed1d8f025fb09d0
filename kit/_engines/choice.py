"""Which engine samples a model, and which reads its draws."""

from importlib import import_module

from kit._data.data import Design
from kit._engines.base import Sampler
from kit._engines.horseshoe.read import HorseshoeStream, with_active_terms
from kit._engines.spike.read import SpikeStream
from kit._model.trace import Trace
from kit._options import Options, Solver
from kit._posterior.stream import Stream
from kit._setup import Model


def build_sampler(options: Options, model: Model) -> Sampler:
    """This is where JAX and numba are first imported."""
    is_explicit = model.setup.solver is Solver.EXPLICIT
    name = "spike" if model.setup.inclusion else "reference" if is_explicit else "horseshoe"
    return import_module(f"kit._engines.{name}.build").sampler(options, model)


def read_draws(design: Design, model: Model, traces: list[Trace], n_jobs: int | None) -> Stream:
    reader = HorseshoeStream if model.setup.inclusion is None else SpikeStream
    variables = design.encoding.variables
    return reader(with_active_terms(model, traces), traces, n_jobs, variables, design.rotation)
