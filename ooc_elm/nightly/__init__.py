"""Regression tests: train on samples, and compare score, memory and time with a baseline."""

from ooc_elm.nightly.running import run_nightly

__all__ = ["run_nightly"]
