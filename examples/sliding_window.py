"""Follow a relation that changes from day to day, by a sliding window and by fading old rows."""

import copy
from collections import deque

import numpy as np

import ooc_elm

rng = np.random.default_rng(0)


def rows_of(day):
    """400 rows of a wave that moves a little each day."""
    X = rng.uniform(-2, 2, (400, 2))
    return X, np.sin(2 * X[:, 0] + day / 10) + X[:, 1] / 2 + rng.normal(0, 0.1, 400)


first_day = rows_of(0)
# With updatable=True, update and forget are exact whatever else auto chooses.
everything = ooc_elm.train(*first_day, method="rkelm", hidden=60, updatable=True)
windowed, fading = copy.deepcopy(everything), copy.deepcopy(everything)

window = deque([first_day])
for day in range(1, 30):
    today = rows_of(day)
    everything.update(*today)

    # A window is exact, but you must keep its rows in order to forget them.
    windowed.update(*today)
    window.append(today)
    if len(window) > 3:
        windowed.forget(*window.popleft())

    # Fading needs no old rows. Here a row's weight halves with each day that passes.
    fading.update(*today, half_life=400)

tomorrow = rows_of(30)
for name, model in [("all days", everything), ("three days", windowed), ("fading", fading)]:
    print(f"RMSE tomorrow, with {name}: {model.evaluate(*tomorrow)['rmse']:.3f}")
