"""The constants of the spike-and-slab sampler. None affects the posterior, only the speed."""

# Slots
TAKE_OUT = 0.7  # the chance that a slot starts by taking a unit out
LEAST_SLOTS, SLOTS_PER_UNIT = 4, 1.2  # so a sweep takes each unit out about once
DENSE_ROUNDS = 4  # of so many slots, if a sweep costs N³ anyway; the rates hold the count back
FIRM, LOW_MOBILITY = 0.9999, 0.1  # a unit this sure to be in, or a cold product, has this mobility
SPARE_ROWS = 8  # of the swept matrix; it is built anew if more terms than these come in
LEAST_PIVOT = 1e-9  # or if less than this share of a column's square is new to it

# The pool. A listed unit's chance is its estimated inclusion probability times a factor.
MOST_FACTOR, LEAST_CHANCE = 50.0, 1e-3
LISTED_IN_POOL, LEAST_LISTED_PER_UNIT = 240, 4  # on average, at most
WIDE_IN_POOL = 24  # units of several terms, each of which is tried on its own
POOL_VALUES, LEAST_POOL_SHARE = 2**21, 0.15  # with more rows, the pool shrinks to these values
SCANNED_FLOOR, FIRST_RANKS = 0.3, 50  # the scan's pair of rank r gains 0.3 / (50 + r)
FAVOURED_PER_ROUND = 24  # of flips in it; the more there are, the more their rate holds them back
MOST_ROUNDS, UNITS_IN_ROUNDS = 4, 80  # a round costs by the units that are in
COLD_IN_POOL = 32  # from each stratum of the unlisted units
CHILDREN_FACTOR = 3  # times as many with one parent in, in a pool that heredity favours
FAVOURED_PER_CHILD = 4  # and at most so many times that number with two parents in
MOST_RATE = 4.0  # at which a unit is in 98% of the pools

# What warm-up learns
WINDOW = 15  # sweeps between two tunings, each of which costs two passes over the features
FORGETTING = 0.7  # the share of the estimates that a window keeps
CANDIDATES = 600  # from each source, that get an exact score
CANDIDATE_VALUES, LEAST_CANDIDATES = 2**23, 300  # over all sources; candidates × rows
WIDE_CANDIDATES = 96  # each is scored on its own
MOST_HUBS, LEAST_HUBS, SCORING_COST = 64, 8, 1e9  # within that cost, in multiply-adds
HUB_RATE = 0.1  # a hub, whose products are scored, is in at least this share of the sweeps
LEAST_CORRELATION = 0.5  # of a stand-in
STAND_INS, NEIGHBOURS = 96, 24  # of a hub: that are scored, and that may replace it in all terms
PROBES, MOST_COUPLES = 32, 16  # columns for which a partner is sought, and couples that are kept
COUPLE_Z = 4.0  # of a probe beside its partner

# The other moves
HEREDITY_EVERY = 8, 2, 2  # sweeps between two pools that heredity favours, for each order
VARIABLES_PER_REPLACEMENT = 4  # a sweep tries one for so many that are in several terms
HUB_SLOTS, PAIRS_FOR_HUBS = 12, 6  # a sweep, if so many pairs have both their main effects in
FEWER_REPLACEMENTS = 3  # times fewer then, since a hub can move too
SCALE_ACCEPTANCE = 0.4  # about the best for a random walk in one dimension
CHEAP_SCALE_STEPS = 2  # a sweep, if a step needs no new factorisation
ROTATIONS = 4  # a sweep, of the normal numbers behind a count's latent values

# The coefficients of an augmented family, in units of their posterior sds at the mode
TRAJECTORIES, LEAPFROG_STEPS, LEAPFROG_SIZES = 2, 5, (0.15, 0.5)  # about a quarter turn each
NEWTON_STEPS, NEWTON_LENGTHS = 10, (0.25, 1.0, 2.0)  # at most; each takes the best of the lengths
NEWTON_GAIN = 0.5  # in log density, under which the mode is near enough

# The run. With fewer rows a sweep is mostly Python, and threads would only wait for each other.
THREAD_ROWS, DENSE_THREAD_ROWS = 3_000, 300
DRAW_FACTOR = 2  # times the usual cap on the draws, unless a sweep costs N³
