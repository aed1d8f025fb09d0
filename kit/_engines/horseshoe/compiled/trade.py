"""Two correlated columns trade their scales and their coefficients.

`exchange` would draw the coefficients one after another, which seldom fits a strong feature's terms
as well as they were. Here each term keeps its own, so the prior stays the same. A term that has no
counterpart draws one from its prior, or is dropped.
"""

from math import isnan, nan, sqrt

import numpy as np

from kit._engines.horseshoe.compiled import members, rows
from kit._engines.horseshoe.compiled.exchange import has_room, list_both, reseat
from kit._engines.horseshoe.compiled.layout import SIGMA, Chain
from kit._util.native import inner


@inner
def trade(chain: Chain, rng: np.random.Generator, one: int, other: int, sign: float) -> None:
    """Each is a feature of one column, and `sign` is that of their correlation."""
    one_raw, other_raw = members.raw_of(chain, other), members.raw_of(chain, one)
    if not has_room(chain, one, one_raw, other, other_raw):
        return
    store, coefficients = chain.store, chain.coefficients
    old_one, old_other = chain.slot_of[one], chain.slot_of[other]
    new_one, new_other = members.seat(chain, one, one_raw), members.seat(chain, other, other_raw)
    for at in range(list_both(chain, one, other, new_one, new_other)):
        coefficients[chain.terms[at].first, chain.terms[at].second] = nan
    rows.copy(chain.residual, chain.trial)
    for at in range(list_both(chain, one, other, old_one, old_other)):
        term = chain.terms[at]  # whose first slot is of one of the two
        rows.add(store[term.left], store[term.right], term.value, chain.trial)
        first = new_other if term.first == old_one else new_one
        if term.second == term.first:
            coefficients[first, first] = term.value
        elif term.first == old_other and term.second == old_one and old_one:
            coefficients[new_other, new_one] = term.value
        else:
            coefficients[first, term.second] = sign * term.value
    count = list_both(chain, one, other, new_one, new_other)
    for at in range(count):
        term = chain.terms[at]
        if isnan(term.value):
            term.value = chain.scales[SIGMA] * sqrt(term.variance) * rng.standard_normal()
        rows.add(store[term.left], store[term.right], -term.value, chain.trial)
    if rows.accepts(chain, rng, chain.scales[SIGMA], 0.0):
        members.keep_values(chain, count)
        reseat(chain, one, new_one)
        reseat(chain, other, new_other)
    else:
        members.release(chain, new_one)
        members.release(chain, new_other)
