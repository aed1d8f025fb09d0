"""From data to a `Fit`."""

import importlib
import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kit._checks.convergence import has_mixed
from kit._checks.data import data_caveats
from kit._checks.shortfall import shortfall
from kit._checks.wording import word
from kit._data.design import Design, prepare
from kit._data.names import check_option, to_python, warn
from kit._data.random import Kinship, parse_random
from kit._data.roles import Between
from kit._engines.base import Sampler
from kit._engines.choice import build_sampler
from kit._errors import InputError
from kit._fitting.record import Record
from kit._fitting.run import Run, Runner, rounds
from kit._fitting.time_limit import TimeLimit, WarmupBudget
from kit._io.checkpoint import Writer, resume
from kit._io.netcdf import as_path
from kit._model.families import FAMILIES, FAMILY_NAMES
from kit._model.priors import Prior, SpikeAndSlab
from kit._naming import TermNames
from kit._options import Settings, Solver, check_jobs
from kit._posterior.posterior import Posterior
from kit._results.fit import Fit, checked, interrupted, posterior_of
from kit._search.pair_scan import Search
from kit._setup import Model, Setup
from kit._util import stopping
from kit._util.progress import Progress

TIMED_SHARE = 0.01  # of a scan; less says too little about how long the rest will take


def fit(
    X: Any,
    y: Any,
    *,
    features: Any = None,
    family: str = "gaussian",
    prior: Prior | None = None,
    pairs: bool | Between = True,
    squares: bool = False,
    triples: bool = False,
    curves: Any = False,
    contrasts: str = "treatment",
    random: Any = None,
    covariates: Any = (),
    precision_weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    event: Any = None,
    censored: Any = None,
    missing: str = "raise",
    standardize: bool = True,
    qr: bool = False,
    method: str = "auto",
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = -1,
    checkpoint: str | os.PathLike | None = None,
    time_limit: float | None = None,
    progress: bool = True,
) -> Fit:
    """Find the main effects and the pairs that explain `y`.

    Args:
        X: A 2-D array, a SciPy sparse matrix, a pandas or Polars frame, or `kit.Genotypes`. An
            array's columns are named `x0`, `x1`, …. Categories become indicators, as `contrasts`
            says.
        y: The response. It, `precision_weights`, `offset` and `trials` may name a frame's columns.
            Beside genotypes, a Series is matched by sample id.
        features: The columns to use; by default, all that have no other role, or all the markers.
        family: The distribution of y: "gaussian"; "student_t", which resists outliers;
            "binomial", with a logit link; "poisson" or "negative_binomial", with a log link;
            "ordinal", for an ordered category or whole numbers, where a positive effect means
            higher grades; or "survival", for a time, where effects are log hazard ratios.
        prior: `kit.Horseshoe()`, the default for a continuous y; `kit.RegularizedHorseshoe()`, the
            default otherwise; `kit.SpikeAndSlab()`, for faint pairs; or `kit.Ridge()`.
        pairs: False for main effects only; `kit.Between(left, right)` for only those pairs.
        squares: Also each feature's square.
        triples: Also the products of three features. It needs `kit.SpikeAndSlab`.
        curves: True lets every feature with at least 8 distinct values have a curved effect, alone
            and in pairs. A list allows only those named, and gives a named covariate an unshrunk
            curve. Beyond the training range, a curve goes on as a straight line.
        contrasts: "treatment" measures a category's levels from the first. "sum" gives every level
            an effect, around their mean and under one scale, so that their order does not matter.
        random: For related rows: a column's name, for an intercept for each of its levels; a
            `kit.Random`; a `kit.Kinship`; or a list of these.
        covariates: Columns whose main effects are always in, and never shrunk.
        precision_weights: A row of weight w has noise variance σ²/w. Gaussian only.
        offset: Added to the linear predictor. For counts, the log of each row's exposure.
        trials: For a binomial y that counts successes: out of how many, in each row or in all.
        event: For a binary y, the label whose probability is modelled; by default 1 or True.
        censored: A column's name, or a value for each row. For survival: true where the event had
            not happened by the time y. For a Gaussian y: "left" where the true value lies below y,
            "right" or true where it lies above, and otherwise "none" or false.
        missing: "raise"; "drop" incomplete rows; or "impute" the features' gaps.
        standardize: False to centre and scale nothing. The priors then apply in the data's units.
        qr: With `pairs=False`: put the prior on the coefficients of Q, where X = QR. Effects are
            still those of X's columns, but the prior no longer makes them sparse.
        method: "auto" is the fastest exact method for the shape. "kernel", "nuts" and "explicit"
            are exact too; "active" (many rows and many features) and "map" (a quick look) are not.
        chains: How many chains, from dispersed starts.
        warmup: Sweeps a chain that tune the sampler, and are not kept. `time_limit` may shorten
            the default, but not a number that is given.
        draws: Kept draws a chain. By default, as many as convergence takes, up to a cap.
        seed: On one machine, the same seed gives the same result for any `n_jobs`.
        n_jobs: How many chains run at once, as in joblib: -1 is one for each core.
        checkpoint: A file to keep the run in. The same call resumes from it.
        time_limit: Seconds from the call, within which the draws so far are judged and returned.
            Such a run is unfinished: it may resume from a checkpoint, under any limit.
        progress: Show a progress bar, with the time left.

    Raises:
        kit.InputError: The data or an argument cannot be used, or the time limit is too short for
            the search for pairs, or for a warm-up that may not be shortened.
        kit.Interrupted: On Ctrl-C. Its `fit` has the draws so far, or is None.

    Warns:
        UserWarning: The data look wrong, as with a code for missing values or copied rows.
        kit.ConvergenceWarning: The chains have not converged. The fit is still returned.
    """
    limit = TimeLimit(time_limit)
    check_option("family", family, FAMILY_NAMES)
    check_option("progress", progress, (True, False))
    check_jobs(n_jobs)
    # NumPy's integers can overflow.
    chains, warmup, draws, seed = map(to_python, (chains, warmup, draws, seed))
    if prior is None:
        prior = FAMILIES[family].default_prior
    settings = Settings(prior, method, chains, warmup, draws, seed)
    _check_prior(prior, triples, random)
    path = None if checkpoint is None else as_path("checkpoint", checkpoint)
    read = partial(
        prepare,
        X,
        y,
        features=features,
        family=family,
        pairs=pairs,
        squares=squares,
        triples=triples,
        curves=curves,
        contrasts=contrasts,
        random=random,
        covariates=covariates,
        precision_weights=precision_weights,
        offset=offset,
        trials=trials,
        event=event,
        censored=censored,
        missing=missing,
        standardize=standardize,
        qr=qr,
        admit=partial(settings.admit, family=family, qr=qr, is_censored=censored is not None),
    )
    fitting = _Fitting(settings, n_jobs, path, limit, progress)
    try:
        with fitting.progress, fitting.writer:
            fitting.progress.begin("reading the data")
            return fitting.fit(read())
    except KeyboardInterrupt as interrupt:
        raise interrupted(fitting.so_far()) from interrupt


def _check_prior(prior: Prior, triples: bool, random: Any) -> None:
    check_option("triples", triples, (True, False))
    if not isinstance(prior, SpikeAndSlab):
        if triples:
            raise InputError(
                "triples=True needs prior=kit.SpikeAndSlab(): the other priors have no term of "
                "three features. Pass that prior, or leave triples out."
            )
    elif prior.background and any(
        isinstance(each, Kinship) and each.matrix is None for each in parse_random(random)
    ):
        raise InputError(
            "the background already holds the kinship that kit.Kinship() builds from the features. "
            "Leave one of the two out."
        )


class _Fitting:
    """One call of `fit`. Whenever it is interrupted, `so_far` has what it has made.

    It is the `Judge` of its own run.
    """

    def __init__(
        self,
        settings: Settings,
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
