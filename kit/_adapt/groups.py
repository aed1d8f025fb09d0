"""Finding rows that belong together, such as a patient's visits, and the slopes they differ in."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, compress
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import fdtrc

from kit._adapt.columns import Codes, Column, Proposal, crossed
from kit._adapt.draft import Change, Draft
from kit._adapt.pilot import Pilot
from kit._checks.dependence import WITHIN_SHARE, agreement_z
from kit._data.genotypes import SAMPLE
from kit._data.response import columns_named, read_response
from kit._data.source import Source
from kit._data.table import Table, read_table
from kit._data.values import Coded, read_values
from kit._errors import InputError
from kit._model.requests import Random, name_of
from kit._util.arrays import TINY
from kit._util.names import Label, listing

MIN_GROUPS, MANY_GROUPS = 8, 20
MIN_SITES, SITE_COLUMNS = 5, 3  # a few groups, with so many measurements that are each group's own
ID_LEVELS, SMALL_GROUP = 25, 30  # more than there are amino acids; the most rows a level
MIN_LINKS = 10  # rows that repeat an earlier row's group
MAX_SEEDS, MAX_CROSSED, MAX_REFINEMENTS = 20, 12, 12  # columns
CONSTANT, TELLING_Z = 0.97, 5.0  # of the agreement within groups, beyond chance
# In deviance. Where the table's own layout shows the groups, little more evidence is needed.
BAR, SHOWN_BAR = 14.0, 6.0
AGREEMENT_Z, LARGE_GROUP = 2.5, 3  # rows, on average
SLOPE_BAR, CROSS_LEVEL_BAR, SLOPE_Z, MAX_SLOPES = 8.0, 1.0, 2.5, 4
MOST_SCORE = 3.0  # so that an outlier makes no group stand out


def identifiers(draft: Draft) -> Change | None:
    """Text that recurs like a subject's id. As a category it would be hundreds of features."""
    options, table = draft.options, read_table(draft.X)
    if not draft.is_open("random"):
        return None
    if table.markers is not None:
        at, count = table.position_of.get(SAMPLE), table.index.nunique()
        if at is None or not table.column(at).nunique() == count < table.shape[0]:
            return None
        text = f"A random intercept for {SAMPLE!r}, since a sample has several rows."
        return Change({"random": (Random(SAMPLE),)}, text)
    if options.features is not None:
        return None
    named = [draft.y, *options.covariate_columns, *options.paired_columns, *(options.noise or ())]
    found: dict[Label, int] = {}
    for at in np.flatnonzero(~table.numeric).tolist():
        name, column = table.labels[at], table.column(at)
        if any(name == each for each in named if np.isscalar(each)):
            continue
        try:
            values = read_values(column, "")
        except InputError:
            continue  # the reading of the features will say why
        if isinstance(values, Coded):
            own = Column.of(name, at, values.codes, is_category=True)
            levels, rows = len(values.levels), int(np.isfinite(values.codes).sum())
            most = SMALL_GROUP if is_like_an_id(own) else SMALL_GROUP / 3
            if ID_LEVELS <= levels <= rows - MIN_LINKS and rows <= most * levels:
                found[name] = levels
    if not found or (len(found) + 1 >= table.shape[1] and not options.covariates):
        return None
    if len(found) == 1 and (change := _without_spells_id(draft, table, *found)):
        return change
    text = (
        f"A random intercept for {listing(list(found))}, which recurs like an id "
        f"({', '.join(f'{each:,}' for each in found.values())} levels)."
    )
    return Change({"random": tuple(map(Random, found))}, text)


def _without_spells_id(draft: Draft, table: Table, name: Label) -> Change | None:
    """Follow-up that is cut into spells has the likelihood of the whole. With one event at most,
    a subject's random intercept would be all but unknown, and would inflate the effects."""
    if (options := draft.options).entry is None:
        return None
    given = read_response(table, draft.y, options).given
    ids = table.column(table.position_of[name]).to_numpy()
    rows = {"id": ids, "entry": given.entry, "exit": given.values, "is_event": given.censored == 0}
    spells = pd.DataFrame(rows).dropna().sort_values(["entry", "exit"])
    last = spells.groupby("id").shift()
    if (spells["entry"] < last["exit"]).any() or last["is_event"].any():
        return None
    is_main = Source(table, options, columns_named(table, draft.y, options)).roles.main
    features = [x for x in compress(table.labels, is_main) if x != name]
    text = f"Leaving out {name!r}, which only joins the spells of each subject's follow-up."
    return Change({"features": features}, text)


class _Groups(NamedTuple):
    by: tuple[Label, ...]
    codes: Codes
    is_shown: bool  # by other columns that are constant within them, or by an id's pattern


def grouping_proposals(
    pilot: Pilot, columns: list[Column], known: dict[Random, Codes], alike: np.ndarray | None
) -> Iterator[Proposal]:
    """`known` are the groupings so far, and `alike` the row that is most like each."""
    namings = defaultdict(list)
    for each in _partitions(columns, known, alike):
        if MIN_SITES <= each.codes.max() + 1 <= pilot.size - MIN_LINKS:
            namings[_pattern(each.codes)].append(each)
    for codes in known.values():
        namings.pop(_pattern(codes), None)
    measured = {each.name for each in columns if not each.is_label}
    categories = {each.name for each in columns if each.is_category}
    scores = pilot.scores.clip(-MOST_SCORE, MOST_SCORE)
    shown = [same[0].codes for same in namings.values() if any(each.is_shown for each in same)]
    for same in namings.values():
        if any(_has_ties(same[0].codes, finer) for finer in [*shown, *known.values()]):
            continue
        by, codes, _ = min(same, key=lambda each: (not measured.isdisjoint(each.by), len(each.by)))
        count, is_shown = codes.max() + 1, any(each.is_shown for each in same)
        evidence, bar = _sharing(codes, scores), SHOWN_BAR if is_shown else BAR
        sharing = sum(crossed(codes, x.codes).max() < count for x in columns if x.name in measured)
        if sharing >= SITE_COLUMNS and (count < MANY_GROUPS or categories.issuperset(by)):
            is_hopeful, bar = True, -np.inf  # no test can tell their effects from the sites' own
        elif count < MIN_GROUPS:
            continue
        elif is_shown:  # false terms can absorb all that a few large groups share
            is_hopeful = pilot.size >= LARGE_GROUP * count or agreement_z(scores[None], codes) > 0.5
        else:  # the model has the effects of categories, and their pairs
            is_hopeful = evidence > 0.7 * bar and not categories.issuperset(by)
            is_hopeful = is_hopeful and agreement_z(scores[None], codes) > AGREEMENT_Z
        if is_hopeful:
            text = (
                f"A random intercept for the {count:,} groups of rows with the same "
                f"{listing(by, 3)}, since they share "
                f"{'their residuals' if np.isfinite(bar) else 'several measurements'}."
            )
            yield Proposal(Random(by), bar, text, evidence - bar + BAR * is_shown, is_shown)


def _has_ties(codes: Codes, finer: Codes) -> bool:
    """Whether these are the same groups but for a few that share a value, such as an age."""
    return 0.8 * finer.max() < codes.max() < finer.max() == crossed(codes, finer).max()


def is_like_an_id(column: Column) -> bool:
    """Whole numbers that come in runs of rows, or that count groups of about one size."""
    if not column.is_label or column.levels < MANY_GROUPS:  # fewer may be a design's levels
        return False
    if np.count_nonzero(np.diff(column.codes)) < column.levels:
        return True
    return bool(column.is_numbering and column.counts.var() < column.counts.mean() / 2)


def _partitions(
    columns: list[Column], known: dict[Random, Codes], alike: np.ndarray | None
) -> Iterator[_Groups]:
    """Of two that are the same, the first is the better name."""
    columns = [each for each in columns if len(each.codes) - each.levels >= MIN_LINKS]
    if not columns:
        return
    seeds = [each for each in columns if (each.counts > 1).sum() >= MIN_SITES]  # gaps are no levels
    seeds.sort(key=lambda each: (not is_like_an_id(each), not each.is_label, -each.levels))
    for seed in seeds[:MAX_SEEDS]:
        yield from _refinements(seed, columns)
    if alike is not None:  # no one column need have many values, as with markers
        excess, _ = _agreement(columns, np.arange(len(alike)), alike)
        if shared := [each for each, own in zip(columns, excess, strict=True) if own > CONSTANT]:
            yield _combined(shared)
    # Labels may start again within each level of another column.
    labels = [each for each in columns if each.is_category or each.is_numbering]
    labels = sorted(labels, key=lambda each: -each.levels)[:MAX_CROSSED]
    for parent, codes in known.items():
        for child in labels:
            if _restarts(child, codes):
                yield _Groups((*parent.columns, child.name), crossed(codes, child.codes), False)
    for one, other in combinations(labels, 2):
        # Fewer levels are a design's factors, or markers.
        if one.levels > 3 and (_restarts(one, other.codes) or _restarts(other, one.codes)):
            codes = crossed(one.codes, other.codes)
            if codes.max() + 1 >= MANY_GROUPS:
                yield _Groups((one.name, other.name), codes, False)


def _restarts(child: Column, parent: Codes) -> bool:
    """Whether its labels count from the first within nearly every group, with none left out."""
    cells = pd.DataFrame({"parent": parent, "child": child.codes}).groupby("parent")["child"]
    counts = cells.nunique()
    return bool(counts.median() > 2 and np.mean(counts > cells.max()) > 0.8)


def _refinements(seed: Column, columns: list[Column]) -> Iterator[_Groups]:
    """The rows of one age may be several patients, whom their other columns tell apart."""
    by, codes, others = [seed.name], seed.codes, [each for each in columns if each is not seed]
    chances, is_settled = np.array([each.chance for each in others]), np.full(len(others), False)
    for _ in range(MAX_REFINEMENTS):
        order = np.argsort(codes, kind="stable")
        is_link = np.diff(codes[order]) == 0
        if is_link.sum() < MIN_LINKS:
            return
        excess, z = _agreement(others, order[:-1][is_link], order[1:][is_link])
        # Only a column that the groups were not made by, nor constant with the seed, counts.
        is_constant = (excess > CONSTANT) & (z > TELLING_Z) & ~is_settled
        is_shown = np.log(chances[is_constant]).sum() < -len(by)
        if len(by) == 1:
            yield _Groups(
                tuple(by), codes, is_shown or (not seed.is_category and is_like_an_id(seed))
            )
            if is_constant.sum() >= SITE_COLUMNS:
                return  # these are the subjects, and finer groups would only follow their states
            is_settled = is_constant
        elif is_shown:
            yield _Groups(tuple(by), codes, True)
        z = np.where(excess < 1, z, 0)
        if z.max(initial=0) < TELLING_Z:
            return
        by.append(others[z.argmax()].name)
        is_settled[z.argmax()] = True
        codes = crossed(codes, others[z.argmax()].codes)


def _agreement(
    columns: list[Column], one: Int[np.ndarray, " m"], other: Int[np.ndarray, " m"]
) -> tuple[Float[np.ndarray, " k"], Float[np.ndarray, " k"]]:
    """How often linked rows have the same value, from 0 for chance to 1 for always, and its z."""
    agree = np.array([np.mean(each.codes[one] == each.codes[other]) for each in columns])
    chance = np.array([each.chance for each in columns])
    sd = np.sqrt((chance * (1 - chance) + 1 / len(one)) / len(one))
    return (agree - chance) / (1 - chance), (agree - chance) / sd


def _combined(columns: list[Column]) -> _Groups:
    """By as few of them as give the same groups."""
    by, codes = [], np.zeros(len(columns[0].codes), int)
    for column in sorted(columns, key=lambda each: each.chance):
        if (finer := crossed(codes, column.codes)).max() > codes.max():
            by.append(column.name)
            codes = finer
    n, by_chance = len(codes), np.prod([each.chance for each in columns])
    return _Groups(tuple(by), codes, bool(by_chance * n**2 / 2 < (n - codes.max()) / 10))


def _pattern(codes: Codes) -> bytes:
    return pd.factorize(codes)[0].tobytes()


def _sharing(codes: Codes, scores: Float[np.ndarray, " n"]) -> float:
    """−2 log p of the analysis of variance, which is about a deviance."""
    sizes, scores = np.bincount(codes), scores - scores.mean()
    between, spare = np.bincount(codes, scores) ** 2 @ (1 / sizes), len(codes) - len(sizes)
    ratio = between / (len(sizes) - 1) / max((scores @ scores - between) / spare, TINY)
    return float(-2 * np.log(max(fdtrc(len(sizes) - 1, spare, ratio), TINY)))


def slope_proposals(
    pilot: Pilot, columns: list[Column], known: dict[Random, Codes]
) -> Iterator[Proposal]:
    """Where groups differ in a slope, its feature's pairs with anything that is constant within
    them take up the differences (Schielzeth and Forstmeier, 2009). Such a pair needs the slope."""
    start = pilot.data.encoding.variables.start
    pairs = [{*start[list(key.columns)].tolist()} for key in pilot.estimate.margins]
    pairs += map(set, start[pilot.data.encoding.planned_products.factors].tolist())
    scores = pilot.scores.clip(-MOST_SCORE, MOST_SCORE)
    for request, codes in known.items():
        sizes = np.bincount(codes)
        within = {
            x.start: x.values - (np.bincount(codes, x.values) / sizes)[codes] for x in columns
        }
        constant = {
            x.start for x in columns if within[x.start].var() < WITHIN_SHARE * x.values.var()
        }
        for column in columns if len(request.slopes) < MAX_SLOPES else []:
            if column.is_category or column.start in constant or column.name in request.slopes:
                continue
            z = agreement_z(scores[None] * within[column.start], codes)
            is_cross_level = any(column.start in each and each & constant for each in pairs)
            if is_cross_level or z > SLOPE_Z:
                text = (
                    f"A random slope of {column.name!r} for each {name_of(request.by)!r}, since "
                    "its effect differs between them."
                )
                wider = Random(request.by, (*request.slopes, column.name))
                bar = CROSS_LEVEL_BAR if is_cross_level else SLOPE_BAR
                yield Proposal(wider, bar, text, z**2 + BAR * is_cross_level, is_cross_level)
