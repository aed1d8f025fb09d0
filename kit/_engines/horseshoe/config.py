"""The constants of the compiled moves' tuning."""

FORGETTING = 0.7  # the share of the history that a window keeps: about the last 30 sweeps count
SPARE_HEAD = 8  # slots beyond the features that are usually on, for those that come and go

# The surrogate
LEAST_SIZE = 0.05  # of a listed term; a smaller one changes the log likelihood by about 0.03
TAU_RANGE = 2.5  # the cut leaves out no such term until τ₁ is so many times its typical value
LEAST_MEMBERS, MOST_MEMBERS = 40, 400  # on average; each that is renewed costs the kernel N²
MOST_WITHOUT_CUT = 2_500  # columns, that are all members if most of them matter
DWARFING = 9.0  # times the typical mean square, above which a feature is always a member
MOST_LISTED = 6_000  # terms; with more, warm-up raises the least size, to bound time and memory
SPARE_SDS = 6  # of the number of the members' columns, that there is room for
BLOCK_TERMS = 64  # that are drawn together, which costs about as much as the rest of a round

# The length of a run of compiled moves, in rounds
LEAST_ROUNDS, ROUNDS_PER_MEMBER = 3, 0.16  # with more, its two ends are independent anyway
VISIT_COST, ROUND_COST = 250, 150_000  # beside the rows that are read: of a term, and of the pools
LOADING_COST = 6  # further passes over the rows for a term, if clusters give way to it
RUN_ACCEPTANCE, LEAST_CAUTION = 0.35, 0.01  # under that rate, runs get shorter
RUN_FORGETTING = 0.85  # of the running means, a sweep
# What a run may cost, which is about as much as the rest of a sweep: the factors of 1, of the
# square and the cube of the exact matrix's side, and of the number of columns.
RUN_BUDGET = 8e7, 1_500, 0.1, 200

SETTLING_ROUNDS = 8  # that draw the coefficients, where none are known

# The compiled moves' proposals
SCORED_PARTNERS = 8  # the strongest features, whose pairs with every other feature are scored
TYPICAL_SIZE = 12.0  # of a feature's largest term, when an informed flip turns it on
PROMISING_IN_POOL, COLD_IN_POOL, MOST_COLD = 100, 100, 0.3  # on average; and as a share
MOST_PROMISING, MOST_FACTOR = 3_000, 30.0  # a chance is at most so many times the promise
PAIR_SLOTS = 32  # candidate pairs; beyond the best few, their weights are negligible
SWAP_HUBS, SWAP_COST = (16, 64), 2e9  # features whose neighbours are listed, within that cost
LEAST_IMPORTANCE, LEAST_CORRELATION = 0.1, 0.55  # of such a feature, and of a neighbour
NEIGHBOURS = 8, 64  # in the small neighbourhood of a feature, and in its large one
FIRST_GLOBAL_STEP, MOST_GLOBAL_STEP = 0.3, 2.0  # of the log of a global scale
GLOBAL_ACCEPTANCE, STEP_INERTIA = 0.4, 10  # about the best for a random walk; in proposals
