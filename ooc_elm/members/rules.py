"""Every rule of thumb by which auto chooses, each with its reason."""

# --- The held-out rows

# A large file can spare one row in so many, up to so many rows: with them, scoring still takes a
# small part of the time. A rare class's precision needs many rows of the others.
GROWN_HELD = (25, 24_000)
GROWN_HELD_WITH_RARE = (10, 40_000)
# Validation rows cost the training nothing, so at least this many are used.
VALIDATION_ROWS = 12_000

# --- The search over the nodes' settings

# Rows, nodes and stored values of the pilots. The coarse one tries everything, in a few hundredths
# of a second a trial; the fine one settles the finalists at a size nearer the real run's.
COARSE_PILOT = (3000, 300, 750_000)
FINE_PILOT = (10_000, 1000, 2_000_000)
OPENING_TRIALS, FINAL_TRIALS = 13, 5
# A round that settles nothing is played again on this many times the rows, up to a bound.
PILOT_GROWTH, MOST_PILOT_ROWS = 4, 200_000
# Scoring held-out rows is several times cheaper than leave-one-out, but fewer are too noisy.
LEAST_JUDGED_ROWS = 2000
# The best C falls by about this factor with each step of sharpness, so a walk starts there.
C_PER_SHARPNESS = 0.35
# A pilot is halved to fit the budget, but says nothing with fewer nodes than this.
SMALLEST_PILOT_NODES = 16
# A method whose loss is within this factor of the best may still win with more rows and nodes.
CLOSE = 1.06
# No sharpness or variant has been seen to make up for a loss of this many times the best.
HOPELESS = 1.3
# Sharpness is a flat optimum, and losses within this share of each other are ties.
SHARPNESS_TIE = 0.005
# Trials are noisy, so a less likely candidate must win by this factor.
PLATEAU = 1.015
# Nodes on sparse text do best nearly linear, and on dense tables clearly bent.
SPARSE_GAIN, DENSE_GAIN = 0.3, 1.5

# --- How many nodes pay

# Where a part of a pilot's nodes was enough, the real run still gets this many times as many.
ROOM_BEYOND_PILOT = 4
FEWEST_NODES_ALONE = 1000
# A pilot with this share of the rows, whose last doubling of the nodes gained less than this, has
# enough: later doublings gain ever less, and each costs a small job several times the one before.
SATURATED_ROW_SHARE, SATURATED_GAIN = 0.7, 0.01
# Beside another member, nodes must remove this share of the squared error for each second of a
# core. On long files, where everything takes many seconds, the price for each node is the lower.
PRICE_A_SECOND, PRICE_A_NODE = 0.002, 1e-5
# On a long file, they may gain at most so many times what their pilot surely does.
SURE_GAIN_GROWTH = 3
# Nodes that are asked for and earn nothing are so few that they cost about as much as reading.
FEWEST_NODES_BESIDE = 100

# --- The clock

# Shares of the time that is left when the step starts. The nodes leave room for a wrong estimate.
OPENING_TIME_SHARE, FINALS_TIME_SHARE, NODES_TIME_SHARE = 0.15, 0.2, 0.8
FEWEST_NODES_IN_TIME = 50

# --- Precision

# In rows x nodes**2, of which float32 does about 1e11 a second on a core. Below the first,
# float64 costs nothing that matters; from the second on, int8 saves more than its pilot takes.
FLOAT32_WORK = 4e10
PILOT_WORK = 2e11
# With fewer nodes, making them takes longer than summing them, and int8 gains little.
INT8_HIDDEN = 1000
PRECISION_PILOT = (3000, 640, 1_000_000)
# int8 may raise the pilot's squared error by this share, which is below the spread over seeds.
INT8_TOLERATED_LOSS = 0.004
# The real run has more rows and nodes than a pilot, so rounding troubles it this much more.
ROUNDING_CAUTION = 4

# --- The linear member

# Its trials solve a kernel matrix of this many rows; dense rows show their ranking sooner.
SPARSE_LINEAR_TRIAL_ROWS, DENSE_LINEAR_TRIAL_ROWS = 2000, 1000
# In the pilot, a blend must remove this share of the squared error to be worth its passes.
PILOT_GAIN = 0.02
# More nodes close the gap on dense rows, so there the linear model must take half of the blend.
DENSE_LEAST_SHARE = 0.5
# Where the linear model takes this share of the pilot's blend, more nodes and trials gain nothing.
LINEAR_LEADS = 0.5
HIDDEN_BESIDE_LINEAR = 1000

# On large sparse data its trials are real fits. They take the share of the rows that one core
# sweeps in these seconds, and may cost the larger of these seconds and these passes over all rows.
LINEAR_TRIAL_SECONDS, LINEAR_SEARCH_SECONDS, LINEAR_SEARCH_PASSES = 0.25, 3.0, 15
# A ranking is clear before the weights are: a trial ends at these passes, at this tolerance, or
# once the held-out loss has not fallen for this many passes.
LINEAR_TRIAL_PASSES, LINEAR_TRIAL_END = 12, (1e-3, 4)
# Over the root of the held-out rows outside the commonest class, this is about the noise between
# two trials' losses, as a share.
LINEAR_TIE = 0.15
# For rows of length 1 the logistic loss is best near this C, and the others near the variance of
# the labels. The walk goes at most this many steps from there.
LOGISTIC_C, LINEAR_REACH = 3.0, 8
# With more classes, the squared loss lets some mask others, and the logistic one is slow to settle.
MASKING_CLASSES = 50
# Nodes cannot span rows of more features than this, so there the linear member is taken to lead.
WIDE_FEATURES = 1000
# Under --time, the shares of what is left that its search and then its fit may take. The fit
# keeps these passes, since fewer leave its held-out scores and its weights far from settled.
LINEAR_SEARCH_TIME_SHARE, LINEAR_TIME_SHARE, FEWEST_LINEAR_PASSES = 0.25, 0.7, 8
# The passes of a short search, from which the size of its sample follows under --time.
LINEAR_SHORT_SEARCH = 40

# --- The map

# It uses this many of the commonest features, and is tried only if they hold this share of the
# values. Longer rows than this are text or images, which a short point cannot stand for.
MAP_FEATURES, MAP_COVERAGE, LONGEST_TABLE_ROW = 2048, 0.9, 256
# So few features keep a dimension each. Of more, only the numeric ones do, up to a bound, and
# the others share some dimensions, since every distance costs their number.
MAP_SQUARE_FEATURES, MAP_OWN_DIMENSIONS, MAP_SHARED_DIMENSIONS = 32, 64, 24
# So many numeric features, the commonest, are bent at so many quantiles. At most so many values
# are made dense to find those.
MAP_KNOTS, MAP_BENT_FEATURES, MAP_KNOT_VALUES = 17, 128, 640_000
# The sample that finds the features' kinds and places the neighbourhoods.
MAP_SAMPLE_ROWS, MAP_SAMPLE_VALUES, SAMPLE_ROWS_A_NEIGHBOURHOOD = 50_000, 1 << 20, 24
# A step fits a small model to each of some batches. Their number is fixed, and not the cores',
# so that the map is the same on every machine.
MAP_BATCHES, MAP_BATCH_ROWS, MAP_BATCH_VALUES, MAP_CENTRES = 2, 2048, 1 << 17, 192
# That model's kernel width, in root mean square distances from the batch's mean, and its penalty.
MAP_WIDTH, MAP_PENALTY = 2.6, 0.03
# Targets count up to this many times their central range beyond it, so wild ones cannot steer.
MAP_TARGET_REACH = 3
# Adam's step for each kind of parameter.
MAP_RATES = {"log_scales": 0.1, "directions": 0.02, "log_paces": 0.05, "turns": 0.005}
# Longer files go on gaining from more steps, and can afford them.
MAP_STEPS_A_ROOT_ROW, MAP_STEPS = 0.5, (40, 2000)
# Scales alone settle within these steps. A full map moves its neighbourhoods, which are therefore
# gathered again after so many steps; each time costs a pass.
MOST_SCALING_STEPS, STEPS_A_MAP_ROUND, MOST_MAP_ROUNDS = 80, 150, 4
# Rows that one such pass keeps.
GATHERED_ROWS = 400_000

# --- The cells

# Noisy targets want cells of about the first size, and clean ones of about the second.
NEIGHBOURHOOD_ROWS, SMALLEST_CELL_ROWS = 12_000, 2000
# Nodes in a cell. They are the first number unless the model file would outgrow these bytes.
CELL_NODES, CELL_FILE_BYTES = (500, 350, 250, 180, 120), 1.7e9
# Each kernel's widths, the likeliest first, and where the walk along C starts.
CELL_WIDTHS, CELL_C = {"laplace": (2.0, 0.7), "rbf": (1.0,)}, 30
# Trials take this share of the rows, within these bounds, and keep at most so many scores.
TRIAL_SHARE, TRIAL_ROWS, TRIAL_SCORES = 0.08, (24_000, 72_000), 1 << 18
# The share of a neighbourhood's rows that judges trials, and so is hidden from the map.
JUDGED_SHARE = 0.2
# With fewer such rows outside the commonest class, the likeliest settings stand untried.
FEWEST_JUDGING_ROWS = 10
# Trials on the same rows differ by about this factor through their centres alone.
CELL_MARGIN = 1.003
# Losses of two penalties within this factor are a tie.
CELL_C_TIE = 1.0005
# From this many rows on, cells lead wherever they are tried, and the nodes get a short search.
CELLS_LEAD_ROWS = 100_000
# Under --time, the shares of what is left that the map and the trials may take.
MAP_TIME_SHARE, CELL_SEARCH_TIME_SHARE = 0.3, 0.5
# The cells' fit has the first share of what is left as the search starts, and at most the second
# when it ends. With fewer nodes, a cell's time goes into reading and routing its rows.
CELL_FIT_TIME_SHARE, LAST_CELL_FIT_TIME_SHARE, FEWEST_CELL_NODES = 0.35, 0.55, 60
