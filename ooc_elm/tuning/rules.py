"""Every rule of thumb by which auto chooses, each with its reason."""

# --- The held-out rows

# A large file can spare one row in so many, up to so many rows: with them, scoring still takes a
# small part of the time. A rare class's precision needs many rows of the others.
GROWN_HELD = (25, 24_000)
GROWN_HELD_WITH_RARE = (10, 40_000)
# Validation rows cost the training nothing, so at least this many are used.
VALIDATION_ROWS = 12_000

# --- The search over the nodes' settings

# Rows, nodes and stored values of the two pilots. The coarse one tries everything, in about a
# tenth of a second a trial; the fine one settles the finalists at a size nearer the real run's.
COARSE_PILOT = (4000, 500, 1_000_000)
FINE_PILOT = (10_000, 1300, 2_000_000)
# A pilot is halved to fit the budget, but says nothing with fewer nodes than this.
SMALLEST_PILOT_NODES = 16
# A method whose loss is within this factor of the best may still win with more rows and nodes.
CLOSE = 1.06
# Sharpness is a flat optimum, and losses within this share of each other are ties.
SHARPNESS_TIE = 0.005
# Trials are noisy, so a less likely candidate must win by this factor.
PLATEAU = 1.015
# Nodes on sparse text do best nearly linear, and on dense tables clearly bent.
SPARSE_GAIN, DENSE_GAIN = 0.3, 1.5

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
HIDDEN_BESIDE_LINEAR = 2000

# --- The blend

# A member stays if it has this share, and removes this share of the squared held-out error.
LEAST_SHARE = 0.1
FINAL_GAIN = 0.005
