"""Filling in what a request leaves blank, by trials on samples."""
