"""Tune a pipeline with GridSearchCV, and keep it with joblib."""

import joblib
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline

from ooc_elm.sklearn import ELMClassifier

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

pipeline = Pipeline([("pca", PCA(30)), ("elm", ELMClassifier(hidden=300, scale="none"))])
search = GridSearchCV(pipeline, {"elm__method": ["rkelm", "fsvd"], "elm__C": [1, 100]}, cv=2)
joblib.dump(search.fit(X, y).best_estimator_, "pipeline.joblib")

print("Chosen:", search.best_params_)
print(f"Test accuracy: {joblib.load('pipeline.joblib').score(X_test, y_test):.3f}")
