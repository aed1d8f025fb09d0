"""What can be seen to be wrong before any sampling."""

from dataclasses import replace

import numpy as np
import pandas as pd

from kit._checks.caveat import Caveat, Kind
from kit._checks.constant_sums import constant_sums
from kit._checks.copies import count_copies
from kit._checks.missing_codes import Code, find_code, may_have_code
from kit._checks.response import tidy
from kit._data.design import Design
from kit._data.groupings import Relationship
from kit._model.features import Features
from kit._model.random_effects import Relatives
from kit._posterior.pooling import GroupTerm

MAX_SETS = 3  # of columns with a constant sum, that each get a caveat
# A kinship from the features is also a ridge prior on their main effects. If this few directions
# hold this share of it, then a few real effects look much like a draw from that prior.
FEW_DIRECTIONS, MOST_VARIANCE, KINSHIP_ROWS = 50, 0.9, 500


def data_caveats(design: Design) -> list[Caveat]:
    y = tidy(design.response)
    caveats = _missing_codes(design) + _constant_sums(design) + _narrow_kinship(design)
    # A limit repeats, and may lie far from the measured values.
    seen = y[np.broadcast_to(design.outcome is None or design.outcome.censored == 0, y.shape)]
    code = find_code(seen) if np.ptp(seen) and may_have_code(seen[None])[0] else None
    # A strong effect can put many counts at 0 or at the trials, far from the others.
    is_bounded = "trials" in design.family.arguments
    if code and (design.family.has_sigma or (code.has_usual_digits and not is_bounded)):
        caveats.append(Caveat(kind=Kind.MISSING_CODE_IN_Y, facts={"codes": [code]}))
    if copies := count_copies(design.problem.rows, y):
        caveats.append(Caveat(kind=Kind.IDENTICAL_ROWS, facts={"copies": copies, "rows": len(y)}))
    return caveats


def with_findings(caveat: Caveat, selected: list[GroupTerm]) -> Caveat:
    """A fault in some columns concerns their findings, and any other fault concerns all."""
    columns = {column for cause in caveat.causes for column in cause.features}
    concerned = (each for each in selected if not columns or columns.intersection(each.features))
    return replace(caveat, findings=tuple(concerned))


def _narrow_kinship(design: Design) -> list[Caveat]:
    rows = design.problem.rows
    for effect, term in zip(design.encoding.random, rows.random, strict=False):  # those come first
        if isinstance(effect, Relationship) and effect.root is None:
            assert isinstance(term, Relatives)
            some = term.take(np.random.default_rng(0).permutation(rows.size)[:KINSHIP_ROWS])
            shares = np.linalg.eigvalsh(some.covariance(some, is_diagonal=False))[::-1].cumsum()
            count = int((shares < MOST_VARIANCE * shares[-1]).sum()) + 1
            if count < min(FEW_DIRECTIONS, rows.size / 3):
                facts = {"directions": count, "share": MOST_VARIANCE}
                return [Caveat(kind=Kind.NARROW_KINSHIP, facts=facts)]
    return []


def _as_given(design: Design) -> list[tuple[np.ndarray, Features]]:
    """The features and the covariates, each after its columns' numbers. Curves are left out, and
    so are the levels under sum contrasts, which are meant to sum to a constant, and a genotype
    file's markers, which have a code of their own for a gap."""
    rows, encoding, found = design.problem.rows, design.encoding, []
    is_left_out = encoding.variables.is_curve | encoding.variables.is_centred
    if encoding.markers is not None:
        is_left_out |= pd.Index(encoding.names).isin(encoding.markers.index)
    for first, columns in (
        (0, rows.features),
        (len(rows.features) + 1, Features.of(rows.unpenalised[1:])),
    ):
        kept = np.flatnonzero(~is_left_out[first : first + len(columns)])
        is_whole = len(kept) == len(columns)
        found.append((first + kept, columns if is_whole else columns.of_columns(kept)))
    return found


def _missing_codes(design: Design) -> list[Caveat]:
    encoding = design.encoding
    # By name, as a paired covariate is there twice.
    found: dict[object, tuple[GroupTerm, Code]] = {}
    for numbers, columns in _as_given(design):
        for chunk, values in columns.chunks():
            index = numbers[chunk]
            block = values * encoding.spreads[index, None] + encoding.centers[index, None]
            for at in np.flatnonzero(may_have_code(block)):
                if code := find_code(tidy(block[at])):
                    cause = GroupTerm((int(index[at]),))
                    found.setdefault(encoding.names[index[at]], (cause, code))
    if not found:
        return []
    causes, codes = zip(*found.values(), strict=True)
    return [Caveat(kind=Kind.MISSING_CODE, causes=causes, facts={"codes": codes})]


def _constant_sums(design: Design) -> list[Caveat]:
    encoding, caveats = design.encoding, []
    for own, columns in _as_given(design):
        found = constant_sums(columns, encoding.spreads[own], encoding.means[own])
        for count, each in enumerate(found[:MAX_SETS], 1):
            members = own[list(each.columns)].tolist()
            names = {encoding.names[at] for at in members}
            categories = (category.names(label) for label, category in encoding.categories.items())
            facts = {
                "total": each.total,
                "other_sets": (len(found) - count) * (count == MAX_SETS),
                "reference": next((own[0] for own in categories if names <= set(own)), None),
            }
            causes = tuple(GroupTerm((at,)) for at in members)
            caveats.append(Caveat(kind=Kind.CONSTANT_SUM, causes=causes, facts=facts))
    return caveats
