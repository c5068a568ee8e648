"""Learning the map in which kernels measure distances."""
