"""The result that users hold."""

import dataclasses
import os
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kit._checks.caveat import Caveat
from kit._checks.verdict import Diagnostics
from kit._data.data import Data
from kit._data.response import Event
from kit._engines.choice import build_sampler, read_draws
from kit._errors import ConvergenceWarning, InputError, Interrupted, Option, by_door, check_option
from kit._fitting.record import Record
from kit._fitting.run import Run, Runner
from kit._io import files
from kit._io.netcdf import as_path
from kit._model.families.survival import Survival
from kit._options import check_count, check_share
from kit._posterior.false_discovery import FDR
from kit._posterior.posterior import MIN_CORRELATION, Posterior
from kit._results import marginal, samples
from kit._results.analysis import Analysis
from kit._results.contribution import Contribution
from kit._results.random_effects import groups_of_rows, random_effects_table
from kit._results.summary import summary_of
from kit._setup import Model
from kit._util.names import pluralise, warn
from kit._util.progress import Progress

if TYPE_CHECKING:
    import xarray as xr


class Fit:
    """The posterior of one model, from `kit.fit` or `kit.load`. Print it for a summary.

    Effects are on the link scale, per unit of the user's columns. With c = `centers`, they make up

        intercept + Σ β_i (x_i − c_i) + Σ β_ab (x_a − c_a)(x_b − c_b).

    `findings` is the answer. `main_effects`, `interactions` and `groups` show the coefficients
    behind it, and end in `mean, sd, lower, upper, lfsr, p_false, selected`. The interval is
    central, with probability `level`. `lfsr` is the probability that the coefficient's sign is
    wrong, and `p_false` that it is a false finding. A row is `selected` if it is of the leads of a
    finding that is selected at the rate `fdr`. Under `kit.SpikeAndSlab` the tables also have
    `p_included`, the probability that the term is in the model.

    With `curves=`, those tables give the lines only. `findings` and `effect` cover the curves.
    """

    def __init__(
        self,
        record: Record,
        posterior: Posterior,
        progress: bool = False,
        of_data: list[Caveat] | None = None,
    ) -> None:
        self._analysis, self._progress = Analysis(record, posterior, of_data), progress

    def findings(
        self, *, fdr: float | None = FDR, min_correlation: float = MIN_CORRELATION
    ) -> pd.DataFrame:
        """The table to report: a row for each feature, pair or triple, whatever columns carry it,
        with stand-ins pooled. Those selected come first, then those withheld, and then ten more.

        `features` names the leads, and `members` each lead with its stand-ins. `aliases` names any
        other terms that the data cannot tell from this one, since their columns are equal or nearly
        so; the row is then of all of them together. `shape` is "line", "curve" or "levels". If the
        effect is one number, `mean` has it, and `lower` and `upper` its 99% interval; `effect`
        gives any shape. `share` is of the variance of y. `p_false` is the chance that the row is a
        false finding, and `caveat` gives any reason to doubt it.

        A row is `withheld` if it meets the rate `fdr`, but a check doubts it. It is then not
        `selected`, here or in any other table, and its `caveat` starts with the reason.

        Args:
            fdr: The false discovery rate: the share of the selected features, and of the selected
                pairs, that may be false. None is the default, here and in the other tables.
            min_correlation: The least correlation of two stand-ins.
        """
        check_share("min_correlation", min_correlation, may_be_one=True)
        return self._analysis.rows(_rate(fdr), min_correlation).table(self._analysis.namer)

    def effect(self, features: Any, *, at: Any = None, level: float = 0.95) -> pd.DataFrame:
        """What one feature, or one pair, adds to the linear predictor: the values of the features,
        then `mean, lower, upper`. It has mean zero over the training rows.

        A pair's contribution is without its two main effects. Beyond the training range, a curve
        goes on as a straight line.

        Args:
            features: The name of a feature or a covariate, or a pair of names.
            at: By default, every level of a category, and a grid over a number's training range.
                For one feature, a list of values. For either, a frame with a row for each point,
                or a dict of lists by name, which gives all their combinations.
            level: The probability of the interval at each point.
        """
        check_share("level", level)
        return Contribution.of(self._analysis, features).table(at, level)

    def marginal_means(self, by: Any, *, level: float = 0.95) -> pd.DataFrame:
        """The expected response if every training row had the same value of one or two columns:
        their values, then `mean, lower, upper`.

        Each row keeps its other columns, its offset and its own random effects, and the result is
        the average over the rows. The scale is that of `predict`: a probability for the binomial
        family, and the expected grade for an ordinal one. For survival, it is the probability of
        an event by the median event time. `attrs["scale"]` has it in words.

        Args:
            by: The name of a feature or a covariate, or a list of two. A category gets each of its
                levels, and so does a number with up to seven values. Any other gets a grid over
                its range. A `kit.Group` moves a feature's stand-ins together with it.
            level: The probability of each interval.

        Warns:
            UserWarning: The fit is so large that the result is approximate.
        """
        check_share("level", level)
        return marginal.marginal_means(self._analysis, by, level)

    def comparisons(
        self, feature: Any, *, by: Any = None, values: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The average change in the expected response between two values of a feature, such as a
        risk difference or a simple slope: `contrast`, the column `by`, then `mean, lower, upper`.

        It is a difference of `marginal_means`, with their scale and their warnings.

        Args:
            feature: The name of a feature or a covariate, or a `kit.Group`.
            by: Another. Every row is set to each of its levels in turn, or to each of its three
                quartiles if it is a number with more than seven values.
            values: Two values or levels; the change is from the first to the second. By default,
                each level is compared with the first, and the higher of two values with the lower.
                Any other number gets its average slope at the rows' own values, "per unit".
            level: The probability of each interval.
        """
        check_share("level", level)
        return marginal.comparisons(self._analysis, feature, by, values, level)

    def random_effects(self, by: Any) -> pd.DataFrame:
        """Each level's intercept and slopes, or each individual's breeding value, with 95%
        intervals: `level, effect, mean, sd, lower, upper`.

        `by` is a grouping column's name, or "kinship". The effects are differences from the mean
        of all levels, and an intercept is at the training means of the slopes' columns.
        """
        return random_effects_table(self._analysis.stream, self._analysis.data, by)

    def main_effects(
        self, features: Any = None, *, level: float = 0.99, fdr: float | None = FDR
    ) -> pd.DataFrame:
        """Every feature, strongest evidence first, or the named `features` in their order."""
        check_share("level", level)
        return self._analysis.tables.main_effects(features, level, _rate(fdr))

    def interactions(
        self, pairs: Any = None, *, min_rows: int = 20, level: float = 0.99, fdr: float | None = FDR
    ) -> pd.DataFrame:
        """Every selected pair, then the next best up to `min_rows`; or exactly the listed `pairs`.

        A square has `feature_a == feature_b`. With `triples=True` the table has those too, and a
        column `feature_c`.
        """
        check_share("level", level)
        check_count("min_rows", min_rows, least=0)
        return self._analysis.tables.interactions(pairs, min_rows, level, _rate(fdr))

    def groups(
        self,
        *,
        min_correlation: float = MIN_CORRELATION,
        level: float = 0.99,
        fdr: float | None = FDR,
    ) -> pd.DataFrame:
        """The findings' coefficients, with their stand-ins pooled: those selected, then the next.

        Groups are disjoint, and as small as the evidence allows. Every two members correlate at
        least `min_correlation` in absolute value. An effect is per unit of the leads, `feature_a`
        and `feature_b`, which come first in `members_a` and `members_b`. If a row is pooled with
        aliases, the table has the column `aliases` of `findings`.
        """
        check_share("min_correlation", min_correlation, may_be_one=True)
        check_share("level", level)
        return self._analysis.tables.groups(min_correlation, level, _rate(fdr))

    def covariate_effects(self, *, level: float = 0.99) -> pd.DataFrame:
        """What is never shrunk: the covariates' main effects, in the order of the columns; then,
        under sum contrasts, the differences between a category's levels; then the planned pairs."""
        check_share("level", level)
        return self._analysis.tables.covariate_effects(level)

    def hyperparameters(self, *, level: float = 0.95) -> pd.DataFrame:
        """The intercept and σ in y's units, the global scales, m_eff, each random term's sd, and
        the family's `nu`, `dispersion`, cut points or `baseline_trend`, with ESS and R-hat."""
        check_share("level", level)
        return self._analysis.tables.hyperparameters(level)

    def predict(
        self,
        X: Any,
        *,
        level: float = 0.95,
        offset: Any = None,
        trials: Any = None,
        unseen: str = "raise",
    ) -> pd.DataFrame:
        """For each row, the expected response (`mean, sd, lower, upper`) and the interval of a
        new observation of weight 1 (`obs_lower, obs_upper`). For the binomial family, the
        first is a probability and the second a count.

        An ordinal fit gives the expected grade, and then each grade's probability, `p_<grade>`. A
        survival fit gives the hazard relative to a row at `centers`, and no new observation: see
        `predict_survival`. For a censored Gaussian y, both are of the value without any limit.

        A level of a random effect that the fit knows has its own effect. That of a new level is
        integrated out, which widens the intervals.

        Args:
            X: A frame's columns are matched by name, an array's by order.
            level: The probability of both intervals.
            offset: Needed if the fit has one: a column name, or a value for each row.
            trials: Of a new binomial count: a column name, values or one number. By default 1.
            unseen: "average" treats a new level of a category as the training mix.
        """
        check_share("level", level)
        return self._analysis.at(X, offset, trials, unseen).table(level)

    def predict_survival(
        self, X: Any, times: Any, *, level: float = 0.95, offset: Any = None, unseen: str = "raise"
    ) -> pd.DataFrame:
        """The probability that a row has had no event by a time, for each row and each of `times`:
        `row, time, mean, lower, upper`. The other arguments are those of `predict`.

        Warns:
            UserWarning: A time is past the end of follow-up, where the data say nothing.
        """
        if (family := self._analysis.data.family) is not Survival:
            raise InputError(
                f"predict_survival needs a fit of {Option('family', 'survival')}, and this one has "
                f"{Option('family', family.name)}. Use predict."
            )
        check_share("level", level)
        return self._analysis.at(X, offset, None, unseen).survival(times, level)

    def sample_effects(self, terms: Any, *, seed: int = 0) -> "xr.DataArray":
        """Joint draws (chain, draw, term).

        `terms` is a list. A term is a name, a tuple of two or three names, or either with a
        `kit.Group` in place of a name.
        """
        check_count("seed", seed, least=0)
        return samples.of_effects(self._analysis, self._analysis.namer.terms(terms), seed)

    def sample_predictions(
        self,
        X: Any,
        *,
        scale: str = "response",
        observed: bool = False,
        seed: int = 0,
        offset: Any = None,
        trials: Any = None,
        unseen: str = "raise",
    ) -> "xr.DataArray":
        """Joint draws (chain, draw, row) of the expected response, or if `observed`, of new y.

        `scale` is "response" or "link", which are the same for a continuous y. A new time to an
        event is infinite if it is past the last one seen. The other arguments are as in `predict`.
        """
        check_option("scale", scale, ("response", "link"))
        check_option("observed", observed, (True, False))
        check_count("seed", seed, least=0)
        at = self._analysis.at(X, offset, trials, unseen)
        values = at.sample(scale, observed, self._analysis.record.own_seed(seed))
        return samples.labelled(
            values, "row", at.new.index.to_flat_index().to_numpy(), "prediction"
        )

    def variance_explained(self) -> pd.DataFrame:
        """The shares of the variance of y, less any offset, with 95% intervals.

        The index is `covariates, main_effects, pairs`, any random terms, and `noise`. For the other
        families the shares are on the link scale.
        """
        return self._analysis.variance_explained()

    def loo(self, by: Any = None) -> Any:
        """ArviZ's leave-one-out result (`elpd`, `se`, `pareto_k`, …), for `arviz.compare`.

        With the name of a random effect, it leaves out a whole level at a time, and so says how
        well a new level is predicted. Unless y is Gaussian, that is approximate, and warns so.
        """
        data = self._analysis.data
        units = np.flatnonzero(self.rows_used) if by is None else groups_of_rows(data, by)[0]
        is_density = data.outcome is None or data.outcome.censored == 0  # or a probability
        return self._analysis.left_out(by).result(data.y.spread**is_density, units)

    def loo_predict(self, by: Any = None) -> np.ndarray:
        """The mean of each row used, in order, as predicted from the other rows, or from the
        other levels of the random effect `by`. It is on the scale of `predict`, and so within any
        limits that y cannot pass."""
        mean, doubt = self._analysis.left_out_prediction(by)
        if doubt:
            warn(doubt)
        return mean

    def to_datatree(self, terms: Any = None) -> "xr.DataTree":
        """For ArviZ. `posterior` has the global scales, and `effect` for the `terms`, which are
        as in `sample_effects`: by default, the selected rows of `groups`."""
        return samples.datatree(self._analysis, terms)

    @property
    def diagnostics(self) -> Diagnostics:
        """Whether the chains have converged, and any other reason for caution."""
        return self._analysis.verdict().diagnostics

    @property
    def options(self) -> dict[str, Any]:
        """The keywords of `kit.fit`, as resolved: `kit.fit(X, y, **fit.options)` fits the same
        model. A saved fit does not keep a keyword that had a value for each row."""
        return self._analysis.record.options.arguments()

    @property
    def centers(self) -> pd.Series:
        """What is subtracted from each feature and covariate: its training mean, or zero."""
        encoding = self._analysis.data.encoding
        columns = np.append(np.arange(encoding.feature_count), encoding.covariates)
        names = self._analysis.namer.labels(columns)
        return pd.Series(dict(zip(names, encoding.centers[columns], strict=True)), name="center")

    @property
    def rows_used(self) -> np.ndarray:
        """A mask over the input's rows: false for those dropped."""
        return self._analysis.data.design.rows_used.copy()

    @property
    def event(self) -> Event | None:
        """The label of a binary y whose probability is modelled; None for any other y."""
        return self._analysis.data.y.event

    def extend(self, draws: int) -> "Fit":
        """A new `Fit` in which each chain has `draws` more draws.

        Raises:
            kit.Interrupted: On Ctrl-C. Its `fit` has the draws so far.
        """
        check_count("draws", draws, least=1)
        record, stream = self._analysis.record, self._analysis.stream
        if record.options.chosen_method.finds_mode:
            raise InputError(
                f"{Option('method', 'map')} has no chains to extend. Fit with "
                f"{Option('method', 'auto')}."
            )
        total = record.run.common_draws + int(draws)
        options = dataclasses.replace(record.options, draws=total)

        def fit_of(run: Run) -> Fit:
            longer = dataclasses.replace(
                record, options=options, run=run, finished=run.common_draws >= total
            )
            posterior = posterior_of(record.data, stream.model, run, stream.n_jobs)
            return Fit(longer, posterior, self._progress, self._analysis.of_data)

        progress = Progress(self._progress)
        runner = Runner(build_sampler(record.options, stream.model), stream.n_jobs, progress)
        try:
            with progress:
                runner.sample(record.run, [total])
                return checked(fit_of(runner.run), progress)
        except KeyboardInterrupt as interrupt:
            so_far = fit_of(runner.run) if runner.run.common_draws else self
            raise interrupted(so_far) from interrupt

    def save(self, path: str | os.PathLike) -> None:
        """Write one netCDF file for `kit.load`. It contains the training data."""
        files.write(as_path("path", path), self._analysis.record)

    def report(self, path: str | os.PathLike) -> None:
        """Write one HTML page that needs no network: the verdict and its caveats, each finding in
        a sentence and a plot, the checks of fit, and the settings. Its plots show training rows."""
        from kit._report.page import write_report  # and Matplotlib, which is slow to import

        write_report(self._analysis, path)

    def __repr__(self) -> str:
        return summary_of(self._analysis).text()

    def __str__(self) -> str:
        """The same, but with escapes for whatever `print` could not encode."""
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        return repr(self).encode(encoding, "backslashreplace").decode(encoding)

    def _repr_html_(self) -> str:
        return summary_of(self._analysis).html()


def load(path: str | os.PathLike) -> Fit:
    """Open a file that `Fit.save` wrote, or a checkpoint in which every chain has a draw."""
    record = files.read(as_path("path", path))
    if not record.run.common_draws:
        what = by_door(python="call to kit.fit with the same checkpoint=", command="command")
        raise InputError(
            f"'{path}' is the checkpoint of a run that stopped before every chain had a draw. To "
            f"go on, repeat the {what}."
        )
    model = Model.build(record.setup, record.data.sampled, record.data.outcome)
    return Fit(record, posterior_of(record.data, model, record.run, -1))


def _rate(fdr: float | None) -> float:
    check_share("fdr", rate := FDR if fdr is None else fdr)
    return rate


def posterior_of(data: Data, model: Model, run: Run, n_jobs: int | None) -> Posterior:
    return Posterior(read_draws(data.design, model, run.kept, n_jobs))


def checked(fit: Fit, progress: Progress) -> Fit:
    """Warns if the fit has not converged."""
    progress.begin("checking the fit")
    diagnostics = fit.diagnostics
    progress.end()
    if not diagnostics.converged:
        warn(f"The fit has not converged. {' '.join(diagnostics.problems)}", ConvergenceWarning)
    return fit


def interrupted(fit: Fit | None) -> Interrupted:
    if fit is None:
        return Interrupted("stopped with no draws to return.")
    count = pluralise(fit._analysis.record.run.common_draws, "draw")
    return Interrupted(
        f"stopped with {count} a chain. They are in this exception's .fit, which at a prompt is "
        "sys.last_value.fit.",
        fit,
    )
