"""The kinds of model whose scores a `Model` blends."""
