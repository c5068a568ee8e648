"""The generated reference pages match the code."""

import runpy
from pathlib import Path


def test_the_committed_pages_are_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "reference.py"))
    for path, text in tool["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run: python tools/reference.py"
