"""The result that users hold."""

import dataclasses
import os
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kit._checks.caveat import Caveat
from kit._checks.data import data_caveats
from kit._checks.verdict import Diagnostics, Verdict, diagnose
from kit._data.counts import Event
from kit._data.design import Design
from kit._data.encoding import NewRows
from kit._data.names import check_option, pluralise, warn
from kit._engines.choice import build_sampler
from kit._errors import ConvergenceWarning, InputError, Interrupted
from kit._fitting.record import Record
from kit._fitting.run import Run, Runner
from kit._io import files
from kit._io.netcdf import as_path
from kit._model.families.survival import Survival
from kit._model.terms import NO_FACTOR, Terms
from kit._naming import TermNames
from kit._options import check_count
from kit._posterior.effects import Summary
from kit._posterior.false_discovery import FDR
from kit._posterior.loo import LeftOut
from kit._posterior.loo_groups import left_out_groups
from kit._posterior.pooling import GroupTerm, contrast_matrix, leads
from kit._posterior.posterior import MAX_LFSR, MIN_CORRELATION, Posterior
from kit._posterior.stream import Stream
from kit._posterior.variance import variance_shares
from kit._results import prediction, tables
from kit._results.contribution import Contribution
from kit._results.findings_table import FindingRows
from kit._results.random_effects import groups_of_rows, named_effects, random_effects_table
from kit._results.summary import TextSummary, summarise_fit
from kit._setup import Model
from kit._util.arrays import padded
from kit._util.progress import Progress

if TYPE_CHECKING:
    import xarray as xr


class Fit:
    """The posterior of one model, from `kit.fit` or `kit.load`. Print it for a summary.

    Effects are on the link scale, per unit of the user's columns. With c = `centers`, they make up

        intercept + Σ β_i (x_i − c_i) + Σ β_ab (x_a − c_a)(x_b − c_b).

    The effect tables end in `mean, sd, lower, upper, lfsr, selected`. The interval is central,
    with probability `level`. `lfsr` is the probability that the effect's sign is wrong, and a
    term is `selected` if that is at most `max_lfsr`. With `fdr=`, the tables select by false
    discovery rate instead, among all terms, and gain the column `p_false`. Under
    `kit.SpikeAndSlab` they also have `p_included`, the probability that the term is in the model.

    With `curves=`, those tables give the lines only. `findings` and `effect` cover the curves.
    """

    def __init__(
        self,
        record: Record,
        posterior: Posterior,
        progress: bool = False,
        of_data: list[Caveat] | None = None,
    ) -> None:
        self._of_data = of_data  # the caveats about the data, if they have been looked for
        self._record, self._posterior, self._progress = record, posterior, progress
        self._stream, self._encoding = posterior.stream, record.design.encoding
        self._namer = TermNames(self._encoding, record.design.problem)
        self._verdicts: dict[tuple[float, float], Verdict] = {}
        self._left_outs: dict[int | None, LeftOut] = {}

    def findings(
        self, *, fdr: float = FDR, min_correlation: float = MIN_CORRELATION
    ) -> pd.DataFrame:
        """The table to report: a row for each feature, pair or triple, whatever columns carry it,
        with stand-ins pooled. Those selected come first, and then ten more.

        `features` names the leads, and `members` each lead with its stand-ins. `shape` is "line",
        "curve" or "levels". If the effect is one number, `mean` has it, and `lower` and `upper` its
        99% interval; `effect` gives any shape. `share` is of the variance of y. `p_false` is the
        chance that the row is a false finding, and `caveat` gives any reason to doubt it.

        Args:
            fdr: The false discovery rate: the share of the selected features, and of the selected
                pairs, that may be false.
            min_correlation: The least correlation of two stand-ins.
        """
        tables.check_share("fdr", fdr)
        tables.check_share("min_correlation", min_correlation, closed=True)
        found = self._posterior.findings(min_correlation)
        rows = FindingRows.of(self._posterior, found, self._namer, fdr)
        return rows.table(self._verdict_at(fdr, min_correlation).caveats, self._namer)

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
        tables.check_share("level", level)
        return Contribution.of(self._stream, self._namer, features).table(at, level)

    def random_effects(self, by: Any) -> pd.DataFrame:
        """Each level's intercept and slopes, or each individual's breeding value, with 95%
        intervals: `level, effect, mean, sd, lower, upper`.

        `by` is a grouping column's name, or "kinship". The effects are differences from the mean
        of all levels, and an intercept is at the training means of the slopes' columns.
        """
        return random_effects_table(self._stream, self._record.design, by)

    def main_effects(
        self,
        features: Any = None,
        *,
        max_lfsr: float = MAX_LFSR,
        level: float = 0.99,
        fdr: float | None = None,
    ) -> pd.DataFrame:
        """Every feature, strongest evidence first, or the named `features` in their order."""
        _check_selection(max_lfsr, level, fdr)
        rule = tables.Rule.of_terms(self._posterior.effects, max_lfsr, fdr, of_products=False)
        if features is None:
            terms = self._lines(Terms.mains(self._namer.structure.main_features))
        else:
            terms = self._namer.mains(features)
        return self._table(terms, {"feature": terms.first}, level, rule, features is None)

    def interactions(
        self,
        pairs: Any = None,
        *,
        min_rows: int = 20,
        max_lfsr: float = MAX_LFSR,
        level: float = 0.99,
        fdr: float | None = None,
    ) -> pd.DataFrame:
        """Every selected pair, then the next best up to `min_rows`; or exactly the listed `pairs`.

        A square has `feature_a == feature_b`. With `triples=True` the table has those too, and a
        column `feature_c`.
        """
        _check_selection(max_lfsr, level, fdr)
        check_count("min_rows", min_rows, least=0)
        effects = self._posterior.effects
        rule = tables.Rule.of_terms(effects, max_lfsr, fdr, of_products=True)
        if pairs is None:
            terms = effects.best_products(rule.selects(effects), min_rows)
        else:
            terms = self._namer.pairs(pairs)
        factors, names = padded(terms.factors, 3, NO_FACTOR).T, tables.side_names(self._namer)
        columns = {f"feature_{name}": each for name, each in zip(names, factors, strict=False)}
        return self._table(terms, columns, level, rule, pairs is None)

    def groups(
        self,
        *,
        min_correlation: float = MIN_CORRELATION,
        max_lfsr: float = MAX_LFSR,
        level: float = 0.99,
        fdr: float | None = None,
    ) -> pd.DataFrame:
        """Single effects, with correlated stand-ins pooled: those selected, then the next best.

        Groups are disjoint, and as small as the evidence allows. Every two members correlate at
        least `min_correlation` in absolute value. An effect is per unit of the leads, `feature_a`
        and `feature_b`, which come first in `members_a` and `members_b`.
        """
        _check_selection(max_lfsr, level, fdr)
        tables.check_share("min_correlation", min_correlation, closed=True)
        pooled, mixture = self._posterior.groups(min_correlation, MAX_LFSR if fdr else max_lfsr)
        effects, summary = self._posterior.effects, Summary.of(mixture, level)
        rule = tables.Rule.of_groups(effects, max_lfsr, fdr, pooled)
        return tables.group_table(self._namer, effects, pooled, summary, rule)

    def covariate_effects(self, *, level: float = 0.99) -> pd.DataFrame:
        """The covariates' main effects, which are never shrunk, in the order of the columns."""
        tables.check_share("level", level)
        terms = self._lines(self._stream.problem.unpenalised_terms.take(slice(1, None)))
        return self._table(terms, {"feature": terms.first}, level, None, ranked=False)

    def hyperparameters(self, *, level: float = 0.95) -> pd.DataFrame:
        """The intercept and σ in y's units, the global scales, m_eff, each random term's sd, and
        the family's `nu`, `dispersion`, cut points or `baseline_trend`, with ESS and R-hat."""
        tables.check_share("level", level)
        return tables.hyperparameter_table(self._namer, self._posterior, level)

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
        tables.check_share("level", level)
        new = self._new_rows(X, offset, trials, unseen)
        return prediction.predict(self._stream, self._encoding, new, level)

    def predict_survival(
        self, X: Any, times: Any, *, level: float = 0.95, offset: Any = None, unseen: str = "raise"
    ) -> pd.DataFrame:
        """The probability that a row has had no event by a time, for each row and each of `times`:
        `row, time, mean, lower, upper`. The other arguments are those of `predict`.

        Warns:
            UserWarning: A time is past the end of follow-up, where the data say nothing.
        """
        if (family := self._record.design.family) is not Survival:
            raise InputError(
                f'predict_survival needs a fit of family="survival", and this one has '
                f'family="{family.name}". Use predict.'
            )
        tables.check_share("level", level)
        new = self._new_rows(X, offset, None, unseen)
        return prediction.predict_survival(self._stream, self._encoding, new, times, level)

    def sample_effects(self, terms: Any, *, seed: int = 0) -> "xr.DataArray":
        """Joint draws (chain, draw, term).

        `terms` is a list. A term is a name, a tuple of two or three names, or either with a
        `kit.Group` in place of a name.
        """
        check_count("seed", seed, least=0)
        return self._sample_effects(self._namer.terms(terms), seed)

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
        new = self._new_rows(X, offset, trials, unseen)
        values = prediction.sample_predictions(
            self._stream, self._encoding, new, scale, observed, self._record.own_seed(seed)
        )
        return _draws(values, "row", new.index.to_flat_index().to_numpy(), "prediction")

    def variance_explained(self) -> pd.DataFrame:
        """The shares of the variance of y, less any offset, with 95% intervals.

        The index is `covariates, main_effects, pairs`, any random terms, and `noise`. For the other
        families the shares are on the link scale.
        """
        by_name = variance_shares(self._stream)
        shares = np.array(list(by_name.values()))
        lower, upper = np.quantile(shares, [0.025, 0.975], axis=1)
        columns = {"mean": shares.mean(1), "sd": shares.std(1), "lower": lower, "upper": upper}
        return pd.DataFrame(columns, [self._namer.scale(name, "random") for name in by_name])

    def loo(self, by: Any = None) -> Any:
        """ArviZ's leave-one-out result (`elpd`, `se`, `pareto_k`, …), for `arviz.compare`.

        With the name of a random effect, it leaves out a whole level at a time, and so says how
        well a new level is predicted. Unless y is Gaussian, that is approximate, and warns so.
        """
        design = self._record.design
        units = np.flatnonzero(design.rows_used) if by is None else groups_of_rows(design, by)[0]
        is_density = design.outcome is None or design.outcome.censored == 0  # or a probability
        return self._left_out(by).result(self._encoding.response_spread**is_density, units)

    def loo_predict(self, by: Any = None) -> np.ndarray:
        """The mean of each row used, in order, as predicted from the other rows, or from the
        other levels of the random effect `by`. It is on the scale of `predict`."""
        design, mean = self._record.design, self._left_out(by).prediction()
        if design.family.is_relative:
            return mean / np.exp(self.hyperparameters()["mean"]["intercept"])
        return design.link(mean) if design.family.has_sigma else mean

    def to_datatree(self, terms: Any = None) -> "xr.DataTree":
        """For ArviZ. `posterior` has the global scales, and `effect` for the `terms`, which are
        as in `sample_effects`: by default, the selected rows of `groups`."""
        import xarray as xr

        pooled = self._posterior.selected() if terms is None else self._namer.terms(terms)
        effect, dims = self._sample_effects(pooled, seed=0), ("chain", "draw")
        scales = tables.scale_draws(self._namer, self._posterior)
        variables: dict[str, Any] = {  # a slash would be read as a path in the tree
            name.replace("/", "_"): (dims, values) for name, values in scales.items()
        }
        coords, traces = {name: effect[name] for name in dims}, self._stream.traces
        statistics = {
            "diverging": (dims, np.array([trace.diverging for trace in traces])),
            "n_steps": (dims, np.array([trace.steps for trace in traces])),
        }
        rows = {"row": np.flatnonzero(self._record.design.rows_used)}
        groups = {
            "posterior": xr.Dataset(variables | ({"effect": effect} if pooled else {}), coords),
            "sample_stats": xr.Dataset(statistics, coords),
            "observed_data": xr.Dataset({"y": ("row", self._record.design.response.copy())}, rows),
        }
        return xr.DataTree.from_dict(groups)

    @property
    def diagnostics(self) -> Diagnostics:
        """Whether the chains have converged, and any other reason for caution."""
        return self._verdict.diagnostics

    @property
    def centers(self) -> pd.Series:
        """What is subtracted from each feature and covariate: its training mean, or zero."""
        is_column = np.arange(len(self._encoding.names)) != self._encoding.feature_count
        names = self._namer.labels(np.flatnonzero(is_column))
        centers = dict(zip(names, self._encoding.centers[is_column], strict=True))
        return pd.Series(centers, name="center")

    @property
    def rows_used(self) -> np.ndarray:
        """A mask over the input's rows: false for those dropped."""
        return self._record.design.rows_used.copy()

    @property
    def event(self) -> Event | None:
        """The label of a binary y whose probability is modelled; None for any other y."""
        return self._encoding.event

    def extend(self, draws: int) -> "Fit":
        """A new `Fit` in which each chain has `draws` more draws.

        Raises:
            kit.Interrupted: On Ctrl-C. Its `fit` has the draws so far.
        """
        check_count("draws", draws, least=1)
        record, stream = self._record, self._stream
        if record.settings.chosen_method.finds_mode:
            raise InputError('method="map" has no chains to extend. Fit with method="auto".')
        total = record.run.common_draws + int(draws)
        settings = dataclasses.replace(record.settings, draws=total)

        def fit_of(run: Run) -> Fit:
            longer = record._replace(settings=settings, run=run, finished=run.common_draws >= total)
            posterior = posterior_of(record.design, stream.model, run, stream.n_jobs)
            return Fit(longer, posterior, self._progress, self._of_data)

        progress = Progress(self._progress)
        runner = Runner(build_sampler(record.settings, stream.model), stream.n_jobs, progress)
        try:
            with progress:
                runner.sample(record.run, [total])
                return checked(fit_of(runner.run), progress)
        except KeyboardInterrupt as interrupt:
            so_far = fit_of(runner.run) if runner.run.common_draws else self
            raise interrupted(so_far) from interrupt

    def save(self, path: str | os.PathLike) -> None:
        """Write one netCDF file for `kit.load`. It contains the training data."""
        files.write(as_path("path", path), self._record)

    def report(self, path: str | os.PathLike) -> None:
        """Write one HTML page that needs no network: the verdict and its caveats, each finding in
        a sentence and a plot, the checks of fit, and the settings. Its plots show training rows."""
        from kit._report.page import write_report  # which needs this module, and Matplotlib

        write_report(self, path)

    def __repr__(self) -> str:
        return self._summary().text()

    def __str__(self) -> str:
        """The same, but with escapes for whatever `print` could not encode."""
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        return repr(self).encode(encoding, "backslashreplace").decode(encoding)

    def _repr_html_(self) -> str:
        return self._summary().html()

    def _summary(self, fdr: float = FDR) -> TextSummary:
        verdict = self._verdict_at(fdr, MIN_CORRELATION)
        return summarise_fit(self._posterior, self._record, self._namer, verdict, fdr)

    @property
    def _verdict(self) -> Verdict:
        return self._verdict_at(FDR, MIN_CORRELATION)

    def _verdict_at(self, fdr: float, min_correlation: float) -> Verdict:
        """It covers what `findings` selects with these arguments."""
        if self._of_data is None:
            self._of_data = data_caveats(self._record.design)
        if (key := (fdr, min_correlation)) not in self._verdicts:
            given = self._posterior, self._record, self._namer, self._of_data
            self._verdicts[key] = diagnose(*given, fdr, min_correlation)
        return self._verdicts[key]

    def _left_out(self, by: Any) -> LeftOut:
        design = self._record.design
        key = None if by is None else named_effects(design, by)[-1]
        if by is not None and design.outcome is not None:
            warn(
                f'For family="{design.family.name}", leaving out a level is approximate: it takes '
                "the other levels' likelihood to be Gaussian. For exact values, fit again without "
                "each level."
            )
        if key not in self._left_outs and by is None:
            self._left_outs[key] = LeftOut.of(self._stream)
        elif key not in self._left_outs:
            self._left_outs[key] = left_out_groups(self._stream, groups_of_rows(design, by)[1])
        return self._left_outs[key]

    def _lines(self, terms: Terms) -> Terms:
        return terms.take(self._stream.variables.is_straight(terms))

    def _table(
        self,
        terms: Terms,
        columns: dict[str, np.ndarray],
        level: float,
        rule: tables.Rule | None,
        ranked: bool,
    ) -> pd.DataFrame:
        labels = {name: self._namer.labels(index) for name, index in columns.items()}
        effects = self._posterior.effects
        summary, inclusion = effects.summary(terms, level), rule and effects.inclusion
        p_included = inclusion.probability(terms) if inclusion else None
        return tables.effect_table(self._namer, terms, labels, summary, rule, ranked, p_included)

    def _sample_effects(self, pooled: list[GroupTerm], seed: int) -> "xr.DataArray":
        prediction.check_joint(len(pooled), "terms")
        terms, weights = contrast_matrix(self._stream.problem, pooled)
        values = np.empty((*self._stream.scales().sigma.shape, 0))
        if pooled:
            own_seed = self._record.own_seed(seed)
            values = self._stream.sample(lambda each: each.terms(terms, weights), own_seed)
        lead = leads(pooled)
        values *= self._encoding.units(lead)
        values += self._encoding.response_center * (lead.first == self._encoding.feature_count)
        return _draws(values, "term", np.array(list(map(self._namer.text, pooled)), str), "effect")

    def _new_rows(self, X: Any, offset: Any, trials: Any, unseen: str) -> NewRows:
        if trials is not None and "trials" not in (family := self._record.design.family).arguments:
            raise InputError(
                f'trials was given, but the fit has family="{family.name}". Leave it out.'
            )
        return self._encoding.rows(X, offset=offset, trials=trials, unseen=unseen)


def load(path: str | os.PathLike) -> Fit:
    """Open a file that `Fit.save` wrote, or a checkpoint in which every chain has a draw."""
    record = files.read(as_path("path", path))
    if not record.run.common_draws:
        raise InputError(
            f"'{path}' is the checkpoint of a run that stopped before every chain had a draw. To "
            "go on, repeat the call to kit.fit with the same checkpoint=."
        )
    design = record.design
    model = Model.build(record.setup, design.sampled, design.outcome)
    return Fit(record, posterior_of(design, model, record.run, -1))


def posterior_of(design: Design, model: Model, run: Run, n_jobs: int | None) -> Posterior:
    stream = Stream(
        model.for_draws(run.kept), run.kept, n_jobs, design.encoding.variables, design.rotation
    )
    return Posterior(
        stream, design.encoding.leads_with_findings or model.setup.inclusion is not None
    )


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
    draws = pluralise(fit._record.run.common_draws, "draw")
    return Interrupted(
        f"stopped with {draws} a chain. They are in this exception's .fit, which at a prompt is "
        "sys.last_value.fit.",
        fit,
    )


def _check_selection(max_lfsr: float, level: float, fdr: float | None) -> None:
    if fdr is not None:
        tables.check_share("fdr", fdr)
    tables.check_share("max_lfsr", max_lfsr, upper=0.5, closed=True)
    tables.check_share("level", level)


def _draws(values: np.ndarray, dimension: str, labels: np.ndarray, name: str) -> "xr.DataArray":
    import xarray as xr

    coords = {
        "chain": np.arange(len(values)),
        "draw": np.arange(values.shape[1]),
        dimension: labels,
    }
    return xr.DataArray(values, coords, tuple(coords), name)
