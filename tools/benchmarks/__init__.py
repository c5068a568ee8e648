"""Measurements beside other tools. Run each as `python -m tools.benchmarks.NAME`."""
