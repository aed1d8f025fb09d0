"""From data to a `Fit`."""

import importlib
import inspect
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ParamSpec, Protocol

import numpy as np

from kit._checks.convergence import has_mixed
from kit._checks.data import data_caveats
from kit._checks.shortfall import shortfall
from kit._checks.wording import word
from kit._data.design import Design
from kit._data.names import warn
from kit._data.prepare import Inputs
from kit._engines.base import Sampler
from kit._engines.choice import build_sampler
from kit._errors import InputError, Option
from kit._fitting.limits import admit
from kit._fitting.record import Record
from kit._fitting.run import Run, Runner, rounds
from kit._fitting.time_limit import TimeLimit, WarmupBudget
from kit._io.checkpoint import Writer, resume
from kit._io.netcdf import as_path
from kit._naming import TermNames
from kit._options import ABOUT, NOT_KEPT, Options, Solver, describe
from kit._posterior.posterior import Posterior
from kit._results.fit import Fit, checked, interrupted, posterior_of
from kit._search.pair_scan import Search
from kit._setup import Model, Setup
from kit._util import stopping
from kit._util.progress import Progress

TIMED_SHARE = 0.01  # of a scan; less says too little about how long the rest will take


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
        keywords = [
            each.replace(kind=each.KEYWORD_ONLY)
            for each in inspect.signature(record).parameters.values()
        ]
        function.__signature__ = own.replace(parameters=[X, y, *keywords])
        function.__doc__ = inspect.cleandoc(function.__doc__ or "").format(keywords=describe(ABOUT))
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
            `offset`, `censored` and `precision_weights`, and `trials` may be one number for all.
            Beside genotypes, a Series is matched by sample id.
    {keywords}

    Raises:
        kit.InputError: The data or an argument cannot be used, or the time limit is too short for
            the search for pairs, or for a warm-up that may not be shortened.
        kit.Interrupted: On Ctrl-C. Its `fit` has the draws so far, or is None.

    Warns:
        UserWarning: The data look wrong, as with a code for missing values or copied rows.
        kit.ConvergenceWarning: The chains have not converged. The fit is still returned.
    """
    for name, value in keywords.items():
        if name not in ABOUT:
            raise TypeError(f"fit() got an unexpected keyword argument {name!r}")
        if value is NOT_KEPT:
            raise InputError(f"the saved fit did not keep its {Option(name)}. Give it again.")
    options = Options(**keywords)
    limit = TimeLimit(options.time_limit)
    path = None if options.checkpoint is None else as_path("checkpoint", options.checkpoint)
    fitting = _Fitting(options, options.n_jobs, path, limit, options.progress)
    try:
        with fitting.progress, fitting.writer:
            fitting.progress.begin("reading the data")
            return fitting.fit(_read(X, y, options))
    except KeyboardInterrupt as interrupt:
        raise interrupted(fitting.so_far()) from interrupt


def _read(X: Any, y: Any, options: Options) -> Design:
    """Each step knows more of the model's size, and is refused before a dearer one starts."""
    inputs = Inputs.read(X, y, options)
    admit(options, *inputs.shape)
    plan = inputs.plan()
    admit(options, *plan.shape)
    data = inputs.prepare(plan)
    if options.random:
        admit(options, *plan.shape, random=data.design.rows.random)
    return data


class _Fitting:
    """One call of `fit`. Whenever it is interrupted, `so_far` has what it has made.

    It is the `Judge` of its own run.
    """

    def __init__(
        self,
        settings: Options,
        n_jobs: int | None,
        path: Path | None,
        limit: TimeLimit,
        shows_progress: bool,
    ) -> None:
        self.settings, self.n_jobs, self.path, self.limit = settings, n_jobs, path, limit
        self.shows_progress, self.progress = shows_progress, Progress(shows_progress)
        self.writer = Writer(path, self._latest)
        self.runner: Runner | None = None
        self.finished = False
        self.judged: tuple[Run, Posterior] | None = None

    def fit(self, design: Design) -> Fit:
        settings, problem, writer = self.settings, design.sampled, self.writer
        saved = None if self.path is None else resume(self.path, design, settings)
        self.data_caveats = data_caveats(design)
        for caveat in self.data_caveats:  # now, and not after minutes of sampling
            warn(word(caveat, TermNames(design.encoding, design.problem)).text)
        self.progress.begin("selecting terms to start from")
        search, variables = (
            Search(_ScanWatch(self.progress, self.limit), self.n_jobs),
            design.encoding.variables,
        )
        setup = (
            saved.setup
            if saved
            else Setup.decide(settings, problem, design.outcome, search, variables)
        )
        self.design, self.model = design, Model.build(setup, problem, design.outcome)
        sampler = build_sampler(settings, self.model)
        # NumPyro compiles the schedule of its warm-up into the sampler.
        may_shorten = settings.warmup is None and not saved and setup.solver is not Solver.EXPLICIT
        self.runner = runner = Runner(
            sampler,
            self.n_jobs,
            self.progress,
            WarmupBudget(self.limit, may_shorten, has_checkpoint=self.path is not None),
            lambda run: writer.write(self._record(run, False)),
        )
        if saved is not None and saved.finished:
            self.finished, runner.run = True, saved.run
            return checked(self._fit_of(saved.run), self.progress)
        if settings.chosen_method.finds_mode:
            runner.run, self.finished = self._mode(sampler)
        else:
            targets = [settings.draws] if settings.draws else rounds(sampler, settings.chains)
            self.finished = runner.sample(
                saved.run if saved is not None else runner.start(settings.chains, settings.seed),
                targets,
                judge=self,
            )
        writer.write(self._latest(), is_last=True)
        return checked(self._fit_of(runner.run), self.progress)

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

    @property
    def _setup(self) -> Setup:
        """With the warm-up that the chains have."""
        assert self.runner is not None
        return self.model.setup._replace(warmup=self.runner.warmup)

    def _record(self, run: Run, finished: bool) -> Record:
        return Record(self.design, self.settings, self._setup, run, finished)

    def _latest(self) -> Record:
        assert self.runner is not None
        return self._record(self.runner.run, self.finished)

    def _mode(self, sampler: Sampler) -> tuple[Run, bool]:
        """And whether the search came to its end."""
        from kit._engines.horseshoe.chain import MarginalSampler
        from kit._engines.horseshoe.map import find_mode

        assert isinstance(sampler, MarginalSampler)
        self.progress.begin("finding the mode")
        began = time.perf_counter()
        with stopping.when(self.limit.has_passed):
            mode, has_ended = find_mode(sampler, np.random.default_rng(self.settings.seed))
        return Run([], [mode], time.perf_counter() - began), has_ended

    def _fit_of(self, run: Run) -> Fit:
        record = self._record(run, self.finished)
        return Fit(record, self._posterior(run), self.shows_progress, self.data_caveats)

    def _posterior(self, run: Run) -> Posterior:
        """That of the last run judged is kept, or the `Fit` would compute it again."""
        if self.judged is None or self.judged[0] is not run:
            model = replace(self.model, setup=self._setup)  # `Fit.extend` builds its sampler
            posterior = posterior_of(self.design, model, run, self.n_jobs)
            if self.judged is not None:  # each chain's first sums cost N²D
                posterior.stream.starts.update(self.judged[1].stream.starts)
            self.judged = run, posterior
        return self.judged[1]


class _ScanWatch:
    """Shows each scan of the pairs, and ends one that would go far past the time limit."""

    def __init__(self, progress: Progress, limit: TimeLimit) -> None:
        self.progress, self.limit = progress, limit
        self.first: tuple[float, float] | None = None  # the share done, and when

    def __call__(self, share: float) -> None:
        if share == 0:
            self.first = None
            self.progress.begin("searching the pairs", "share")
        elif share == 1:
            self.progress.begin("selecting terms to start from")
        elif self.first is None:  # the time until now was mostly preparation
            self.first = share, self.limit.spent
        else:
            self.progress.reach(share)
            share_then, then = self.first
            if share - share_then >= TIMED_SHARE:
                pace = (self.limit.spent - then) / (share - share_then)
                self.limit.check_scan(pace * (1 - share))
