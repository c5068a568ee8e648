"""From H to the output weights: the sums and the solver."""
