"""Choosing the family of y, and any limit that it cannot pass."""

from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import log_ndtr, ndtr, ndtri

from kit._adapt.draft import Change, Draft
from kit._adapt.pilot import Pilot
from kit._data.data import Data
from kit._data.table import read_table, read_vector
from kit._data.values import distinct_values, has_text
from kit._model.families.discrete import NegativeBinomial
from kit._model.problem import Problem
from kit._model.terms import Terms
from kit._options import LIMITED_ENDS
from kit._search.forward_selection import forward_selection
from kit._search.initial_fit import fit_initial
from kit._search.scores import Scorer
from kit._util.moments import tidy
from kit._util.names import to_python

PILE_ROWS, PILE_SHARE, NEIGHBOURS = 5, 0.02, 3  # at least; values that a pile is compared with
FEW_GRADES, ROWS_PER_GRADE = 12, 10  # at most, and at least on average
LEAST_ROWS = 20  # fewer cannot tell one family from another
CLEAR_GAIN, CLEAR_Z = 3.0, 1.0  # in the held-out log probability; in its standard errors
MOST_COUNT = 300  # a median. Larger whole numbers are mostly rounded measurements, such as prices
COMPARED_ROWS = 5_000
BOUNDS = (0.0,), (1.0, 100.0)  # of amounts, shares and percentages: below, and above
LEAST_BEYOND = 1.5  # rows that the model expects past such a bound, where none is


def by_type(draft: Draft) -> Change | None:
    """What y's values show before any fit."""
    if not draft.is_open("family") or draft.options.family != "gaussian":
        return None
    column = read_vector("y", draft.y, read_table(draft.X))
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    if column.dtype.kind == "f" and column.head(100).nunique() > 4:
        return None
    labels = distinct_values(column.astype(object).replace([np.inf, -np.inf], np.nan), "y")[1]
    if len(labels) == 2:
        order = sorted(labels, key=str if has_text(labels) else None)
        if is_category:
            order = [each for each in column.cat.categories if each in labels]
        event = to_python(order[-1])
        text = f"The binomial family, since y has two values. The event is {event!r}."
        return Change({"family": "binomial", "event": event}, text)
    if is_category and column.cat.ordered and len(labels) > 2:
        return Change({"family": "ordinal"}, "The ordinal family, since y is an ordered category.")
    return None


def by_values(draft: Draft) -> Change | None:
    """For a y that would be Gaussian: a pile at an end, counts or grades."""
    if draft.options.family != "gaussian" or draft.options.censored is not None:
        return None
    y = tidy(draft.data.y.values)
    values, counts = np.unique(y, return_counts=True)
    pile = _pile(values, counts) if draft.is_open("censored") else None
    if not draft.is_open("family") or len(y) < LEAST_ROWS or (values != values.round()).any():
        return pile
    why = "since y is {}, and no simpler family predicts held-out rows better."
    rivals = [pile] if pile else []
    if values[0] >= 0 and np.median(y) <= MOST_COUNT:
        text = "The negative binomial family, " + why.format("counts")
        rivals.insert(0, Change({"family": "negative_binomial"}, text))
    if len(values) <= min(FEW_GRADES, len(y) / ROWS_PER_GRADE) and counts.min() > 1:
        text = "The ordinal family, " + why.format(f"{len(values)} grades")
        rivals.append(Change({"family": "ordinal"}, text))
    rivals = [each for each in rivals if draft.allows(**each.keywords)]
    if rivals == [pile] or not rivals:
        return pile
    best, most = None, _held_out(draft, None)
    for rival in rivals:
        gains = (own := _held_out(draft, rival)) - most
        error = gains.std() * len(gains) ** 0.5
        # Small counts are the one kind of y for which a tie goes against the Gaussian.
        is_counts = values[0] <= 1 and rival.keywords.get("family") == NegativeBinomial.name
        if gains.sum() > (-error if is_counts else max(CLEAR_GAIN, CLEAR_Z * error)):
            best, most = rival, own
    return best or pile


def _pile(values: np.ndarray, counts: np.ndarray) -> Change | None:
    ends = []
    for end, beside in (0, counts[1:][:NEIGHBOURS]), (-1, counts[:-1][-NEIGHBOURS:]):
        usual = 2 * beside.mean()
        if counts[end] >= max(PILE_ROWS, PILE_SHARE * counts.sum(), usual + 2 * usual**0.5):
            ends.append(end)
    if not ends or len(values) < len(ends) + NEIGHBOURS:
        return None
    places = " and ".join(f"{values[end]:.10g}" for end in ends)
    share = counts[ends].sum() / counts.sum()
    text = f"A limit that y cannot pass, since {share:.0%} of the rows are at {places}."
    return Change({"censored": _named(ends)}, text)


def _named(ends: list[int]) -> str:
    return next(name for name, own in LIMITED_ENDS.items() if {*own} == {*ends})


def bounds(draft: Draft, pilot: Pilot) -> Change | None:
    """An amount is never below 0, nor a percentage above 100, though few rows may be there."""
    options, y = draft.options, draft.data.y
    if not draft.is_open("censored") or options.family != "gaussian" or pilot.size < LEAST_ROWS:
        return None
    values, root, counts = (
        tidy(y.values),
        np.sqrt(pilot.observed.precision),
        draft.data.problem.counts,
    )
    mean = y.link(pilot.observed.response - pilot.estimate.residual / root)
    sizes = np.abs(pilot.estimate.residual) / counts**0.5
    size = np.quantile(sizes, 0.8) / ndtri(0.9)  # whatever the tails
    sd = y.spread * (size * counts**0.5 / root + 1e-12)
    found = {}
    for end, sign in (0, -1), (-1, 1):
        bound = next((b for b in BOUNDS[end] if (sign * (values - b) <= 0).all()), None)
        if end in options.limited_ends or bound is None or values.min() < 0:
            continue
        if ndtr(sign * (mean - bound) / sd).sum() >= LEAST_BEYOND:
            found[end] = bound
    if not found:
        return None
    which = " or ".join(f"{'above' if end else 'below'} {bound:g}" for end, bound in found.items())
    text = f"Predictions that stay within the range of y, since it is never {which}."
    return Change({"censored": _named([*found, *options.limited_ends])}, text)


def _held_out(draft: Draft, change: Change | None) -> Float[np.ndarray, " n"]:
    """Each row's log probability under a fit without it, by one Newton step (Rad and Maleki, 2020),
    less its share of a price for the terms that were chosen and for any cut points."""
    options = draft.changed(change).options
    used = draft.data.design.rows_used
    y = draft.reading.inputs.y._replace(options=options).take(used).scaled()
    some = np.s_[:: -(-int(used.sum()) // COMPARED_ROWS)]
    problem = _with_squares(Data(draft.data.design, y), some)
    outcome = y.outcome and y.outcome.take(some)
    if outcome is None:
        found, (response, precision) = (
            forward_selection(Scorer.build(problem), scan=False),
            problem.observed,
        )
        latent = response - found.residual / precision
        sigma = found.noise / problem.counts.mean() ** 0.5
    else:
        found, (latent, (response, precision), parameter) = fit_initial(
            problem, outcome, scan=False
        )
        sigma = found.noise
    columns = problem.rows.columns(Terms.join(found.terms, problem.unpenalised_terms))
    leverage = (np.linalg.qr((columns * np.sqrt(precision)).T)[0] ** 2).sum(1).clip(max=0.9)
    latent = latent - (response - latent) * leverage / (1 - leverage)
    price = found.terms.size * np.log(len(problem.rows.features) + 10) / 2
    values = tidy(y.values)[some]
    if outcome is None or outcome.family.has_sigma:
        mean = latent * y.spread + y.center + (0 if y.offset is None else y.offset[some])
        sides = np.zeros(len(values)) if outcome is None else outcome.censored
        logs = _rounded_gaussian(values, mean, max(sigma * y.spread, 1e-3), sides)
    else:
        law, eta = outcome.distribution(parameter), outcome.shift + latent
        logs, price = law.log_density(values, eta), price + np.size(parameter) - 1
        if isinstance(law, NegativeBinomial) and values.max() <= (whole := BOUNDS[1][-1]):
            expected = (1 - law.cdf(np.array(whole), eta)).sum()
            logs = logs - 1e3 * (expected >= LEAST_BEYOND)  # it is a percentage
    return draft.data.problem.counts[some] * logs - price / len(logs)


def _with_squares(data: Data, rows: slice) -> Problem:
    """So that a bend does not pass for a link."""
    problem, variables = data.problem, data.encoding.variables
    d, (response, precision) = len(problem.rows.features), problem.observed
    is_number = ((variables.width == 1) & ~variables.is_level)[:d] & problem.structure.is_shrunk()
    return Problem(
        rows=replace(problem.rows, random=()).take(rows),
        observed=problem.observed._replace(response=response[rows], precision=precision[rows]),
        structure=replace(problem.structure, squared=is_number, has_squares=bool(is_number.any())),
        powers=None if problem.powers is None else problem.powers[rows],
    )


def _rounded_gaussian(y: np.ndarray, mean: np.ndarray, sd: float, sides: np.ndarray) -> np.ndarray:
    """The log probability of each whole number. A censored row has all that lies beyond it."""
    sd = np.sqrt(max(sd**2 - 1 / 12, sd**2 / 4))  # the rounding has added to it
    distance = np.abs(y - mean)
    near, far = log_ndtr((0.5 - distance) / sd), log_ndtr((-0.5 - distance) / sd)
    within = near + np.log1p(-np.exp(np.minimum(far - near, -1e-12)))
    return np.where(sides, log_ndtr((sides * (mean - y) + 0.5) / sd), within)
