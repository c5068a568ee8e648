"""`ooc-elm nightly`, on the project's own config unless another is given. See docs/nightly.md."""

from __future__ import annotations

import argparse
from pathlib import Path

from ooc_elm.cli.main import main as ooc_elm

DEFAULT_CONFIG = Path(__file__).with_name("nightly") / "config.toml"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", default=str(DEFAULT_CONFIG))
    parser.add_argument("--record", action="store_true")
    for name in ("--baseline", "--json", "--junit"):
        parser.add_argument(name, metavar="FILE")
    given = vars(parser.parse_args(argv))
    words = [given.pop("config"), *["--record"] * given.pop("record")]
    ooc_elm(["nightly", *words, *(f"--{name}={path}" for name, path in given.items() if path)])


if __name__ == "__main__":
    main()
