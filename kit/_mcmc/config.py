"""The sampler's constants, each with its reason. None affects the posterior, only the speed.

The head is the largest local scales, which NUTS moves. The tail is the others. A feature is on if
its scale is above its threshold, and persistent if it is nearly always on.
"""

# Starts
SURE_Z = 50  # every start has a term with this z, or warm-up would be spent on climbing back to it

# What warm-up learns
WINDOW = 10  # sweeps between two tunings, each of which costs a pass over the features
FORGETTING = 0.7  # the share of the history that a window keeps: about the last 30 sweeps count
THRESHOLD_Z = 2.0  # a scale is on above this many standard errors of its main effect
PERSISTENT = 0.85  # the inclusion rate that takes six windows in a row to reach
SCORED_PARTNERS = 16  # features that are on, whose pairs with every other feature are scored
ON_FLIP_WEIGHT = 0.2  # for a feature that is on: it leaves no residual to be scored by
SETTLING = 0.7  # the share of warm-up after which the head is held, so its step size can settle
EXPLORING = 0.25  # the share of warm-up spent far from the posterior
LAST_GAIN, FIRST_GAIN = 0.03, 1.5  # of a size's log: high after a poor start, low so that it holds

# NUTS on the head
HEAD_SLOTS = (32, 64, 128)  # each is a program to compile, and only dense data need the larger
SPARE_HEAD = 8  # slots beyond the features that are usually on, for those that come and go
HEAD_DEPTH, WHOLE_DEPTH = 5, 8  # of the tree: beside other moves, and as the only one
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

# Metropolis moves: how many of each come before and after every refresh, on average
FLIPS, PAIR_FLIPS = 1.5, 0.5
MAX_SWAPS, SWAPS_PER_COPY = 5.0, 1.5  # by how many near copies the features that are on have
MAX_MIXTURE = 8  # room for all of those
BLOCK_SLOTS = 16  # scales that one proposal can change; its update then costs less than a factor
BIRTH_LOG_MEAN = 1.5  # of log(s / threshold) when a flip turns a scale on: room for any effect
EVEN_SHARE = 0.05  # of the flips, spread over all features so that each can be reached
PAIR_SLOTS = 32  # candidate pairs; beyond the best few, their weights are negligible
LEAST_PAIR_WEIGHT = 0.01  # beside the best pair's 1, so that each is tried now and then
SWAP_HUBS, SWAPS_PER_HUB = 64, 16  # features whose nearest columns are listed, and how many
SWAP_POWER = 8  # of the correlation: only near copies can trade places
OFF_SWAP_WEIGHT = 1e-6  # keeps the swap's weights positive when nothing is on

# Refreshing the tail from the prior
REFRESHES = 3  # a sweep, or one beside informed flips
SHORT_TAIL = 100  # up to this many scales, one refresh renews most of those that matter
REFRESH_REACH = 56  # it looks at scales above the prior's 56th largest; smaller ones barely matter
MAX_BLOCKS = 40  # bounds the cost of a refresh where many scales are middling
REFRESH_ACCEPTANCE, BUDGET_RANGE = 0.5, (0.2, 10.0)  # from one scale a block up to full blocks
CEILING, PERSISTENT_CEILING = 5.0, 0.25  # in thresholds; a fresh draw could not replace one above

# Informed flips. They slow an easy fit by a third, and speed a hard one severalfold. An easy one
# is over by this many draws. The switch depends on the count alone, so the chain stays exact.
DRAWS_BEFORE_INFORMED_FLIPS, INFORMED_FLIPS = 300, 64
FLIP_CANDIDATES = 1024  # scoring them takes about half as long as a likelihood
FLIP_PARTNERS = 7  # persistent features whose pairs count towards a score
INFORMED_LOG_MEAN = 1.0  # of log(s / threshold) at a birth: these features are only middling
TYPICAL_BIRTH = 2.0  # s / threshold, at which a birth is scored
MAX_LOG_ODDS = 3.0  # keeps one overrated feature from taking every proposal

# Delayed acceptance
SURROGATE_SIZES = (160, 400)  # terms; warm-up goes on to the next if too many proposals fail
# With more features or more clear effects, so few terms leave out too much, and mislead warm-up.
SMALL_SURROGATE, FEW_FEATURES, FEW_EFFECTS = 48, 200, 12
SURROGATE_SAVING = 2.4  # how much smaller its matrix must be, to pay for choosing its terms
RANKING_COST = 250  # of one scale, in units in which a factorisation costs its side cubed
FEATURES_PER_HUB = 5  # the largest fifth of its features are paired with all the others
GRAM_CACHE_COST = 3e6  # multiply-adds of a Gram matrix, below which making it anew is quicker
# Up to this side the exact likelihood is cheap. It then checks every cycle of the moves, and a
# surrogate saves only about half, so it must be accepted more often.
CHEAP_SIDE = 500
CHEAP_CYCLES, COSTLY_CYCLES = 1, 2
CHEAP_ACCEPTANCE, COSTLY_ACCEPTANCE = 0.6, 0.3
SURROGATE_FORGETTING = 0.95  # of its running acceptance rate, a sweep

# The tail's running sums
REBUILD_INTERVAL = 256  # sweeps between fresh sums, which clear their rounding drift

# The other families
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
