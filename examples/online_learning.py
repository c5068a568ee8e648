"""Learn a stream in chunks, then take back a chunk whose labels were wrong."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import ooc_elm

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

# The first 300 rows become the centres. The rest only add to the model's sums.
online = ooc_elm.OnlineELM("rkelm", hidden=300, C=1000)
for start in range(0, len(y), 200):
    online.partial_fit(X[start : start + 200], y[start : start + 200])
    accuracy = np.mean(online.predict(X_test) == y_test)
    print(f"Accuracy after {online.model.n_rows} rows: {accuracy:.3f}")

model = online.model
mislabelled = X[:1000], (y[:1000] + 1) % 10
model.update(*mislabelled)
print(f"With wrong labels: {model.evaluate(X_test, y_test)['accuracy']:.3f}")
model.forget(*mislabelled)
print(f"With those forgotten: {model.evaluate(X_test, y_test)['accuracy']:.3f}")
