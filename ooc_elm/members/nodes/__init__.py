"""The nodes member: one hidden layer and ridge regression on its sums."""
