"""Matrices as rows, in memory or in the files of other programs."""
