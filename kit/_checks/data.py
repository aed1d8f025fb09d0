"""What can be seen to be wrong before any sampling: codes for "missing", constant sums, copied
rows, a kinship from too few features, and a planned pair with an empty cell."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.linalg import lapack, solve_triangular
from scipy.special import bdtrc

from kit._checks.caveat import LESS_CERTAIN, NAMED, Caveat, Topic, named
from kit._data.data import Data
from kit._data.groupings import Relationship
from kit._errors import Option, by_door
from kit._model.features import Features
from kit._model.problem import DesignMatrix
from kit._model.random_effects import Relatives
from kit._model.terms import Terms
from kit._naming import TermNames
from kit._util.arrays import chunks
from kit._util.moments import tidy
from kit._util.names import Label, pluralise

MAX_CODES = 3  # at one end, as with 997, 998 and 999
MANY_VALUES = 10  # with fewer, a column may be a designed dose, whose steps can be very uneven
RARE = 0.15  # a share of the rows that is too small for one level of such a design
FILL_VALUE = 1e15  # netCDF's and the like; once standardised, the other values are lost beside it
USUAL_CODE = re.compile(r"9+[78]?|77+|88+")  # the digits of 9, 99.9, 998, 77 and their like
FALSE_ALARMS = 1e-3  # of copies
NARROWING = 10  # how much likelier a tie in y may be between replicates than between any two rows
# A kinship from the features is also a ridge prior on their main effects. If this few directions
# hold this share of it, then a few real effects look much like a draw from that prior.
FEW_DIRECTIONS, MOST_VARIANCE, KINSHIP_ROWS = 50, 0.9, 500
# Of the sum's sd over its columns' typical sd. Shares are often rounded, and a category's
# indicators are all 0 where it is missing.
SHARE_TOLERANCE, TOLERANCE = 0.1, 0.25
WHOLES = (1.0, 100.0)
MAX_OPERATIONS = 1e11  # rows × columns², in the search among all sets
PROBES = 8  # random sums over the rows, which rule out nearly every run of columns
MAX_SETS = 3  # of columns with a constant sum, that each get a caveat
COPIES, CODE = "identical rows", "missing code"


def data_caveats(data: Data, real_values: Any = False) -> list[Caveat]:
    y, namer = tidy(data.y.values), TermNames(data.encoding, data.problem)
    parts = list(as_given(data))
    return [
        *_codes_in_columns(data, parts, real_values),
        *(() if is_real(data.y.name, real_values) else _code_in_y(data, y)),
        *(each for part in parts for each in _constant_sum_caveats(namer, *part)),
        *copy_caveats(data.problem.rows, y),
        *_narrow_kinship(data),
        *map(unsettled_pair_caveat, data.unsettled_pairs),
    ]


def as_given(data: Data) -> Iterator[tuple[np.ndarray, Features]]:
    """The features and the covariates, each after its columns' numbers. Curves are left out, and
    so are the levels under sum contrasts, which are meant to sum to a constant, and a genotype
    file's markers, which have a code of their own for a gap."""
    rows, encoding = data.problem.rows, data.encoding
    is_left_out = encoding.variables.is_curve | encoding.variables.is_centred | encoding.is_marker
    is_left_out |= encoding.variables.is_planned
    covariates = Features.of(rows.unpenalised[1:])
    for first, columns in (0, rows.features), (len(rows.features) + 1, covariates):
        kept = np.flatnonzero(~is_left_out[first : first + len(columns)])
        yield first + kept, columns if len(kept) == len(columns) else columns.of_columns(kept)


class Code(NamedTuple):
    """A value that is repeated, and far outside the rest of its column."""

    value: float
    rows: int

    @property
    def has_usual_digits(self) -> bool:
        return bool(USUAL_CODE.fullmatch(f"{abs(self.value):.10g}".replace(".", "")))


def is_real(name: Label, real_values: Any) -> bool:
    """Whether that option vouches for this column."""
    return real_values is True or name in (real_values or ())


def in_own_units(
    data: Data, parts: Iterable[tuple[np.ndarray, Features]]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Runs of the columns of `as_given`, each after their numbers."""
    encoding = data.encoding
    for numbers, columns in parts:
        for chunk, values in columns.chunks():
            index = numbers[chunk]
            yield index, values * encoding.spreads[index, None] + encoding.centers[index, None]


def _codes_in_columns(
    data: Data, parts: list[tuple[np.ndarray, Features]], real_values: Any
) -> Iterator[Caveat]:
    codes, blamed = {}, []
    for index, block in in_own_units(data, parts):
        for at in np.flatnonzero(may_have_code(block)):
            name = data.encoding.names[index[at]]
            if not is_real(name, real_values) and (code := find_code(tidy(block[at]))):
                codes[repr(str(name))] = code  # by name, as a paired covariate is there twice
                blamed.append(int(index[at]))
    if codes:
        yield _code_caveat(codes, tuple(blamed))


def _code_in_y(data: Data, y: Float[np.ndarray, " n"]) -> Iterator[Caveat]:
    # A limit repeats, and may lie far from the measured values.
    seen = y[np.broadcast_to(data.outcome is None or data.outcome.censored == 0, y.shape)]
    code = find_code(seen) if np.ptp(seen) and may_have_code(seen[None])[0] else None
    # A strong effect can put many counts at 0 or at the trials, far from the others.
    is_bounded = "trials" in data.family.arguments
    if code and (data.family.has_sigma or (code.has_usual_digits and not is_bounded)):
        yield _code_caveat({"y": code}, ())


def _code_caveat(codes: dict[str, Code], columns: tuple[int, ...]) -> Caveat:
    places = [
        f"{name} is {at.value:.10g} in {pluralise(at.rows, 'row')}" for name, at in codes.items()
    ]
    if len(places) > NAMED:
        places[NAMED:] = [f"and {pluralise(len(places) - NAMED, 'more column')} likewise"]
    impute = f" or {Option('missing', 'impute')}" if columns else ""
    return Caveat(
        Topic.DATA,
        f"A repeated value lies far outside the rest of its column: {', '.join(places)}. Taken as "
        "a measurement, it can hide effects or make false ones.",
        "If it is a code for a missing value, replace it with NaN and pass "
        f"{Option('missing', 'drop')}{impute}.",
        CODE,
        columns=columns,
    )


def coded_rows(data: Data, columns: tuple[int, ...]) -> Bool[np.ndarray, " n"]:
    """Those with a code in any of these columns, or in y if there are none."""
    encoding, index = data.encoding, list(columns)
    values = data.problem.rows.columns(Terms.mains(index)) * encoding.spreads[index, None]
    values = values + encoding.centers[index, None] if columns else data.y.values[None]
    is_coded = np.full(len(data.y.values), False)
    for column in map(tidy, values):
        if code := find_code(column):
            is_coded |= column == code.value
    return is_coded


def may_have_code(columns: Float[np.ndarray, "k n"]) -> Bool[np.ndarray, " k"]:
    """A quick test, which nearly all measurements and genotypes fail. In the user's units."""
    ordered = np.sort(columns, axis=1)
    low, high, steps = ordered[:, 0], ordered[:, -1], np.diff(ordered, axis=1)
    values, widest = 1 + np.count_nonzero(steps, axis=1), steps.max(1) / (high - low)
    has_gap = widest > np.where(values > MANY_VALUES, 0.15, 1.01 / np.maximum(values - 1, 1))
    has_one_negative = (low < 0) & ((ordered >= -1e-9) | (ordered == low[:, None])).all(1)
    is_dosage = (low > -1e-9) & (high < 2 + 1e-9)  # in which a rare allele stands far out
    stands_out = (has_gap & (values > 2)) | (has_one_negative & (values > 3))
    is_vast = np.maximum(-low, high) >= FILL_VALUE
    return (stands_out | is_vast) & ~is_dosage & (values < columns.shape[1])


def find_code(column: Float[np.ndarray, " n"]) -> Code | None:
    """The commonest of the few values at either end, if they look like codes."""
    values, counts = np.unique(column, return_counts=True)
    for ordered, repeats in ((values, counts), (values[::-1], counts[::-1])):
        for codes in range(1, min(MAX_CODES, len(values) - 1) + 1):
            at = repeats[:codes].argmax()
            code = Code(float(ordered[at]), int(repeats[at]))
            if code.rows > 1 and _is_code(code, ordered, repeats, codes):
                return code
    return None


def _is_code(code: Code, values: np.ndarray, counts: np.ndarray, codes: int) -> bool:
    """Whether the first `codes` of the distinct values stand out. A usual code, or a common one,
    need not be as far out."""
    (value, rows), rest = code, values[codes:]
    gap, share = abs(values[codes - 1] - rest[0]), counts[:codes].sum() / counts.sum()
    if abs(value) >= FILL_VALUE and abs(rest[0]) < 1e-6 * abs(value):
        return True
    if len(rest) < 2:
        return False
    # In ranges of the rest, by way of its median, since its far end may hold another code.
    distance = gap / (2 * abs(np.median(rest) - rest[0]))
    is_only_negative = value < 0 <= rest.min()
    is_usual = code.has_usual_digits or is_only_negative
    if is_usual and distance >= 2:
        return True
    if len(rest) < MANY_VALUES:
        # A few grades or genotypes, unlike a count, do not thin out at their end.
        is_scale = (np.abs(np.diff(rest)) == 1).all() and counts[codes] >= 10
        # Nor do they go on past their code, as from 9 to 10.
        is_scale &= not (0 < value < values[0] < 2 * value and counts[codes] < counts.max() / 5)
        is_apart = gap >= 2 or (value == -1 and rest.tolist() == [0, 1, 2])
        is_far = distance > 20 and abs(value) >= 100
        return share < RARE and (is_far or (is_usual and is_scale and is_apart))
    if share > 0.5:
        return False
    if is_only_negative and code.has_usual_digits:
        return True
    if rows < 4:  # the tail of a count can tie by chance
        return distance > 5
    return distance > (0.25 if is_usual else 0.75 if value == 0 else 2)


class _Columns(NamedTuple):
    """Up to a constant, a column is `values` · `units`: in the user's units, or if it has only two
    values, as 0 and 1."""

    values: Features
    units: Float[np.ndarray, " d"]
    means: Float[np.ndarray, " d"]
    sds: Float[np.ndarray, " d"]
    is_two_valued: Bool[np.ndarray, " d"]


def _constant_sum_caveats(
    namer: TermNames, numbers: Int[np.ndarray, " d"], values: Features
) -> Iterator[Caveat]:
    """Sets of three or more columns: two are copies up to their sign, which pooling deals with."""
    encoding = namer.encoding
    found = _constant_sums(values, encoding.spreads[numbers], encoding.means[numbers])
    for count, (index, total) in enumerate(found[:MAX_SETS], 1):
        columns = tuple(numbers[index].tolist())
        why, remedy = "as the indicators of one category or the shares of a whole do", None
        advice = "Pass the category itself as one column, or leave one of the columns out."
        for levels in (each.names(label) for label, each in encoding.categories.items()):
            if set(namer.labels(columns)) <= set(levels):
                why = f"since the reference level {levels[0]!r} is so rare"
                remedy = Option("contrasts", "sum")
                advice = f"Order the levels so that a common one comes first, or pass {remedy}."
        others = len(found) - count if count == MAX_SETS else 0
        more = f" So do {pluralise(others, 'other set')} of columns." if others else ""
        cause = (
            f"The columns {named(namer, columns)} sum to {total:.3g} in all or nearly all rows, "
            f"{why}.{more} The data cannot tell their effects apart, so a real one may not be "
            "selected."
        )
        yield Caveat(Topic.DATA, cause, advice, "constant sum", remedy=remedy, columns=columns)


def _constant_sums(
    values: Features, units: Float[np.ndarray, " d"], means: Float[np.ndarray, " d"]
) -> list[tuple[list[int], float]]:
    """Disjoint sets of columns, each with its total. It overwrites `units` and `means`."""
    d, n = values.shape
    if d < 3:
        return []
    sds, is_two_valued = np.empty(d), np.empty(d, bool)
    for chunk, block in values.chunks():
        low, high = block.min(1, keepdims=True), block.max(1, keepdims=True)
        is_two_valued[chunk] = is_two = ((block == low) | (block == high)).all(1)
        units[chunk] = np.where(is_two, 1 / (high - low).ravel(), units[chunk])
        means[chunk] = np.where(is_two, (block == high).mean(1), means[chunk])
        sds[chunk] = block.std(1) * units[chunk]
    columns = _Columns(values, units, means, sds, is_two_valued)
    candidates = list(_adjacent(columns))
    # Any set of more columns than rows is dependent, so there only some kinds can be searched.
    kinds = np.full(d, True), is_two_valued, ~is_two_valued & (sds > 0) & (means > sds / 2)
    for among in map(np.flatnonzero, kinds):
        if 3 <= len(among) < n / 2 and n * len(among) ** 2 < MAX_OPERATIONS:
            candidates += _dependent(columns, among)
            if len(among) == d:
                break
    found, is_taken = [], np.full(d, False)
    for each in sorted(candidates, key=len):
        is_new = len(each) >= 3 and not is_taken[each].any()
        if is_new and (total := _total(columns, each)) is not None:
            found.append((each.tolist(), total))
            is_taken[each] = True
    return sorted(found)


def _total(columns: _Columns, index: Int[np.ndarray, " k"]) -> float | None:
    """What the columns sum to, or None if that is not constant."""
    block, sds = columns.values[index] * columns.units[index, None], columns.sds[index]
    sums = (block - block.mean(1, keepdims=True)).sum(0) + columns.means[index].sum()
    total, are_indicators = float(np.median(sums)), columns.is_two_valued[index].all()
    if (sds > 2 * sums.std()).sum() < 3:  # two near copies, and columns that hardly vary
        return None
    if are_indicators and sums.max() < 1.5:
        return total if sums.std() < TOLERANCE * np.median(sds) else None
    # Markers that tag the haplotypes of a locus add up too, but to 2 or more.
    are_calls = all(len(np.unique(each)) <= 3 for each in block)
    are_markers = are_calls and not np.isclose(total, WHOLES).any()
    return None if are_markers or sums.std() > SHARE_TOLERANCE * np.median(sds) else total


def _adjacent(columns: _Columns) -> Iterator[np.ndarray]:
    """Runs of columns that are never negative on average, and add up to a whole."""
    n = columns.values.shape[1]
    probes = np.random.default_rng(0).standard_normal((n, PROBES)) / n**0.5
    probed = columns.values.project((probes - probes.mean(0)).T).T * columns.units[:, None]
    fits = (columns.means > 0) & (columns.means < max(WHOLES)) & (columns.sds < max(WHOLES))
    means, probed, variances = (
        np.insert(np.cumsum(each, axis=0), 0, 0, axis=0)
        for each in (
            np.where(fits, columns.means, 2 * max(WHOLES)),
            probed * fits[:, None],
            columns.sds**2 * fits,
        )
    )
    for whole in WHOLES:
        ends = np.searchsorted(means, means + 1.002 * whole, side="right") - 1
        starts = np.flatnonzero(means[ends] - means > 0.98 * whole)
        ends = ends[starts]
        typical = (variances[ends] - variances[starts]) / (ends - starts)
        is_steady = ((probed[ends] - probed[starts]) ** 2).mean(1) < (2 * TOLERANCE) ** 2 * typical
        yield from map(np.arange, starts[is_steady], ends[is_steady])


def _dependent(columns: _Columns, among: Int[np.ndarray, " k"]) -> Iterator[np.ndarray]:
    """For each column that is nearly a combination of others, the columns of that combination."""
    values, sds = columns.values[among], columns.sds[among] / columns.units[among]
    centres, correlations = values.mean(1)[:, None], np.zeros((len(among), len(among)))
    for chunk in chunks(values.shape[1], len(among)):
        block = (values[:, chunk] - centres) / sds[:, None]
        correlations += block @ block.T / values.shape[1]
    factor, order, rank, _ = lapack.dpstrf(correlations, lower=1, tol=TOLERANCE**2)
    order = among[order - 1]
    weights = solve_triangular(factor[:rank, :rank], factor[rank:, :rank].T, lower=True, trans="T")
    for column, own in zip(order[rank:], weights.T, strict=True):
        in_units = own * columns.sds[column] / columns.sds[order[:rank]]
        yield np.sort(np.append(order[:rank][np.abs(in_units + 1) < 0.25], column))


def copy_caveats(rows: DesignMatrix, y: Float[np.ndarray, " n"]) -> Iterator[Caveat]:
    """Unless the ties can be chance, as with a replicated design and a binary or rounded y."""
    table = pd.DataFrame({"row": label_rows(rows), "y": y})
    distinct = table.drop_duplicates().sort_values(["row", "y"])
    if not (copies := len(table) - len(distinct)):
        return
    collision = _pairs(distinct["y"]) / math.comb(len(distinct), 2)
    steps = distinct.groupby("row")["y"].diff().dropna()  # between replicates that differ
    if steps.empty:
        tie = min(NARROWING * collision, 1 - (1 - collision) / 4)
        # A design is balanced, and unplanned rows with a measured column are equal only as copies.
        is_uneven = table["row"].value_counts().nunique() > 1
        if is_uneven and _has_measurements(rows, distinct.index.to_numpy()):
            tie = collision
        chance = tie**copies
    else:
        rounding = np.diff(np.unique(y)).min() / steps.median()
        tie = min(max(NARROWING * collision, rounding), 1.0)
        chance = bdtrc(copies - 1, _pairs(table["row"]), tie)
    if chance < FALSE_ALARMS:
        yield Caveat(
            Topic.DATA,
            f"There are identical rows: {copies:,} of the {len(y):,} repeat another row in y and "
            f"in every column, so {len(distinct):,} are distinct. Copies are not independent, and "
            f"hide the noise. {LESS_CERTAIN}",
            "Drop the duplicates, and do not resample rows before a fit.",
            COPIES,
        )


def _has_measurements(rows: DesignMatrix, distinct: Int[np.ndarray, " m"]) -> bool:
    """Whether one of the first columns tells most of these rows apart."""
    columns = [*rows.unpenalised, *rows.features[:64]]
    return any(len(np.unique(each[distinct])) > max(len(distinct) / 2, 10) for each in columns)


def _pairs(values: pd.Series) -> int:
    """How many pairs of them are equal."""
    counts = values.value_counts().to_numpy()
    return int(counts @ (counts - 1) // 2)


def label_rows(rows: DesignMatrix) -> Int[np.ndarray, " n"]:
    """A 64-bit hash of each row. It stops at the columns that tell all rows apart."""
    labels, rng = np.zeros(rows.size, np.uint64), np.random.default_rng(0)
    for columns in (Features.of(rows.unpenalised), rows.features):
        for chunk in chunks(len(columns), 16 * rows.size):
            block = columns[chunk] + 0.0  # −0.0 has other bits than 0.0
            hashes = pd.util.hash_array(block.ravel()).reshape(block.shape)
            labels += (rng.integers(2**64, size=len(block), dtype=np.uint64) | 1) @ hashes
            if len(pd.unique(labels)) == rows.size:
                return labels
    return labels


def unsettled_pair_caveat(pair: list[Label]) -> Caveat:
    return Caveat(
        Topic.DATA,
        f"The rows do not settle the planned pair of {pair[0]!r} and {pair[1]!r}, as when some "
        "combination of their levels never occurs. The pair, its main effects and any mean that "
        "includes that combination then rest on the prior alone, and can be absurd.",
        "Merge levels, or leave the pair out.",
    )


def _narrow_kinship(data: Data) -> Iterator[Caveat]:
    rows = data.problem.rows
    for effect, term in zip(data.encoding.random, rows.random, strict=False):  # those come first
        if not isinstance(effect, Relationship) or effect.root is not None:
            continue
        assert isinstance(term, Relatives)
        some = term.take(np.random.default_rng(0).permutation(rows.size)[:KINSHIP_ROWS])
        shares = np.linalg.eigvalsh(some.covariance(some, is_diagonal=False))[::-1].cumsum()
        count = int((shares < MOST_VARIANCE * shares[-1]).sum()) + 1
        if count < min(FEW_DIRECTIONS, rows.size / 3):
            yield Caveat(
                Topic.DATA,
                "The features are too few or too alike to build a kinship from: "
                f"{MOST_VARIANCE:.0%} of it lies in {pluralise(count, 'direction')}. It can absorb "
                "their real effects, which then go unselected.",
                f"Give {by_door(python='kit.Kinship', command='--kinship')} a matrix from a "
                "pedigree or from many other markers.",
            )
