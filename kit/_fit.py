"""From data to a `Fit`."""

import importlib
import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ParamSpec, Protocol

import numpy as np

from kit._adapt.choose import Chosen, choose
from kit._checks.caveat import Caveat
from kit._checks.convergence import has_mixed, shortfall
from kit._checks.data import data_caveats
from kit._data.data import Data
from kit._engines.choice import build_sampler
from kit._errors import InputError, Option
from kit._fitting.record import Record
from kit._fitting.run import Run, Runner, rounds
from kit._fitting.scan_watch import SELECTING, ScanWatch
from kit._fitting.time_limit import TimeLimit, WarmupBudget
from kit._io.checkpoint import Writer, resume
from kit._io.netcdf import as_path
from kit._io.scan_checkpoint import ScanKeeper
from kit._options import HELP, NOT_KEPT, Options, Solver
from kit._posterior.posterior import Posterior
from kit._result import Fit, checked, interrupted, posterior_of
from kit._search.pair_scan import Search
from kit._setup import Model, Setup
from kit._util import stopping
from kit._util.names import warn
from kit._util.progress import Progress

Keywords = ParamSpec("Keywords")


class _FitFunction(Protocol[Keywords]):
    def __call__(self, X: Any, y: Any, *args: Keywords.args, **kwargs: Keywords.kwargs) -> Fit: ...


def _with_keywords_of(
    record: Callable[Keywords, Options],
) -> Callable[[Callable[..., Fit]], _FitFunction[Keywords]]:
    """Shows the record's fields in place of `**keywords`: to editors by the annotation, and to
    `help` by the signature and the docstring."""

    def decorate(function: Any) -> Any:
        own = inspect.signature(function)
        X, y, _ = own.parameters.values()
        keywords = inspect.signature(record).parameters.values()
        function.__signature__ = own.replace(parameters=[X, y, *keywords])
        lines = (f"    {name}: {text}".replace("\n", "\n        ") for name, text in HELP.items())
        function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("{}", "\n".join(lines))
        return function

    return decorate


@_with_keywords_of(Options)
def fit(X: Any, y: Any, **keywords: Any) -> Fit:
    """Find the main effects and the pairs that explain `y`.

    Args:
        X: A 2-D array, a SciPy sparse matrix, a pandas or Polars frame, or `kit.Genotypes`. An
            array's columns are named `x0`, `x1`, …. Categories become indicators, as `contrasts`
            says.
        y: The response: a value for each row, or the name of a frame's column. So are `trials`,
            `offset`, `censored`, `entry`, `strata` and both kinds of weights, and `trials` may be
            one number for all. Beside genotypes, a Series is matched by sample id.
    {}

    Raises:
        kit.InputError: The data or an argument cannot be used, or the time limit is too short for
            the search for pairs, or for a warm-up that may not be shortened.
        kit.Interrupted: On Ctrl-C. Its `fit` has the draws so far, or is None.

    Warns:
        UserWarning: The data look wrong, as with a code for missing values or copied rows.
        kit.ConvergenceWarning: The chains have not converged. The fit is still returned.
    """
    (options, keywords), fitting = checked_keywords("fit", keywords), None
    limit = TimeLimit(options.time_limit)
    path = None if options.checkpoint is None else as_path("checkpoint", options.checkpoint)
    try:
        with Progress(options.progress) as progress:
            progress.begin("reading the data")
            data, options, choices = choose(X, y, keywords, Search(n_jobs=options.n_jobs))
            keeper = None if path is None else ScanKeeper(path)
            watch = ScanWatch(progress, limit, keeper)
            search = Search(watch, options.n_jobs, options.search, keeper)
            saved = None if path is None else resume(path, data, options)
            of_data = data_caveats(data, options.real_values)
            for caveat in of_data:  # now, and not after minutes of sampling
                warn(caveat.text)
            progress.begin(SELECTING)
            setup = saved.setup if saved else _plan(data, options, search)
            fitting = _Fitting(Chosen(data, options, choices), setup, of_data, limit)
            return checked(fitting.run(saved, path, progress), progress)
    except KeyboardInterrupt as interrupt:
        raise interrupted(fitting.so_far() if fitting else None) from interrupt


def checked_keywords(function: str, keywords: dict[str, Any]) -> tuple[Options, dict[str, Any]]:
    """Also returns them as they were checked, since a generator can be read only once."""
    for name, value in keywords.items():
        if name not in HELP:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")
        if value is NOT_KEPT:
            raise InputError(f"the saved fit did not keep its {Option(name)}. Give it again.")
    options = Options(**keywords)
    return options, {
        k: v if v is None or v is False else getattr(options, k) for k, v in keywords.items()
    }


def _plan(data: Data, options: Options, search: Search) -> Setup:
    return Setup.decide(options, data.sampled, data.outcome, search, data.encoding.variables)


class _Fitting:
    """The run of one fit, and its `Judge`. Whenever it stops, `so_far` has what it has made."""

    def __init__(
        self, chosen: Chosen, setup: Setup, of_data: list[Caveat], limit: TimeLimit
    ) -> None:
        (self.data, self.options, self.choices), self.of_data, self.limit = chosen, of_data, limit
        self.model = Model.build(setup, self.data.sampled, self.data.outcome)
        self.runner: Runner | None = None
        self.finished = False
        self.judged: tuple[Run, Posterior] | None = None

    def run(self, saved: Record | None, path: Path | None, progress: Progress) -> Fit:
        options, limit, sampler = self.options, self.limit, build_sampler(self.options, self.model)
        # NumPyro compiles the schedule of its warm-up into the sampler.
        is_fixed = options.warmup is not None or self.model.setup.solver is Solver.EXPLICIT
        budget = WarmupBudget(limit, not (is_fixed or saved), has_checkpoint=path is not None)
        writer = Writer(path, lambda: self._record(runner.run))
        self.runner = runner = Runner(
            sampler, options.n_jobs, progress, budget, lambda run: writer.write(self._record(run))
        )
        if saved and saved.finished:
            runner.run, self.finished = saved.run, True
            return self._fit_of(runner.run)
        with writer:
            if options.chosen_method.finds_mode:
                progress.begin("finding the mode")
                began = limit.spent
                with stopping.when(limit.has_passed):
                    rng = np.random.default_rng(options.seed)
                    mode, self.finished = sampler.find_mode(rng)
                runner.run = Run([], [mode], limit.spent - began)
            else:
                targets = [options.draws] if options.draws else rounds(sampler, options.chains)
                self.finished = runner.sample(
                    saved.run if saved else runner.start(options.chains, options.seed),
                    targets,
                    judge=self,
                )
            writer.write(self._record(runner.run), is_last=True)
        return self._fit_of(runner.run)

    def so_far(self) -> Fit | None:
        if self.runner is None or not self.runner.run.common_draws:
            return None
        return self._fit_of(self.runner.run)

    def is_enough(self, run: Run) -> bool:
        return has_mixed(self._posterior(run))

    def shortfall(self, run: Run) -> float:
        return shortfall(self._posterior(run))

    def rehearse(self, run: Run) -> float:
        importlib.import_module("arviz_stats.base")  # which the later checks will not wait for
        self.judged, began = None, self.limit.spent
        _ = self._fit_of(run).diagnostics
        return self.limit.spent - began

    def _record(self, run: Run) -> Record:
        """With the warm-up that the chains have, which a time limit may have shortened."""
        assert self.runner is not None
        setup = self.model.setup._replace(warmup=self.runner.warmup)
        return Record(self.data, self.options, setup, run, self.finished, self.choices)

    def _fit_of(self, run: Run) -> Fit:
        return Fit(self._record(run), self._posterior(run), self.options.progress, self.of_data)

    def _posterior(self, run: Run) -> Posterior:
        """That of the last run judged is kept, or the `Fit` would compute it again."""
        if self.judged is None or self.judged[0] is not run:
            if (setup := self._record(run).setup).warmup != self.model.setup.warmup:
                self.model = replace(self.model, setup=setup)  # for `Fit.extend`
            posterior = posterior_of(self.data, self.model, run, self.options.n_jobs)
            if self.judged is not None:  # each chain's first sums cost N²D
                posterior.stream.starts.update(self.judged[1].stream.starts)
            self.judged = run, posterior
        return self.judged[1]
