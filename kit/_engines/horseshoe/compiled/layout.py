"""The arrays that the horseshoe's compiled moves work on.

The **members** are the features whose λ is above a cut. Each of their columns has a **slot**. A
term of theirs is **listed** if its **size**, which is its prior variance over its squared standard
error, is above a least size. The listed terms have coefficients, and make up the surrogate.

Every variance and every global scale but σ is in units of σ. A feature goes by its first column.
"""

from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._engines.primitives import Record, Stored, record_type

# These are NumPy's, since numba would compile a function again for each literal that it is passed.
# `ONES` is the slot that a main effect is a product with. It also stands for no slot.
ONES, NO_FEATURE, NO_TERMS = cast(list[int], np.array([0, -1, 0], np.int64))
SIGMA, TAU, RHO, SQUARE, SLAB, RANDOM = cast(list[int], np.arange(6, dtype=np.int64))
NAMES = "sigma", "tau1", "rho", "q", "slab"  # of the global scales, before the random terms'

COLUMN = record_type(
    mean_square=float,
    width=np.int32,  # of its feature
    block=np.int32,
    role=np.int8,
    has_main=bool,
    has_square=bool,
    is_always_in=bool,  # its cut is 0, since its column dwarfs the others
)
SLOT = record_type(
    raw=float,  # λ
    variance=float,  # s²
    proposed_raw=float,
    proposed=float,  # s², which differs from `variance` only during a move
    mean_square=float,
    column=np.int32,
    feature=int,
    block=np.int32,
    sibling=np.int32,  # the slot of its feature's next column
    role=np.int8,
    is_loaded=bool,
)
TERM = record_type(
    variance=float,
    value=float,
    first=np.int32,  # slots
    second=np.int32,
    left=np.int32,  # its column is the product of these two rows of `store`
    right=np.int32,
)
STATUS = record_type(
    fixed=int,  # how many slots after `ONES` hold columns that are always in
    ranked=int,
    free=int,
    listed=int,  # between two calls from Python, the first of `terms` are these
    work=int,  # how many terms the moves have visited
    share=float,  # of each pool that takes part; under 1 in the shortest runs
)


class Prior(NamedTuple):
    """As in `ScalePrior`."""

    tau0: float
    tau_ceiling: float
    slab_scale: float
    slab_df: float
    coupling: int
    inverse_gamma_noise: bool
    regularized: bool
    is_sampled: Bool[np.ndarray, " names"]
    unpenalised: int  # how many such columns there are


class Source(NamedTuple):
    """What no move changes. If there are `term_rows`, each term has a row of its own in `store`."""

    prior: Prior
    stored: Stored
    columns: np.ndarray  # of `COLUMN`
    features: Int[np.ndarray, " features"]
    pairs_with: Bool[np.ndarray, "roles roles"]
    term_rows: Int[np.ndarray, "d+1 d+1"]  # column d is `ONES`
    information: float  # of a standardised column
    rows: int
    kinships: int  # the random terms before the clusters; a pass over one costs N²


class RandomTerms(NamedTuple):
    """Each coefficient's weighted loadings are a row of a sparse matrix."""

    ends: Int[np.ndarray, " terms+1"]  # of each term's coefficients
    starts: Int[np.ndarray, " q+1"]
    rows: Int[np.ndarray, " entries"]
    loadings: Float[np.ndarray, " entries"]
    direction: Float[np.ndarray, " n+q"]  # of the term that is moving; empty without clusters


class Tuned(NamedTuple):
    """What the moves read of what warm-up has learnt. Any values give exact moves."""

    cut: float
    least_size: float
    on: float  # the s above which a standardised feature begins to matter
    cold: float  # the chance in an informed pool of a feature that is not promising
    promising: Int[np.ndarray, " p"]
    chance: Float[np.ndarray, " d"]  # of being in an informed pool, and 0 unless promising
    neighbourhoods: Int[np.ndarray, "count size"]  # of correlated features, padded
    signs: Float[np.ndarray, "count size"]  # of their correlations with the first
    pairs: Int[np.ndarray, "pairs 2"]  # one is chosen evenly, so a good one is there many times
    directions: Float[np.ndarray, "k g+1"]  # of the logs of the scales, then 1 if large λ stay
    steps: Float[np.ndarray, " k"]


class Chain(NamedTuple):
    source: Source
    random: RandomTerms
    tuned: Tuned
    status: Record  # `STATUS`
    scales: Float[np.ndarray, " g"]
    slots: np.ndarray  # of `SLOT`
    slot_of: Int[np.ndarray, " d"]  # each feature's first
    ranking: Int[np.ndarray, " room"]  # the members' slots, strongest first
    free: Int[np.ndarray, " room"]
    store: Float[np.ndarray, "room n"]  # each slot's column, times the fourth root of the weights
    coefficients: Float[np.ndarray, "room room"]  # only those of listed terms mean anything
    terms: np.ndarray  # of `TERM`: those that a move is working on
    residual: Float[np.ndarray, " n+q"]  # weighted; then the random coefficients over their sds
    # Room for the moves:
    trial: Float[np.ndarray, " n+q"]
    proposed: Float[np.ndarray, " g"]
    pool: Int[np.ndarray, " d"]
    block: Float[np.ndarray, "b n"]
    factor: Float[np.ndarray, "b+1 b"]
    # What they count for warm-up:
    times_on: Float[np.ndarray, " d"]
    accepted: Float[np.ndarray, "k 2"]  # along each direction, and tried
