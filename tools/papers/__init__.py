"""The papers' experiments. Run them as `python -m tools.papers`."""
