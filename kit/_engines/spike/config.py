"""The constants of the spike-and-slab sampler. None affects the posterior, only the speed.

Those that the compiled moves read are in their own folder.
"""

# A run of the compiled moves
STEPS_PER_UNIT, LEAST_STEPS = 80, 1_000  # so it takes a few times as long as the sweep's Python
STEP_VALUES, LEAST_STEPS_WITH_MANY_ROWS = 10**7, 200  # steps × rows, at most
SPARE_SEATS = 24  # for terms that come in; a run that needs more starts again with twice as many
ALL_FREE = 8.0  # terms; with k of them, (8/k)³ of the steps hold no coefficient, at a cost of k³
UNROLLED = 32  # values that a vectorised loop takes at once; any left over cost as much as the rest
BINOMIAL_STEPS = 5  # times as many under the true likelihood, which mix the most for their cost

# The moves' shares of the steps, where there is anything for them to do
FLIPS, EXCHANGES, BRANCHES, SPLITS = 1.0, 0.05, 0.15, 0.15
SLIDES, STAND_INS_OF_LINKED, STAND_IN_MOVES = 0.3, 0.05, 0.2
PRODUCT_HASTE = 5.0  # times as many flips as a main effect; their number wanders further
HUBS, HUBS_WITH_TRIPLES = 0.005, 0.05  # each costs as much as ten others
COUPLES, RENEWALS, SCALE_MOVES = 0.01, 0.01, 0.2

# What warm-up learns
FORGETTING = 0.7  # the share of the weights that a window keeps
CANDIDATES, MOST_LISTED = 1_000, 8_192  # from each source, and in all; a list must fit the cache
MOST_Z = 5.0  # a score counts as no higher, or one unit would take all the proposals
FAINT_Z = 2.0  # what a variable's scores have beyond this adds up to its promise as a hub
MOST_VISITS = 0.2  # nor does a share of the sweeps, since a unit that is in cannot be added
FIRST_RANKS = 50  # the scan's pair of rank r has the weight 1 / (50 + r), whatever its score
# The list counts as so many more units than are in, since a few doubtful products can mix slowest.
LISTED_MAINS, LISTED_PRODUCTS = 2, 18
SEEN_PRODUCTS = 1.5  # the weight of those that have been in, beside each source of scores
COLD_MAINS = 0.2  # the share of the proposed main effects that ignores the list
MOST_HUBS, LEAST_HUBS, SCORING_COST = 64, 8, 1e9  # within that cost, in multiply-adds
HUB_RATE = 0.1  # a hub, whose products are scored, is in at least this share of the sweeps
LEAST_CORRELATION = 0.5  # of a stand-in
NEIGHBOURS = 16  # a hub and its nearest stand-ins, any of which may replace any other
SMOOTHING = 4  # a visit also counts for the columns within a quarter of the reach
PROBES, MOST_COUPLES = 32, 16  # columns for which a partner is sought, and couples that are kept
COUPLE_Z = 4.0  # of a probe beside its partner
