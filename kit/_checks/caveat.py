"""A reason for caution, as data, so that each way of showing a fit can word it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from kit._posterior.pooling import GroupTerm


class Kind(Enum):
    """In the order of a summary: a cause comes before what follows from it."""

    # The data are not what they seem.
    MISSING_CODE = auto()
    MISSING_CODE_IN_Y = auto()
    CONSTANT_SUM = auto()
    IDENTICAL_ROWS = auto()
    NARROW_KINSHIP = auto()
    SIGMA_AT_FLOOR = auto()
    NO_NOISE = auto()
    # The run.
    UNFINISHED = auto()
    SHORT_WARMUP = auto()
    NO_MODE = auto()
    TOO_SHORT_TO_JUDGE = auto()
    HIGH_R_HAT = auto()
    LOW_ESS = auto()
    UNSETTLED_INCLUSION = auto()
    DIVERGENCES = auto()
    FROZEN_SCALES = auto()
    ROUGH_FINDING = auto()
    # The method.
    ACTIVE_APPROXIMATION = auto()
    MAP_APPROXIMATION = auto()
    WEAK_TERMS_SELECTED = auto()
    GAUSSIAN_APPROXIMATION = auto()
    PARTIAL_SEARCH = auto()
    UNSEARCHED_TRIPLES = auto()
    # The model does not hold.
    RUNAWAY = auto()
    CHECKS_FAILED = auto()
    MISSING_SLOPE = auto()
    MISSING_CURVE = auto()
    SERIAL_RESIDUALS = auto()
    SHARED_RESIDUALS = auto()
    PILE = auto()
    HEAVY_TAILS = auto()
    OVERDISPERSION = auto()
    NOT_PROPORTIONAL = auto()
    # A pair may stand for something else.
    NEARBY_MARKERS = auto()
    CORRELATED_PAIR = auto()
    UNCHECKED_PAIR = auto()
    RIVAL_MAINS = auto()
    RIVAL_PAIR = auto()
    RIVAL_SCALE = auto()
    FEW_ROWS = auto()
    RIVAL_CURVE = auto()


NOT_CONVERGED = frozenset(
    {
        Kind.NO_MODE,
        Kind.TOO_SHORT_TO_JUDGE,
        Kind.HIGH_R_HAT,
        Kind.LOW_ESS,
        Kind.UNSETTLED_INCLUSION,
        Kind.DIVERGENCES,
        Kind.FROZEN_SCALES,
    }
)

APPROXIMATIONS = frozenset(
    {
        Kind.ACTIVE_APPROXIMATION,
        Kind.MAP_APPROXIMATION,
        Kind.WEAK_TERMS_SELECTED,
        Kind.GAUSSIAN_APPROXIMATION,
        Kind.PARTIAL_SEARCH,
        Kind.UNSEARCHED_TRIPLES,
    }
)

# These say nothing of the data or the model's assumptions.
ABOUT_THE_RUN = (
    NOT_CONVERGED | APPROXIMATIONS | {Kind.UNFINISHED, Kind.SHORT_WARMUP, Kind.ROUGH_FINDING}
)


@dataclass(frozen=True, kw_only=True)
class Caveat:
    kind: Kind
    findings: tuple[GroupTerm, ...] = ()  # those that it puts in doubt
    causes: tuple[GroupTerm, ...] = ()  # the columns or products that are to blame
    facts: Mapping[str, Any] = field(default_factory=dict)  # what was measured, by name


def in_order(caveats: list[Caveat]) -> list[Caveat]:
    return sorted(caveats, key=lambda caveat: caveat.kind.value)
