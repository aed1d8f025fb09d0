"""The likelihood of a proposal, given most of the coefficients.

A proposal integrates out the coefficients of the terms that it changes, and of those that stay and
correlate with one of them. The others are held, so its cost hardly grows with their number. The way
back chooses the same terms, and an accepted proposal draws their coefficients afresh. So this is a
Metropolis step for the units and the coefficients together.
"""

from math import exp, isnan, log, log1p, nan

import numpy as np
from numpy.random import Generator

from kit._engines.primitives import add, copy, draw_jointly, extend
from kit._engines.spike.compiled.columns import inner_product, mark_related, take_signs
from kit._engines.spike.compiled.layout import COMING, EMPTY, LEAVING, STAYING, Fitted
from kit._util.native import inner

HUGE = 1e100  # a running product is moved into its log before it can overflow


@inner
def empty_seat(fitted: Fitted) -> int:
    for seat in range(fitted.tally.top):
        if fitted.seats[seat].status == EMPTY:
            return seat
    fitted.tally.top += 1
    return fitted.tally.top - 1


@inner
def take_seat(fitted: Fitted, seat: int, owner: int, order: int) -> None:
    """Its column is in place, and is coming."""
    tally, own = fitted.tally, fitted.seats[seat]
    tally.serial += 1
    own.status, own.owner, own.order, own.serial = COMING, owner, order, tally.serial
    own.coefficient, own.version, fitted.positive[seat] = 0.0, -1, nan
    for other in range(tally.top):
        fitted.gram[seat, other] = nan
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
    tally, seats, changed = fitted.tally, fitted.seats, fitted.changed
    tally.related, free = 0, fitted.free[: tally.top]
    for seat in range(tally.top):  # `free` holds marks at first, and then the seats with one
        free[seat] = frees_all or seat == 0
    if not (frees_all or frees_none):
        for seat in range(tally.top):
            if isnan(fitted.positive[seat]) and seats[seat].status != EMPTY:
                take_signs(fitted, seat)
        for at in range(tally.changed):
            mark_related(fitted, changed[at], free)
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
                row, fitted.free[tally.free] = tally.free, changed[at]
                _factorise(fitted, row)
                narrowing = fitted.lower[row, row] ** 2 / tally.variances[seats[changed[at]].order]
                evidence = (fitted.scores[row] ** 2 + log(narrowing)) / 2
                total += evidence if status == COMING else -evidence
                tally.free += 1
    return total


@inner
def _factorise(fitted: Fitted, at: int) -> None:
    """This row of `lower` and of `scores`."""
    tally, seats, seat, row = fitted.tally, fitted.seats, fitted.free[at], fitted.lower[at]
    own, columns, gram, precision = seats[seat], fitted.columns, fitted.gram, tally.precision
    if own.version != tally.version:
        own.projection = inner_product(columns[seat], fitted.residual, tally.split)
        own.version = tally.version
    score = own.projection
    for each in range(tally.related + tally.changed):  # the response has their parts put back
        other = fitted.free[each] if each < tally.related else fitted.changed[each - tally.related]
        later, earlier = (seat, other) if own.serial > seats[other].serial else (other, seat)
        if isnan(gram[later, earlier]):
            gram[later, earlier] = inner_product(columns[later], columns[earlier], tally.split)
        score += gram[later, earlier] * seats[other].coefficient
        row[each] = precision * gram[later, earlier]
    for each in range(tally.related, at + 1):  # of the changed seats, only some are in the factor
        other = fitted.free[each]
        product = gram[seat, other] if own.serial > seats[other].serial else gram[other, seat]
        row[each] = precision * product
    fitted.scores[at] = precision * score
    extend(fitted.lower, fitted.scores, at, tally.variances[own.order])


@inner
def draw_free(fitted: Fitted, rng: Generator, given: np.ndarray) -> None:
    """After `gain`: the `proposed` residual, with the free coefficients in place of the `scores`.
    They are drawn, unless they are `given` by seat."""
    seats, scores, proposed = fitted.seats, fitted.scores[: fitted.tally.free], fitted.proposed
    copy(fitted.residual, proposed)
    for seat in fitted.changed[: fitted.tally.changed]:
        if seats[seat].status == LEAVING:
            add(fitted.columns[seat], seats[seat].coefficient, proposed)
    draw_jointly(rng, fitted.lower, scores, 1.0)
    for at in range(len(scores)):
        seat = fitted.free[at]
        scores[at] = given[seat] if len(given) else scores[at]
        add(fitted.columns[seat], seats[seat].coefficient - scores[at], proposed)


@inner
def settle(fitted: Fitted, is_accepted: bool) -> None:
    tally, seats = fitted.tally, fitted.seats
    for seat in fitted.changed[: tally.changed]:
        seats[seat].status = STAYING if is_accepted == (seats[seat].status == COMING) else EMPTY
    tally.changed, tally.version = 0, tally.version + is_accepted
    if is_accepted:
        copy(fitted.proposed, fitted.residual)
        for at in range(tally.free):
            seats[fitted.free[at]].coefficient = fitted.scores[at]


@inner
def log_weight(rows: np.ndarray, residual: np.ndarray) -> float:
    """The binomial likelihood of these rows over the Gaussian one, which only proposes."""
    total, product = 0.0, 1.0
    for at in range(len(rows)):
        row = rows[at]
        eta = row.level - row.sd * residual[at]
        total += residual[at] ** 2 / 2 + row.successes * eta - row.trials * max(eta, 0.0)
        odds = exp(-abs(eta))
        if row.trials != 1:
            total -= row.trials * log1p(odds)
        elif product < HUGE:
            product *= 1 + odds
        else:
            total, product = total - log(product), 1 + odds
    return total - log(product)
