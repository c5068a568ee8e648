"""Data sets for the nightly run that need no files: scikit-learn's own, and seeded ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn import datasets


def topics() -> tuple[csr_array, np.ndarray]:
    """Word counts of documents, in which each of five topics has some words of its own."""
    n_rows, n_words, length = 8000, 50_000, 40
    rng = np.random.RandomState(0)  # unlike Generator's, its stream never changes
    y = rng.randint(5, size=n_rows)
    words = (n_words ** rng.rand(n_rows, length)).astype(np.int64)
    words = (words + 1000 * (1 + y[:, None]) * (rng.rand(n_rows, length) < 0.1)) % n_words
    rows = np.repeat(np.arange(n_rows), length)
    return csr_array((np.ones(words.size), (rows, words.ravel())), (n_rows, n_words)), y


BUILT_IN: dict[str, Callable[[], Any]] = {
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
    "friedman": lambda: datasets.make_friedman1(60_000, noise=1.0, random_state=0),
    "label_sets": lambda: datasets.make_multilabel_classification(3000, random_state=0),
    "topics": topics,
}
