"""Whether the rows are independent, given the model's terms and its random effects.

Rows that may be related are tested for shared residuals, by Moran's (1950) statistic. Two kinds of
residual are tried. Those from a draw of the posterior are independent if the model holds, whatever
was selected (Johnson, 2007). But with more terms than subjects a fit can absorb what a subject's
rows share, so the residuals from a refit of the findings are tried too. Those can hold effects that
were too faint to select, and so must pass a higher bar.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array
from scipy.special import ndtri

from kit._checks.audit import Audit
from kit._checks.caveat import LESS_CERTAIN, NAMED, Caveat, Topic, named
from kit._checks.evidence import Evidence
from kit._data.groupings import Grouping, levels_of
from kit._errors import Option, by_door
from kit._model.problem import DesignMatrix
from kit._model.requests import Kinship, Random
from kit._model.terms import Terms
from kit._util.arrays import TINY, chunks
from kit._util.moments import tidy
from kit._util.names import listing

WIDTH = 16  # neighbours a row
NO_ROW = -1
MAX_COLUMNS, MAX_ELEMENTS = 4_096, 2**24  # that distances are measured on
MAX_ROWS, MAX_DISTANCES = 5_000, 2**26  # rows whose neighbours are sought, among all the rows
RUN = 100  # consecutive rows, where only some are taken
NEAR_COPY = 0.25  # of the mean squared distance between two rows
CROWDED, SAME = 0.5, 1e-3  # likewise: to a typical row's furthest neighbour, and to a row's equal
KIN = 0.3  # of the squared distance to the furthest neighbour
MIN_LEVELS, MAX_LABEL_COLUMNS = 8, 20  # of a column that may identify a subject or a site
SORTED = 0.1  # of the steps against the trend that y would have in a random order
REACHES = (1, 4, WIDTH)  # neighbours a row: pairs show best at the first, and batches at the last
FALSE_ALARMS = 0.005  # over all the tests of one fit
LEAST_INFLATION = 0.2  # of an effect's variance; with very many rows, less can be significant
MIN_LINKS = 10
REFIT_Z, REFIT_CORRELATION = 4.5, 0.15
# In a time series the features absorb most of a drift, and a faint one makes false findings.
SERIAL_REFIT_Z, SERIAL_REFIT_CORRELATION = 3.0, 0.05
WITHIN_SHARE = 0.05  # of a column's variance, from which it varies within a grouping's levels
SLOPE_Z = 4.0


class Links(NamedTuple):
    """Rows that may be related: next to each other, alike in their columns, or equal in one."""

    of: Int[np.ndarray, " m"]
    rows: Int[np.ndarray, "m width"]  # nearest first, and padded with NO_ROW
    is_close: Bool[np.ndarray, "m width"]  # close enough to be the same subject
    by_order: bool = False
    has_serial_columns: bool = False  # the measurements follow the order too, as in a time series
    columns: tuple[int, ...] = ()  # the one whose value they share
    # If the columns are so few that every row has close neighbours: those that are closer still.
    is_kin: Bool[np.ndarray, "m width"] | None = None


class Sharing(NamedTuple):
    z: float
    correlation: float  # between the residuals of two linked rows
    inflation: float  # what that adds to the variance of an effect whose column they share too


def dependence_caveats(audit: Audit, tries_refit: bool = True) -> Iterator[Caveat]:
    """At most one about the order of the rows, and one about rows that are alike."""
    data, drawn, left_over = audit.data, z_scores(audit.residuals), None
    if tries_refit and audit.refitted is not None:
        latent = audit.refitted + audit.random_effects
        left_over = z_scores(audit.target.residuals(latent)[None])
    favoured = Terms.mains([at for each in audit.findings for at in each.features]).features
    candidates = list(candidate_links(data.problem.rows, tidy(data.y.values), favoured))
    least_z = -ndtri(FALSE_ALARMS / len(REACHES) / len(candidates))
    if follows_order(data.problem.powers):
        candidates = [each for each in candidates if not each.by_order]
    shared = [
        (max(_shared(each, drawn, left_over, least_z), default=0), each) for each in candidates
    ]
    found = [each for each in shared if each[0]]
    # One column is named only if the rows are not alike as a whole.
    found.sort(key=lambda each: (bool(each[1].columns), -each[0]))
    is_smooth = any(links.is_kin is not None for _, links in found)
    for by_order in (True, False):
        if own := [each for each in found if each[1].by_order == by_order]:
            n = len(data.y.values)
            matrices = [each for _, links in own for each in _matrices(links, n, is_smooth)]
            fallen = audit.fallen(partial(Evidence.with_links, matrices=matrices))
            yield _related_rows(audit, *own[0]).withholding(fallen, audit.namer)


def follows_order(powers: Float[np.ndarray, " n"] | None) -> bool:
    """A survey is often sorted by its strata. If those depend on y, neighbours are then alike."""
    if powers is None or not np.ptp(powers):
        return False
    z = z_scores(np.log(powers))
    return bool(z[1:] @ z[:-1] > SLOPE_Z * len(z) ** 0.5)


def _matrices(links: Links, n: int, is_smooth: bool) -> Iterator[csr_array]:
    """Of the rows that may share noise, at each reach. A sample of the rows stands for the rest.

    What crowded rows share `is_smooth`: an effect that the model lacks, which leaves them
    independent. A design in standard order shows it from row to row too.
    """
    if is_smooth and links.by_order and not links.has_serial_columns:
        return
    rows = links.rows if links.is_kin is None else np.where(links.is_kin, links.rows, NO_ROW)
    for reach in REACHES:
        if (matrix := _linked(links.of, rows[:, :reach], n)).nnz:
            yield matrix * (n / len(links.of))


def _linked(of: Int[np.ndarray, " m"], neighbours: Int[np.ndarray, "m k"], n: int) -> csr_array:
    is_real = neighbours != NO_ROW
    ends = of[np.nonzero(is_real)[0]], neighbours[is_real]
    links = csr_array((np.ones(is_real.sum()), ends), (n, n))
    return (links + links.T).sign()


def _shared(
    links: Links, drawn: np.ndarray, left_over: np.ndarray | None, least_z: float
) -> Iterator[float]:
    """The correlations of the residuals that stand out."""
    close, z, correlation = np.where(links.is_close, links.rows, NO_ROW), REFIT_Z, REFIT_CORRELATION
    if links.has_serial_columns:
        z, correlation = SERIAL_REFIT_Z, SERIAL_REFIT_CORRELATION
    for reach in REACHES:
        shared = sharing(links.of, links.rows[:, :reach], drawn)
        if shared.z > least_z and shared.inflation > LEAST_INFLATION:
            yield shared.correlation
        if left_over is not None:
            shared = sharing(links.of, close[:, :reach], left_over)
            if shared.z > z and shared.correlation > correlation:
                yield shared.correlation


def _related_rows(audit: Audit, correlation: float, links: Links) -> Caveat:
    remedy = None
    if links.by_order:
        cause = f"The residuals of neighbouring rows correlate ({correlation:.2f})."
        advice = f"Name the subject or the batch in {Option('random')}, or the order in time"
        advice += by_door(python=" with kit.Serial.", command=" with --serial.")
        advice += " If the rows were only sorted, shuffle them instead."
    else:
        remedy = Option("random", Kinship())
        cause = (
            f"Rows with the same {named(audit.namer, links.columns) or 'or alike features'} "
            f"share their residuals (correlation {correlation:.2f})."
        )
        advice = (
            f"Name the subject or the family in {Option('random')}. If the rows are unrelated, "
            "the model lacks an effect."
        )
    if audit.data.encoding.random:
        remedy = None
        advice = "The random effects may lack a slope, a grouping column or a drift over time."
    cause += f" {LESS_CERTAIN}"
    return Caveat(Topic.MODEL, cause, advice, "related rows", (), remedy, links.columns)


def z_scores(values: Float[np.ndarray, "... n"]) -> Float[np.ndarray, "... n"]:
    centred = values - values.mean(-1, keepdims=True)
    return centred / centred.std(-1, keepdims=True).clip(min=TINY)


def sharing(
    of: Int[np.ndarray, " m"],
    neighbours: Int[np.ndarray, "m k"],
    values: Float[np.ndarray, "draws n"],
) -> Sharing:
    """Of standardised residuals, averaged over the draws.

    The sum of the linked rows' products is set against the root of their squares' sum, so that
    uneven or heavy-tailed noise does not pass for sharing.
    """
    links = _linked(of, neighbours, values.shape[1])
    rows = np.flatnonzero(np.diff(links.indptr))
    links = links[rows][:, rows]
    count = links.nnz / 2
    if count < MIN_LINKS:
        return Sharing(0.0, 0.0, 0.0)
    values = values[:, rows]
    total, squares = (((links @ each.T) * each.T).sum(0) / 2 for each in (values, values**2))
    z = np.mean(total / np.sqrt(squares).clip(min=TINY))
    if z > 1.5:  # a smaller one matters to no caller
        # Within a few large clusters the sum is skewed like a χ², which the cube root makes normal
        # (Wilson and Hilferty, 1931). Its third cumulant counts the triangles of links.
        skew = (links @ links).multiply(links).sum() / count**1.5 + 1e-6
        z = 6 / skew * (np.cbrt(1 + skew * z / 2) - 1) + skew / 6
    correlation = min(total.mean() / count, 1.0)
    linked = np.count_nonzero((neighbours != NO_ROW).any(1))
    return Sharing(float(z), float(correlation), float(correlation * 2 * count / linked))


def candidate_links(
    rows: DesignMatrix, y: Float[np.ndarray, " n"], favoured: Int[np.ndarray, " k"]
) -> Iterator[Links]:
    """Wide data are judged on the `favoured` columns, the covariates and a spread of others."""
    n, d = rows.size, len(rows.features)
    count = min(d, MAX_COLUMNS, max(MAX_ELEMENTS // n, 1))
    spread = np.linspace(0, d - 1, count).astype(int)
    index = np.concatenate([favoured[:count], d + np.arange(1, len(rows.unpenalised)), spread])
    terms = Terms.mains(index).unique()
    shuffled = np.random.default_rng(0).permutation(n)  # so that ties do not follow the order
    yield _nearest(rows, terms, shuffled)

    steps = (np.count_nonzero(np.diff(np.sort(each)), axis=1) for _, each in _runs(rows, terms))
    levels = 1 + np.concatenate(list(steps))
    # With cases before controls the order follows the noise. But y can also be just persistent.
    is_serial = _are_serial(rows, terms.take(levels >= MIN_LEVELS), y)
    if is_serial or not is_sorted(y):
        in_order = _in_runs(np.arange(n), np.zeros(n))
        yield in_order._replace(by_order=True, has_serial_columns=is_serial)
    repeats = levels < 0.9 * n
    if 1 < repeats.sum() < terms.size:  # the others change from one visit to the next
        yield _nearest(rows, terms.take(repeats), shuffled)
    for at in np.flatnonzero(repeats & (levels >= MIN_LEVELS))[:MAX_LABEL_COLUMNS]:
        (column,) = rows.columns(terms.take([at]))
        order = shuffled[np.argsort(column[shuffled], kind="stable")]
        yield _in_runs(order, column)._replace(columns=(int(terms.first[at]),))


def _runs(rows: DesignMatrix, terms: Terms) -> Iterator[tuple[slice, Float[np.ndarray, "k n"]]]:
    """Their columns, a few at a time."""
    return ((run, rows.columns(terms.take(run))) for run in chunks(terms.size, 16 * rows.size))


def is_sorted(y: Float[np.ndarray, " n"]) -> bool:
    """Wholly, or within a few groups. The order then follows the noise."""
    shares, steps = np.unique(y, return_counts=True)[1] / len(y), np.diff(y)
    by_chance = len(y) * (1 - shares @ shares) / 2
    return min((steps > 0).sum(), (steps < 0).sum()) <= SORTED * by_chance


def _are_serial(rows: DesignMatrix, terms: Terms, y: Float[np.ndarray, " n"]) -> bool:
    """Whether most columns follow the order of the rows, beyond what they share with y."""
    if not terms.size:
        return False
    basis = np.linalg.qr(np.column_stack([np.ones(len(y)), y, np.arange(len(y))]))[0]
    lagged = np.empty(terms.size)
    for run, columns in _runs(rows, terms):
        left = columns - (columns @ basis) @ basis.T
        lagged[run] = (left[:, 1:] * left[:, :-1]).sum(1) / (left**2).sum(1).clip(min=TINY)
    return bool(np.median(lagged) > max(0.25, 4 / len(y) ** 0.5))


def _in_runs(order: Int[np.ndarray, " n"], labels: Float[np.ndarray, " n"]) -> Links:
    """The rows that follow each in this order, while they have its label."""
    n = len(order)
    places = np.flatnonzero(np.arange(n) // RUN % -(-n // MAX_ROWS) == 0)
    later = places[:, None] + np.arange(1, WIDTH + 1)
    own, others = order[places], order[later.clip(max=n - 1)]
    is_linked = (later < n) & (labels[others] == labels[own, None])
    return Links(own, np.where(is_linked, others, NO_ROW), is_linked)


def _nearest(rows: DesignMatrix, terms: Terms, shuffled: Int[np.ndarray, " n"]) -> Links:
    k, n = terms.size, rows.size
    points = np.empty((n, k), np.float32)
    for run, columns in _runs(rows, terms):
        points[:, run] = z_scores(columns).T[shuffled]
    squares, width = np.einsum("nk,nk->n", points, points), min(WIDTH, n - 1)
    searched, rng = np.arange(min(n, MAX_ROWS, MAX_DISTANCES // n + 1)), np.random.default_rng(0)
    found, apart = np.empty((len(searched), width), int), np.empty((len(searched), width))
    for chunk in chunks(len(searched), 4 * n):
        own = searched[chunk]
        distances = squares[own, None] + squares - 2 * points[own] @ points.T
        # Among equals each row picks its own few, or a handful would be everyone's neighbours.
        distances += 1e-4 * k * rng.random(distances.shape, np.float32)
        distances[np.arange(len(own)), own] = np.inf
        best = np.argpartition(distances, width - 1, axis=1)[:, :width]
        best = np.take_along_axis(best, np.take_along_axis(distances, best, 1).argsort(1), 1)
        found[own] = shuffled[best]
        apart[own] = np.take_along_axis(distances, best, 1) / (2 * k)
    links, furthest = Links(shuffled[searched], found, apart < NEAR_COPY), apart[:, -1:]
    if np.median(furthest) > CROWDED:
        return links
    return links._replace(is_kin=apart < np.maximum(KIN * furthest, SAME))


def slope_caveats(audit: Audit) -> Iterator[Caveat]:
    """If a feature's slope differs between a grouping's levels, and the model has no room for that,
    the feature's pairs with anything that is constant within a level take up the differences
    (Schielzeth and Forstmeier, 2009)."""
    encoding, rows = audit.data.encoding, audit.data.problem.rows
    leads = {each: [side[0] for side in each.sides] for each in audit.findings}
    planned = encoding.planned_products.features.tolist()
    used = list(dict.fromkeys(at for own in [*leads.values(), planned] for at in own))
    columns = dict(zip(used, rows.columns(Terms.mains(used)), strict=True))
    for effect, level in zip(encoding.random, levels_of(rows, encoding.random), strict=True):
        if not isinstance(effect, Grouping):
            continue
        sizes, has_slope = np.bincount(level), [slope.name for slope in effect.slopes]
        within = {at: x - (np.bincount(level, x) / sizes)[level] for at, x in columns.items()}
        varies = [at for at in used if within[at].var() > WITHIN_SHARE * columns[at].var()]
        varying_ends = {pair: {*leads[pair]} & {*varies} for pair in leads if pair.second}
        lacking = [at for at in varies if encoding.variable_name(at) not in has_slope]
        differ = [
            at for at in lacking if agreement_z(audit.residuals * within[at], level) > SLOPE_Z
        ]
        crossed = [at for at in lacking if {at} in varying_ends.values()]
        bent = {
            each.finding: encoding.variable_name(at)
            for each in audit.subjects
            for at in each.curved
            if varying_ends.get(each.finding) == {at} and encoding.variable_name(at) in has_slope
        }
        if not (differ or crossed or bent):
            continue
        fallen = audit.fallen(partial(Evidence.with_clusters, level=level))
        doubted = tuple(each for each in fallen if {*differ, *crossed} & {*each.features})
        blamed = [at for at in crossed if any(at in each.features for each in doubted)]
        if names := list(dict.fromkeys(map(encoding.variable_name, differ + blamed))):
            remedy = Option("random", Random(effect.by, has_slope + names))
            advice = f"Fit again with {remedy}."
            if encoding.variables.is_level[differ + blamed].any():
                advice += " Give a category as columns of 0 and 1."
            cause = (
                f"The effect of {listing(names, NAMED)} may differ between the levels of "
                f"{effect.name!r}, and the model has no slope for that. {LESS_CERTAIN}"
            )
            touched = tuple(each for each in leads if {*differ} & {*each.features})
            caveat = Caveat(Topic.MODEL, cause, advice, "needs a slope", touched, remedy)
            yield caveat.withholding(doubted, audit.namer)
        if doubted := tuple(each for each in fallen if each in bent):
            curves = listing(list(dict.fromkeys(bent[each] for each in doubted)), NAMED)
            yield Caveat(
                Topic.MODEL,
                f"The curve of {curves} may differ between the levels of {effect.name!r}, and a "
                "random slope allows only its line to.",
                "Add its square as a column with a slope of its own.",
                "curve by level",
            ).withholding(doubted, audit.namer)


def agreement_z(scores: Float[np.ndarray, "draws n"], level: Int[np.ndarray, " n"]) -> float:
    """The score test for a variance component (Lin, 1997): do a level's scores agree?"""
    first, second, fourth = (
        np.array([np.bincount(level, each**power) for each in scores]) for power in (1, 2, 4)
    )
    variance = 2 * (second**2 - fourth).sum(1)
    return float(np.mean((first**2 - second).sum(1) / np.sqrt(variance.clip(min=TINY))))
