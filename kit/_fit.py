"""From data to a `Fit`."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kit._data.design import prepare
from kit._data.names import check_option, plain
from kit._data.response import CONTINUOUS
from kit._data.roles import Between
from kit._methods import Settings, Setup, build_sampler, check_jobs
from kit._model.families import FAMILY_NAMES
from kit._model.priors import Horseshoe, Prior, RegularizedHorseshoe
from kit._posterior import storage
from kit._posterior.checkpoint import resume
from kit._posterior.diagnostics import has_mixed
from kit._posterior.fit import Fit, checked
from kit._posterior.posterior import Posterior
from kit._posterior.record import Record
from kit._posterior.stream import Stream
from kit._run import Run, Runner, rounds
from kit._sampling.chain import MarginalSampler
from kit._sampling.mode import find_mode


def fit(
    X: Any,
    y: Any,
    *,
    features: Any = None,
    family: str = "gaussian",
    prior: Prior | None = None,
    pairs: bool | Between = True,
    squares: bool = False,
    covariates: Any = (),
    precision_weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    event: Any = None,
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
    progress: bool = True,
) -> Fit:
    """Find the main effects and the pairs that explain `y`.

    Args:
        X: A 2-D array, a SciPy sparse matrix, or a pandas or Polars frame. An array's columns are
            named `x0`, `x1`, …. A category becomes an indicator for each level but the first.
        y: The response. It, `precision_weights`, `offset` and `trials` may name a frame's columns.
        features: The columns to use; by default, all that have no other role.
        family: The distribution of y: "gaussian"; "student_t", which resists outliers;
            "binomial", with a logit link; or "poisson" or "negative_binomial", with a log link.
        prior: `kit.Horseshoe()`, the default for a continuous y; `kit.RegularizedHorseshoe()`, the
            default otherwise; or `kit.Ridge()`.
        pairs: False for main effects only; `kit.Between(left, right)` for only those pairs.
        squares: Also each feature's square.
        covariates: Columns whose main effects are always in, and never shrunk.
        precision_weights: A row of weight w has noise variance σ²/w. Gaussian only.
        offset: Added to the linear predictor. For counts, the log of each row's exposure.
        trials: For a binomial y that counts successes: out of how many, in each row or in all.
        event: For a binary y, the label whose probability is modelled; by default 1 or True.
        missing: "raise"; "drop" incomplete rows; or "impute" the features' gaps.
        standardize: False to centre and scale nothing. The priors then apply in the data's units.
        qr: With `pairs=False`: put the prior on the coefficients of Q, where X = QR. Effects are
            still those of X's columns, but the prior no longer makes them sparse.
        method: "auto" is the fastest exact method for the shape. "kernel", "nuts" and "explicit"
            are exact too; "active" (many rows and many features) and "map" (a quick look) are not.
        chains: How many chains, from dispersed starts.
        warmup: Sweeps a chain that tune the sampler, and are not kept.
        draws: Kept draws a chain. By default, as many as convergence takes, up to a cap.
        seed: On one machine, the same seed gives the same result for any `n_jobs`.
        n_jobs: How many chains run at once, as in joblib: -1 is one for each core.
        checkpoint: A file to keep the run in. The same call resumes from it.
        progress: Show a progress bar.

    Raises:
        kit.InputError: The data or an argument cannot be used.

    Warns:
        kit.ConvergenceWarning: The chains have not converged. The fit is still returned.
    """
    check_option("family", family, FAMILY_NAMES)
    check_option("progress", progress, (True, False))
    check_jobs(n_jobs)
    chains, warmup, draws, seed = map(plain, (chains, warmup, draws, seed))  # NumPy's can overflow
    if prior is None:
        prior = Horseshoe() if family in CONTINUOUS else RegularizedHorseshoe()
    settings = Settings(prior, method, chains, warmup, draws, seed)
    path = None if checkpoint is None else storage.as_path("checkpoint", checkpoint)
    design = prepare(
        X,
        y,
        features=features,
        family=family,
        pairs=pairs,
        squares=squares,
        covariates=covariates,
        precision_weights=precision_weights,
        offset=offset,
        trials=trials,
        event=event,
        missing=missing,
        standardize=standardize,
        qr=qr,
        admit=partial(settings.admit, family=family, qr=qr),
    )
    saved = None if path is None else resume(path, design, settings)
    problem = design.sampled
    setup = saved.setup if saved else Setup.decide(settings, problem, design.outcome)
    sampler = build_sampler(settings, problem, design.outcome, setup)
    record = partial(Record, design, settings, setup)

    def save(run: Run, finished: bool = False) -> None:
        if path is not None:
            storage.write(path, record(run, finished))

    judge = _Judge(lambda run: Posterior(Stream(sampler, run.kept, n_jobs, design.rotation)))
    if saved is not None and saved.finished:
        return checked(Fit(record(saved.run, True), judge.posterior(saved.run), progress))
    if method == "map" and isinstance(sampler, MarginalSampler):
        began = time.perf_counter()
        run = Run(
            [], [find_mode(sampler, np.random.default_rng(seed))], time.perf_counter() - began
        )
    else:
        runner = Runner(sampler, n_jobs, progress, save)
        run = saved.run if saved is not None else runner.start(chains, seed)
        run = runner.sample(run, [draws] if draws else rounds(sampler, chains), judge.is_enough)
    save(run, finished=True)
    return checked(Fit(record(run, True), judge.posterior(run), progress))


class _Judge:
    """Keeps the posterior of the last run judged, which the `Fit` would otherwise compute again."""

    def __init__(self, build: Callable[[Run], Posterior]) -> None:
        self.build = build
        self.last: tuple[Run, Posterior] | None = None

    def posterior(self, run: Run) -> Posterior:
        if self.last is None or self.last[0] is not run:
            self.last = run, self.build(run)
        return self.last[1]

    def is_enough(self, run: Run) -> bool:
        return has_mixed(self.posterior(run))
