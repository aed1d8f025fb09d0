"""The sampler's constants, each with its reason. None affects the posterior, only the speed.

The head is the largest local scales, which NUTS moves. The tail is the others. A feature is on if
its scale is above its threshold, and persistent if it is nearly always on. The words for the
surrogate are defined in `compiled/layout.py`.
"""

# Starts
SURE_Z = 50  # every start has a term with this z, or warm-up would be spent on climbing back to it

# What warm-up learns
WINDOW = 10  # sweeps between two tunings, each of which costs a pass over the features
FORGETTING = 0.7  # the share of the history that a window keeps: about the last 30 sweeps count
THRESHOLD_Z = 2.0  # a scale is on above this many standard errors of its main effect
PERSISTENT = 0.85  # the inclusion rate that takes six windows to reach, if a feature starts off
SETTLING = 0.7  # the share of warm-up after which the head is held, so its step size can settle
LED = 0.1  # the share of warm-up in which the exact likelihood checks no run of compiled moves
EXPLORING = 0.25  # the share of warm-up spent far from the posterior
LAST_GAIN, FIRST_GAIN = 0.03, 1.5  # of a size's log: high after a poor start, low so that it holds

# NUTS on the head
HEAD_SLOTS = (32, 64, 128)  # each is a program to compile, and only dense data need the larger
SPARE_HEAD = 8  # slots beyond the features that are usually on, for those that come and go
HEAD_DEPTH, WHOLE_DEPTH = 3, 8  # of the tree: beside other moves, and as the only one
NUTS_ROWS = 300  # with k times as many rows, or slots, it runs in one sweep of k²
NUTS_PERIOD = 3  # sweeps, at least, after warm-up: the compiled moves give more for their cost
FIRST_STEP_SIZE = 0.2
# Below this ratio of the response's variance to the noise's, float32 gives the kernel's gradient to
# about three digits of its largest entry, in half the time.
ROUGH_SIGNAL = 1e3
NUTS_ACCEPTANCE = 0.85  # above the usual 0.8, since a scale that turns on narrows the posterior
GRADIENT_FORGETTING = 0.85  # slower than FORGETTING: a feature is in the head only now and then
GRADIENT_CAP = 12  # times the present curvature; it keeps the early descent out of the masses
GUESS_WEIGHT = 10.0  # sweeps that a guess of a local scale's curvature is worth; a global's, one
FAR = 20  # standard deviations of the slope in log σ, beyond which slopes are not curvature
# Warm-up can miss the narrowest part of a hard posterior, so a later divergence shortens the step.
# After a few, the kernel is fixed for good, and the chain's limit is still the posterior.
BACKOFF, MAX_BACKOFFS = 0.85, 6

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

# Without the exact likelihood. With more rows a term costs more, and the small ones add less noise.
ACTIVE_ROWS, ACTIVE_LEAST_SIZES = (2_000, 20_000), (0.01, LEAST_SIZE)
ACTIVE_SIDE = 200  # a run may cost what it would beside a kernel of so many rows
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

# The tail's running sums
REBUILD_INTERVAL = 256  # sweeps between fresh sums, which clear their rounding drift

# The other families
CYCLES_BESIDE_REDRAWS = 2  # if the compiled moves redraw the hidden variables too
GRID_POINTS = 12  # that a move along a line chooses among; one pass over the rows scores them all
CYCLE_OPERATIONS = 1e9  # for all cycles of the latent values after one sweep: about what that costs
MAX_PARTICLES, PARTICLE_ELEMENTS = 64, 2**19  # in all, they cost about one factorisation
# The share of its curvature that the Gaussian gives up, times √N. With p effective parameters, that
# raises the weights' second moment by a factor of about exp(p/N) at most.
FLATTENING, MOST_FLATTENING = 1.5, 0.3
PARAMETER_STEPS, PARAMETER_STEP_SIZES = 3, (0.2, 0.7)  # in posterior sds, if it is a vector
ROTATIONS = 2  # of the latent vector a sweep, so that it moves even if no particle is chosen
PARAMETER_MOVES = 2  # a sweep
# A kept draw's working data are this many times as precise as the likelihood. Effects read from
# them have the posterior's variance to within about 0.25%.
SHARPNESS = 100.0
