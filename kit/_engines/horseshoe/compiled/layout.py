"""The arrays that the horseshoe's compiled moves work on.

The **members** are the features whose λ is above a cut. Each of their columns has a **slot**. A
term of theirs is **listed** if its **size**, which is its prior variance over its squared standard
error, is above a least size. The listed terms have coefficients, and make up the surrogate.

Every variance and every global scale but σ is in units of σ. A feature goes by its first column.
"""

from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Bool, Float, Int

Record = Any  # a NumPy record, whose fields compiled code reads as attributes


def _index(value: int) -> int:
    """numba would compile a function again for each literal integer that it is passed."""
    return cast(int, np.int64(value))


ONES = _index(0)  # the slot that a main effect is a product with. It also stands for no slot
NO_FEATURE, NO_TERMS = _index(-1), _index(0)
NAMES = "sigma", "tau1", "rho", "q", "slab"  # of the global scales, before the random terms'
SIGMA, TAU, RHO, SQUARE, SLAB, RANDOM = map(_index, range(6))


def _record(**fields: type) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


def record_of(dtype: np.dtype, **values: object) -> Record:
    """One record, which compiled code can change in place."""
    record = np.zeros(1, dtype)[0]
    for name, value in values.items():
        record[name] = value
    return record


COLUMN = _record(
    mean_square=np.float64,
    center=np.float64,  # these three are those of `Coding`
    spread=np.float64,
    fill=np.float64,
    place=np.int32,  # among the `values`, or negative if it has `codes`
    width=np.int32,  # of its feature
    block=np.int32,
    role=np.int8,
    has_main=np.bool_,
    has_square=np.bool_,
    is_always_in=np.bool_,  # its cut is 0, since its column dwarfs the others
)
SLOT = _record(
    raw=np.float64,  # λ
    variance=np.float64,  # s²
    proposed_raw=np.float64,
    proposed=np.float64,  # s², which differs from `variance` only during a move
    mean_square=np.float64,
    column=np.int32,
    feature=np.int64,
    block=np.int32,
    sibling=np.int32,  # the slot of its feature's next column
    role=np.int8,
    is_loaded=np.bool_,
)
TERM = _record(
    variance=np.float64,
    value=np.float64,
    first=np.int32,  # slots
    second=np.int32,
    left=np.int32,  # its column is the product of these two rows of `store`
    right=np.int32,
)
STATUS = _record(
    cut=np.float64,
    least_size=np.float64,
    information=np.float64,  # of a standardised column
    rows=np.int64,
    fixed=np.int64,  # how many slots after `ONES` hold columns that are always in
    kinships=np.int64,  # the random terms before the clusters; a pass over one costs N²
    ranked=np.int64,
    free=np.int64,
    work=np.int64,  # how many terms the moves have visited
    missing=np.int64,  # the code of a gap
)
PRIOR = _record(
    tau0=np.float64,
    tau_ceiling=np.float64,
    slab_scale=np.float64,
    slab_df=np.float64,
    coupling=np.float64,
    noise_floor=np.float64,
    random_df=np.float64,
    random_scale=np.float64,
    unpenalised=np.float64,  # how many such columns there are
    inverse_gamma_noise=np.bool_,
    regularized=np.bool_,
    moves_sigma=np.bool_,
    has_pairs=np.bool_,
    has_squares=np.bool_,
)
AIM = _record(
    share=np.float64,  # of each pool that takes part; under 1 in the shortest runs
    cold=np.float64,  # the chance in an informed pool of a feature that has none of its own
    on=np.float64,  # the s above which a standardised feature begins to matter
)


class Source(NamedTuple):
    """What no move changes. If there are `term_rows`, each term has a row of its own in `store`."""

    columns: np.ndarray  # of `COLUMN`
    values: Float[np.ndarray, "k n"]
    codes: Int[np.ndarray, "d n"]
    pairs_with: Bool[np.ndarray, "roles roles"]
    term_rows: Int[np.ndarray, "d+1 d+1"]  # column d is `ONES`


class RandomTerms(NamedTuple):
    """Each coefficient's weighted loadings are a row of a sparse matrix."""

    ends: Int[np.ndarray, " terms+1"]  # of each term's coefficients
    starts: Int[np.ndarray, " q+1"]
    rows: Int[np.ndarray, " entries"]
    loadings: Float[np.ndarray, " entries"]
    direction: Float[np.ndarray, " n+q"]  # of the term that is moving; empty without clusters


class Chain(NamedTuple):
    source: Source
    random: RandomTerms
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
    trial: Float[np.ndarray, " n+q"]


class Proposals(NamedTuple):
    """What warm-up has learnt. Any values give exact moves."""

    aim: Record  # `AIM`
    round: Int[np.ndarray, " moves"]  # the kinds of move, of which one at a time is chosen evenly
    features: Int[np.ndarray, " features"]  # all of them
    promising: Int[np.ndarray, " p"]
    chance: Float[np.ndarray, " d"]  # of being in an informed pool, and 0 unless promising
    neighbourhoods: Int[np.ndarray, "count size"]  # of correlated features, padded
    signs: Float[np.ndarray, "count size"]  # of their correlations with the first
    pairs: Int[np.ndarray, "pairs 2"]  # one is chosen evenly, so a good one is there many times
    directions: Float[np.ndarray, "k g+1"]  # of the logs of the scales, then 1 if large λ stay
    steps: Float[np.ndarray, " k"]


class Scratch(NamedTuple):
    """Room for the moves, and what they count for warm-up."""

    pool: Int[np.ndarray, " room"]
    proposed: Float[np.ndarray, " g"]
    block: Float[np.ndarray, "b n"]
    factor: Float[np.ndarray, "b+1 b"]
    times_on: Float[np.ndarray, " d"]
    accepted: Float[np.ndarray, "k 2"]  # along each direction, and tried
