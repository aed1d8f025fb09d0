"""The likelihood of a proposal, given most of the coefficients.

A proposal integrates out the coefficients of the terms that it changes, and of those that stay and
correlate with one of them. The others are held, so its cost hardly grows with their number. The way
back chooses the same terms, and an accepted proposal draws their coefficients afresh. So this is a
Metropolis step for the units and the coefficients together.
"""

import math
from typing import NamedTuple

import numpy as np

from kit._engines.spike.compiled.chance import normal
from kit._engines.spike.compiled.columns import (
    copy,
    dot,
    inner_product,
    mark_related,
    subtract,
    take_signs,
)
from kit._engines.spike.compiled.units import Record
from kit._util.native import inner

EMPTY, STAYING, LEAVING, COMING = range(4)

SEAT = np.dtype(
    [
        ("status", "i8"),
        ("owner", "i8"),  # its unit's key
        ("order", "i8"),  # 0 if it is unpenalised
        ("serial", "i8"),  # larger for a later column
        ("coefficient", "f8"),
        ("projection", "f8"),  # on the residual, when that was at this version
        ("version", "i8"),
    ]
)
TALLY = np.dtype(
    [
        ("rows", "i8"),
        ("split", "i8"),  # where a column's second part starts, or its end if it has none
        ("precision", "f8"),  # of the noise, beside that by which the columns were whitened
        ("variances", "f8", (4,)),  # by order
        ("top", "i8"),  # every seat from here on is empty
        ("serial", "i8"),
        ("version", "i8"),
        ("changed", "i8"),  # how many seats are leaving or coming
        ("related", "i8"),
        ("free", "i8"),  # those related, and those coming
    ]
)


class Fitted(NamedTuple):
    """Each term has a seat. The first is the intercept's."""

    tally: Record
    seats: np.ndarray  # of `SEAT`
    columns: np.ndarray
    signs: np.ndarray  # (words, seats)
    positive: np.ndarray  # the share of those
    residual: np.ndarray
    proposed: np.ndarray  # the residual, if the change is accepted
    spare: np.ndarray  # a column
    products: np.ndarray  # of a hub
    gram: np.ndarray  # in the row of the later column, or NaN until it is needed
    changed: np.ndarray  # seats
    free: np.ndarray  # the seats whose coefficients are integrated out
    lower: np.ndarray  # the Cholesky factor of their precision
    scores: np.ndarray  # its inverse, times their products with the response


@inner
def empty_seat(tally: Record, seats: np.ndarray) -> int:
    for seat in range(tally.top):
        if seats[seat].status == EMPTY:
            return seat
    tally.top += 1
    return tally.top - 1


@inner
def take_seat(fitted: Fitted, seat: int, owner: int, order: int) -> None:
    """Its column is in place, and is coming."""
    tally, own = fitted.tally, fitted.seats[seat]
    tally.serial += 1
    own.status, own.owner, own.order, own.serial = COMING, owner, order, tally.serial
    own.coefficient, own.version = 0.0, -1
    fitted.positive[seat] = take_signs(fitted.signs, seat, fitted.columns[seat], tally.rows)
    for other in range(tally.top):
        fitted.gram[seat, other] = math.nan
    fitted.changed[tally.changed] = seat
    tally.changed += 1


@inner
def mark_leaving(fitted: Fitted, owner: int) -> None:
    for seat in range(fitted.tally.top):
        if fitted.seats[seat].owner == owner and fitted.seats[seat].status == STAYING:
            fitted.seats[seat].status = LEAVING
            fitted.changed[fitted.tally.changed] = seat
            fitted.tally.changed += 1


@inner
def gain(fitted: Fitted, frees_all: bool, frees_none: bool) -> float:
    """In log likelihood, from the change."""
    tally, seats, signs, changed = fitted.tally, fitted.seats, fitted.signs, fitted.changed
    tally.related, free = 0, fitted.free[: tally.top]
    for seat in range(tally.top):  # `free` holds marks at first, and then the seats with one
        free[seat] = frees_all or seat == 0
    for at in range(0 if frees_all or frees_none else tally.changed):
        mark_related(free, signs, fitted.positive, changed[at], tally.rows)
    for seat in range(0 if frees_none else tally.top):
        is_free = free[seat] * (seats[seat].status == STAYING)
        free[tally.related] = seat
        tally.related += is_free
    for at in range(tally.related):
        _factorise(fitted, at)
    total = 0.0
    for status in range(LEAVING, COMING + 1):  # the second overwrites the first's rows
        tally.free = tally.related
        for at in range(tally.changed):
            if seats[changed[at]].status == status:
                fitted.free[tally.free] = changed[at]
                pivot = _factorise(fitted, tally.free)
                spread = pivot * tally.variances[seats[changed[at]].order]
                evidence = (fitted.scores[tally.free] ** 2 - math.log(spread)) / 2
                total += evidence if status == COMING else -evidence
                tally.free += 1
    return total


@inner
def _factorise(fitted: Fitted, at: int) -> float:
    """This row of `lower` and of `scores`. Returns the pivot. The diagonal holds inverses."""
    tally, seats, seat, row = fitted.tally, fitted.seats, fitted.free[at], fitted.lower[at]
    own, columns, gram, split = seats[seat], fitted.columns, fitted.gram, tally.split
    if own.version != tally.version:
        own.projection = inner_product(columns[seat], fitted.residual, split)
        own.version = tally.version
    score = own.projection
    for each in range(tally.related + tally.changed):  # the response has their parts put back
        other = fitted.free[each] if each < tally.related else fitted.changed[each - tally.related]
        later, earlier = (seat, other) if own.serial > seats[other].serial else (other, seat)
        if math.isnan(gram[later, earlier]):
            gram[later, earlier] = inner_product(columns[later], columns[earlier], split)
        score += gram[later, earlier] * seats[other].coefficient
    for each in range(at):
        other, above = fitted.free[each], fitted.lower[each]
        product = gram[seat, other] if own.serial > seats[other].serial else gram[other, seat]
        row[each] = (tally.precision * product - dot(row[:each], above)) * above[each]
    # The data's part is not negative, but for rounding.
    pivot = (
        max(tally.precision * gram[seat, seat] - dot(row[:at], row), 0.0)
        + 1 / tally.variances[own.order]
    )
    row[at] = 1 / math.sqrt(pivot)
    fitted.scores[at] = (tally.precision * score - dot(row[:at], fitted.scores)) * row[at]
    return pivot


@inner
def draw_free(stream: np.ndarray, fitted: Fitted, given: np.ndarray) -> None:
    """After `gain`: the `proposed` residual, with the free coefficients in place of the `scores`.
    They are drawn, unless they are `given` by seat."""
    tally, seats, scores, proposed = fitted.tally, fitted.seats, fitted.scores, fitted.proposed
    copy(proposed, fitted.residual)
    for at in range(tally.changed):
        seat = fitted.changed[at]
        if seats[seat].status == LEAVING:
            subtract(proposed, -seats[seat].coefficient, fitted.columns[seat])
    for at in range(tally.free - 1, -1, -1):
        seat, drawn = fitted.free[at], (scores[at] + normal(stream)) * fitted.lower[at, at]
        scores[at] = given[seat] if len(given) else drawn
        subtract(scores[:at], drawn, fitted.lower[at])
        subtract(proposed, scores[at] - seats[seat].coefficient, fitted.columns[seat])


@inner
def settle(fitted: Fitted, is_accepted: bool) -> None:
    tally, seats = fitted.tally, fitted.seats
    for at in range(tally.changed):
        own = seats[fitted.changed[at]]
        own.status = STAYING if is_accepted == (own.status == COMING) else EMPTY
    tally.changed, tally.version = 0, tally.version + is_accepted
    if is_accepted:
        copy(fitted.residual, fitted.proposed)
        for at in range(tally.free):
            seats[fitted.free[at]].coefficient = fitted.scores[at]
