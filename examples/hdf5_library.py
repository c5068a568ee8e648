"""Train on an ordinary HDF5 file where it lies, under a memory budget, and predict to HDF5."""

import h5py
import numpy as np

import ooc_elm

rng = np.random.default_rng(0)
for path, n_rows in (("waves.train.h5", 20_000), ("waves.test.h5", 2000)):
    X = rng.uniform(-1, 1, (n_rows, 4))
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=X, dtype="float32", compression="gzip")
        file["y"] = np.sin(3 * X[:, 0]) * X[:, 1] + rng.normal(0, 0.1, n_rows)

model = ooc_elm.train(
    "waves.train.h5:/X", labels="waves.train.h5:/y", method="rkelm", hidden=300, C=100, mem="256M"
)
model.save("waves.model.h5")

model = ooc_elm.load_model("waves.model.h5")
model.write_predictions("waves.test.h5:/X", "waves.predictions.h5")
scores = model.evaluate("waves.test.h5:/X", labels="waves.test.h5:/y")
print(f"The noise alone gives an RMSE of 0.1. The model's: {scores['rmse']:.3f}")
