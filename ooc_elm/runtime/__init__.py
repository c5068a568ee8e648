"""Machine limits, executors, BLAS calls and atomic files."""
