"""Converted data sets: HDF5 files of CSR blocks."""
