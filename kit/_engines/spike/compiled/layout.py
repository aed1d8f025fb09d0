"""The arrays that the compiled moves of spike and slab work on."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from kit._engines.primitives import Record, Stored, record_type
from kit._model.terms import NO_FACTOR
from kit._solvers.whitening import Woodbury

Factors = tuple[int, int, int]  # of a unit or a finding: ascending, with any `NONE` last
NONE, NOTHING = NO_FACTOR, (NO_FACTOR,) * 3
ROOM = 256  # units: the prior's cap, and the two that a move may try to add
TICKETS = 2**52  # a menu's chances are whole numbers of these, so they are exactly as drawn
EMPTY, STAYING, LEAVING, COMING = range(4)

COLUMN = record_type(
    variable=int,
    block=int,
    width=np.int32,  # of its unit, or 0 if it is not the unit's first column
    role=np.int16,
    is_squared=bool,
    share=float,
)
# A list of units, or of findings with how many units each has in.
ROSTER = record_type(count=int, keys=(int, ROOM), factors=(int, (ROOM, 3)), units_in=(int, ROOM))
SEAT = record_type(
    status=int,
    owner=int,  # its unit's key
    order=int,  # 0 if it is unpenalised
    serial=int,  # larger for a later column
    coefficient=float,
    projection=float,  # on the residual, when that was at this version
    version=int,
)
TALLY = record_type(
    rows=int,
    split=int,  # where a column's second part starts, or its end if it has none
    sigma=float,
    precision=float,  # of the noise, beside that by which the columns were whitened
    variances=(float, 4),  # by order
    top=int,  # every seat from here on is empty
    serial=int,
    version=int,
    changed=int,  # how many seats are leaving or coming
    related=int,
    free=int,  # those related, and those coming
)
# A hub's product with a unit. Its order is 0 if there is none.
PRODUCT = record_type(order=int, evidence=float, odds=float, chance=float, is_chosen=bool)
# Of a binomial y. Its log odds are level − sd × residual.
ROW = record_type(successes=float, trials=float, level=float, sd=float)


class Space(NamedTuple):
    """An `InclusionPrior`, and the priors of the scales."""

    columns: np.ndarray  # of `COLUMN`
    variables: Int[np.ndarray, " variables"]  # by role
    role_starts: Int[np.ndarray, " roles+1"]  # among those
    covariates: Int[np.ndarray, " c"]
    has_main: Bool[np.ndarray, " roles"]
    pairs_with: Bool[np.ndarray, "roles roles"]
    has_triples: bool
    most: int
    rarity: Float[np.ndarray, " classes"]
    is_moving: Bool[np.ndarray, " 4"]  # σ, and the slab of each order
    slab_floor: float  # these two are in units of σ
    slab_tail: float


class Menu(NamedTuple):
    keys: Int[np.ndarray, " u"]  # in order
    starts: Int[np.ndarray, " u+1"]  # each key's first ticket

    @classmethod
    def of(cls, keys: np.ndarray, weights: np.ndarray) -> "Menu":
        ends = weights.cumsum()
        return cls(keys, np.append(0, ends / ends[-1:] * TICKETS).astype(np.int64))


class InclusionTuning(NamedTuple):
    """What warm-up has learnt. Any values give exact moves."""

    steps: int  # a sweep
    moves: Float[np.ndarray, " moves"]  # their shares of the steps
    sources: Float[np.ndarray, " sources"]  # their shares of the units that are proposed
    listed: Menu  # of units
    partners: Menu  # of variables, for products with a finding that is in
    stand_ins: Int[np.ndarray, " links"]  # a variable × the columns + another, each way, in order
    couples: Int[np.ndarray, "count 2"]  # of columns whose main effects may only work together
    reach: int  # how far apart neighbouring columns still correlate
    included: Float[np.ndarray, " classes"]  # how many findings of each, as a running mean
    class_odds: Float[np.ndarray, " classes"]  # roughly the log odds of their rates


class Data(NamedTuple):
    stored: Stored
    metric: Woodbury
    given: np.ndarray  # the unpenalised columns and then the response, times the metric's root
    binomial: np.ndarray  # of `ROW`, or empty if the Gaussian data are the likelihood
    coefficients: np.ndarray  # to start from, or empty if they are to be drawn


class Fitted(NamedTuple):
    """Each term has a seat. The first is the intercept's."""

    tally: Record  # `TALLY`
    seats: np.ndarray  # of `SEAT`
    columns: Float[np.ndarray, "seats m"]
    signs: Int[np.ndarray, "words seats"]
    positive: Float[np.ndarray, " seats"]  # the share of those, or NaN until they are needed
    residual: Float[np.ndarray, " m"]
    proposed: Float[np.ndarray, " m"]  # the residual, if the change is accepted
    spare: Float[np.ndarray, " m"]  # a column that has no seat
    partial: Float[np.ndarray, " m"]  # the product of a term's first factors
    gram: Float[np.ndarray, "seats seats"]  # in the later column's row, or NaN until it is needed
    changed: Int[np.ndarray, " seats"]
    free: Int[np.ndarray, " seats"]  # those whose coefficients are integrated out
    lower: Float[np.ndarray, "seats seats"]  # these two are theirs, as `extend` has them
    scores: Float[np.ndarray, " seats"]


class Chain(NamedTuple):
    space: Space
    tuning: InclusionTuning
    data: Data
    fitted: Fitted
    present: Record  # these three are a `ROSTER` of units each
    leaving: Record
    coming: Record
    findings: np.ndarray  # a `ROSTER` for each order, of those that are in
    included: Int[np.ndarray, " classes"]  # these two are as in `Census`
    size: Float[np.ndarray, " classes"]
    parents: Float[np.ndarray, " roles"]  # how many variables are in, or are covariates
    products: np.ndarray  # of `PRODUCT`, for each unit that is present
