"""The constants that are compiled into the moves. None affects the posterior, only the speed."""

REFRESH, INFORMED, RESCALE, SWAP, PAIR_FLIP, GIBBS, BLOCK, GLOBALS, RANDOM_TERM = range(9)
# The moves of a round. The last three kinds are the cheapest, and free the others to move again.
ROUND = (REFRESH, INFORMED, RESCALE, SWAP, PAIR_FLIP, *[GIBBS] * 2, *[BLOCK] * 2, *[GLOBALS] * 4)
RANDOM_TURNS = 4  # a round, for each random term

LARGE = 12.0  # standard errors; a scale above it has too many terms to leave in one flip
LARGE_OVER_CUT = 4.0  # at least, in λ: three quarters of the prior above the cut
RESCALE_STEP = 0.8  # about the posterior sd of the log of a scale that a few terms share
PAIR_Z, PAIR_SPREAD = 5.0, 0.6  # a pair flip aims at this z, and scatters its two log scales so
TRADE_SHARE = 0.75  # of the swaps; the others draw new coefficients, which suits a looser tie
DIRECTIONS = 3  # steps of the global scales in one move
KNEE, KNEE_WIDTH = 2.5, 1.5  # scales above so many `on` stay as τ₁ moves; in logs, the bend below
BLOCK_SIZE = 2.0  # a term of a smaller size is held by its prior, and hardly by other terms
RANDOM_STEP = 3.0  # of the log of a random term's sd, times the root of its number of levels
