"""Giving the members slots, and listing their terms.

A list's order depends on the scales alone, and never on the past. So a move and its reverse take
the same terms in the same order.
"""

import numpy as np

from kit._engines.horseshoe.compiled.layout import ONES, RHO, SLAB, SQUARE, TAU, Chain
from kit._engines.primitives import Record, multiply
from kit._util.native import inner


@inner
def variance_at(raw: float, scales: np.ndarray) -> float:
    """s², from λ. The slab of the plain horseshoe is infinite."""
    plain = (scales[TAU] * raw) ** 2
    return plain / (1 + plain / scales[SLAB] ** 2)


@inner
def term_variance(term: Record, one: float, other: float, scales: np.ndarray) -> float:
    """From the variances of its two slots."""
    if term.second == ONES:
        return one
    return scales[SQUARE if term.first == term.second else RHO] ** 2 * (one * other)


@inner
def raw_of(chain: Chain, feature: int) -> float:
    """λ, or 0 for a feature that is no member."""
    return chain.slots[chain.slot_of[feature]].raw


@inner
def cut_of(chain: Chain, feature: int) -> float:
    return 0.0 if chain.source.columns[feature].is_always_in else chain.tuned.cut


@inner
def seat(chain: Chain, feature: int, raw: float) -> int:
    """New slots for a feature's columns, of which it returns the first. There must be room."""
    status, first = chain.status, ONES
    if raw <= cut_of(chain, feature):
        return first
    for at in range(feature + chain.source.columns[feature].width - 1, feature - 1, -1):
        status.free -= 1
        slot, column = chain.slots[chain.free[status.free]], chain.source.columns[at]
        slot.raw, slot.variance = raw, variance_at(raw, chain.scales)
        slot.proposed_raw, slot.proposed = raw, slot.variance
        slot.column, slot.feature, slot.block, slot.role = at, feature, column.block, column.role
        slot.mean_square, slot.is_loaded, slot.sibling = column.mean_square, False, first
        first = chain.free[status.free]
    return first


@inner
def release(chain: Chain, slot: int) -> None:
    while slot != ONES:
        chain.free[chain.status.free] = slot
        chain.status.free += 1
        slot = chain.slots[slot].sibling


@inner
def sink(chain: Chain, place: int) -> None:
    """One step of an insertion sort."""
    ranking, slots, slot = chain.ranking, chain.slots, chain.ranking[place]
    strength, column = slots[slot].variance * slots[slot].mean_square, slots[slot].column
    while place:
        above = slots[ranking[place - 1]]
        other = above.variance * above.mean_square
        if other > strength or (other == strength and above.column < column):
            break
        ranking[place] = ranking[place - 1]
        place -= 1
    ranking[place] = slot


@inner
def rank(chain: Chain, slot: int) -> None:
    """Adds a feature's slots to the ranking."""
    status = chain.status
    while slot != ONES:
        chain.ranking[status.ranked] = slot
        sink(chain, status.ranked)
        status.ranked += 1
        slot = chain.slots[slot].sibling


@inner
def unrank(chain: Chain, slot: int) -> None:
    status, ranking = chain.status, chain.ranking
    while slot != ONES:
        status.ranked -= 1
        place, carried = status.ranked, ranking[status.ranked]
        while carried != slot:
            place -= 1
            carried, ranking[place] = ranking[place], carried
        slot = chain.slots[slot].sibling


@inner
def _append(chain: Chain, count: int, first: int, second: int, least: float) -> int:
    """Adds a term to `chain.terms`, unless it is too small."""
    term, one, other = chain.terms[count], chain.slots[first], chain.slots[second]
    term.first, term.second = first, second
    term.variance = term_variance(term, one.variance, other.variance, chain.scales)
    if term.variance * (one.mean_square * other.mean_square) * chain.source.information <= least:
        return count
    term.value = chain.coefficients[first, second]
    if len(chain.source.term_rows):
        term.left, term.right = chain.source.term_rows[one.column, other.column], ONES
        return count + 1
    term.left, term.right = first, second
    if not one.is_loaded:
        _load(chain, first)
    if not other.is_loaded:
        _load(chain, second)
    return count + 1


@inner
def _load(chain: Chain, slot: int) -> None:
    multiply(chain.source.stored, chain.slots[slot].column, chain.store[ONES], chain.store[slot])
    chain.slots[slot].is_loaded = True


@inner
def _list_column(
    chain: Chain, count: int, slot: int, partners: int, apart: int, least: float
) -> int:
    """Its own terms, then its pairs with the strongest so many slots, but for a feature `apart`."""
    own, pairs_with = chain.slots[slot], chain.source.pairs_with
    column = chain.source.columns[own.column]
    if column.has_main:
        count = _append(chain, count, slot, ONES, least)
    if column.has_square:
        count = _append(chain, count, slot, slot, least)
    size = chain.scales[RHO] ** 2 * own.variance * own.mean_square * chain.source.information
    for place in range(partners):
        other = chain.slots[chain.ranking[place]]
        if size * other.variance * other.mean_square <= least:
            break
        if other.block != own.block and other.feature != apart and pairs_with[own.role, other.role]:
            count = _append(chain, count, slot, chain.ranking[place], least)
    return count


@inner
def list_feature(chain: Chain, count: int, slot: int, apart: int, least: float) -> int:
    """All the terms of the feature in these slots, but those with the feature `apart`."""
    while slot != ONES:
        count = _list_column(chain, count, slot, chain.status.ranked, apart, least)
        slot = chain.slots[slot].sibling
    return count


@inner
def list_between(chain: Chain, count: int, slot: int, first_other: int) -> int:
    """The pairs of two features."""
    while slot != ONES:
        own, other = chain.slots[slot], first_other
        while other != ONES:
            partner = chain.slots[other]
            if partner.block != own.block and chain.source.pairs_with[own.role, partner.role]:
                count = _append(chain, count, slot, other, chain.tuned.least_size)
            other = partner.sibling
        slot = own.sibling
    return count


@inner
def list_all(chain: Chain, least: float) -> int:
    """The columns that are always in come first."""
    count = chain.status.fixed
    for slot in range(1, count + 1):
        term = chain.terms[slot - 1]
        term.first, term.second, term.left, term.right = slot, ONES, slot, ONES
        term.variance, term.value = chain.slots[slot].variance, chain.coefficients[slot, ONES]
    for place in range(chain.status.ranked):
        slot = chain.ranking[place]
        count = _list_column(chain, count, slot, place, chain.slots[slot].feature, least)
    return count


@inner
def keep_values(chain: Chain, count: int) -> None:
    """Those of `chain.terms` become the coefficients."""
    for at in range(count):
        term = chain.terms[at]
        chain.coefficients[term.first, term.second] = term.value
        chain.coefficients[term.second, term.first] = term.value
