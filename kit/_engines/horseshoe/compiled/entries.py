"""What Python calls."""

import numpy as np

from kit._engines.horseshoe.compiled import (
    config,
    flips,
    gibbs,
    global_prior,
    members,
    random_terms,
    rows,
    stretches,
)
from kit._engines.horseshoe.compiled.layout import RANDOM, Chain, Proposals, Record, Scratch
from kit._util.native import entry
from kit._util.reference import reference


@entry
def seat(chain: Chain, features: np.ndarray, raws: np.ndarray) -> int:
    """Adds these members, and then lists all the terms in `chain.terms`. Returns their number."""
    chain = reference(chain)
    for at in range(len(features)):
        chain.slot_of[features[at]] = members.seat(chain, features[at], raws[at])
        members.rank(chain, chain.slot_of[features[at]])
    return members.list_all(chain, chain.status.least_size)


@entry
def log_prior(prior: Record, scales: np.ndarray) -> float:
    return global_prior.log_density(prior, scales)


@entry
def run(
    chain: Chain,
    prior: Record,
    proposals: Proposals,
    scratch: Scratch,
    rng: np.random.Generator,
    count: int,
    moves: int,
) -> int:
    """So many moves, each chosen at random. Each is reversible, and so the whole run is.

    It starts from the values of the `count` listed terms in `chain.terms`, with the weighted
    response in `chain.residual`. It leaves the new ones there, and returns their number.
    """
    chain, proposals, scratch = reference(chain), reference(proposals), reference(scratch)
    members.keep_values(chain, count)
    for at in range(members.list_all(chain, chain.status.least_size)):  # which loads their columns
        term = chain.terms[at]
        rows.add(chain.store[term.left], chain.store[term.right], -term.value, chain.residual)
    for which in range(len(chain.random.ends) - 1):
        for level in range(chain.random.ends[which], chain.random.ends[which + 1]):
            value = chain.scales[RANDOM + which] * chain.residual[chain.store.shape[1] + level]
            random_terms.add_level(chain, level, -value, chain.residual)
    for _ in range(moves):
        kind = proposals.round[flips.pick(rng, len(proposals.round))]
        if kind == config.REFRESH:
            flips.refresh(chain, proposals, scratch, rng)
        elif kind == config.INFORMED:
            flips.informed(chain, proposals, scratch, rng)
        elif kind == config.RESCALE:
            stretches.rescale(chain, proposals, rng)
        elif kind == config.SWAP:
            flips.swap(chain, proposals, scratch, rng)
        elif kind == config.PAIR_FLIP:
            flips.flip_pair(chain, proposals, rng)
        elif kind == config.GLOBALS:
            stretches.move_globals(chain, prior, proposals, scratch, rng)
        elif kind == config.GIBBS:
            gibbs.draw_each(chain, prior, scratch, rng)
        elif kind == config.BLOCK:
            gibbs.draw_block(chain, scratch, rng)
        elif len(chain.random.ends) > 1:
            gibbs.move_random(chain, prior, scratch, rng)
    return members.list_all(chain, chain.status.least_size)
