"""What Python calls."""

import numpy as np
from numpy.random import Generator

from kit._engines.horseshoe.compiled import config, flips, gibbs, members, priors, rows, stretches
from kit._engines.horseshoe.compiled.layout import RANDOM, Chain, Prior
from kit._engines.primitives import pick
from kit._util.native import entry
from kit._util.reference import reference


@entry
def seat(chain: Chain, features: np.ndarray, raws: np.ndarray) -> None:
    """Adds these members, and lists the terms."""
    chain = reference(chain)
    for at in range(len(features)):
        chain.slot_of[features[at]] = members.seat(chain, features[at], raws[at])
        members.rank(chain, chain.slot_of[features[at]])
    chain.status.listed = members.list_all(chain, chain.tuned.least_size)


@entry
def log_prior(prior: Prior, scales: np.ndarray) -> float:
    return priors.of_globals(reference(prior), scales)


@entry
def run(chain: Chain, rng: Generator, kinds: np.ndarray, moves: int) -> None:
    """So many moves, each of a kind chosen at random. Each is reversible, and so the whole run is.

    It starts from the values of the listed terms, with the weighted response in `chain.residual`.
    """
    chain = reference(chain)
    members.keep_values(chain, chain.status.listed)
    for at in range(members.list_all(chain, chain.tuned.least_size)):  # which loads their columns
        rows.add_term(chain, chain.terms[at], -chain.terms[at].value, chain.residual)
    for which in range(len(chain.random.ends) - 1):
        for level in range(chain.random.ends[which], chain.random.ends[which + 1]):
            value = chain.scales[RANDOM + which] * chain.residual[chain.store.shape[1] + level]
            rows.add_level(chain, level, -value, chain.residual)
    for _ in range(moves):
        kind = kinds[pick(rng, len(kinds))]
        if kind == config.REFRESH:
            flips.refresh(chain, rng)
        elif kind == config.INFORMED:
            flips.informed(chain, rng)
        elif kind == config.RESCALE:
            stretches.rescale(chain, rng)
        elif kind == config.SWAP:
            flips.swap(chain, rng)
        elif kind == config.PAIR_FLIP:
            flips.flip_pair(chain, rng)
        elif kind == config.GLOBALS:
            stretches.move_globals(chain, rng)
        elif kind == config.GIBBS:
            gibbs.draw_each(chain, rng)
        elif kind == config.BLOCK:
            gibbs.draw_block(chain, rng)
        elif len(chain.random.ends) > 1:
            gibbs.move_random(chain, rng)
    chain.status.listed = members.list_all(chain, chain.tuned.least_size)
