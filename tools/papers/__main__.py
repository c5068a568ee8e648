"""Repeat the experiments of the FSVD-H-ELM and OS-RKELM papers.

compare         plain fsvd against random nodes, the whole SVD and SVMs, with a t-test
nodes           accuracy against the number of nodes
subsets         accuracy and time against the size of the subsets
reconstruction  how much of the test rows lies outside the span of the nodes' weights
online          OS-RKELM against batch RKELM, OS-ELM and SVMs

Settings are searched once for each set and method, on held-out training rows. A report in
Markdown and its plots are written beside the results.
"""

from __future__ import annotations

import logging
from pathlib import Path

from tools.benchmarks.datasets import DataFolder
from tools.benchmarks.experiment import Results, make_parser, parse
from tools.papers import fsvd, online, report

_FSVD_PARTS = ("compare", "nodes", "subsets", "reconstruction")
PARTS = (*_FSVD_PARTS, "online")


def main() -> None:
    parser = make_parser(__doc__, Path("build/work/papers.json"))
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, metavar="PART", help="(default: all)")
    add("--redraw", action="store_true", help="measure nothing; write the report from the JSON")
    add("--sets", nargs="+", default=["news20"], metavar="NAME", help="for fsvd's parts (news20)")
    add("--hidden", type=int, default=1000, help="nodes in fsvd's parts (%(default)s)")
    add("--scale", default="none", help="input scaling in fsvd's parts (%(default)s)")
    add("--trials", type=int, default=10, help="seeds in `compare` (%(default)s)")
    add("--sweep-trials", type=int, default=2, help="seeds at each point of a sweep (%(default)s)")
    add(
        "--online-sets",
        nargs="+",
        default=online.SETS,
        metavar="NAME",
        help="(default: the paper's; mackey-glass is computed)",
    )
    add("--online-hidden", type=int, default=500, help="nodes in `online` (%(default)s)")
    add("--online-trials", type=int, default=5, help="seeds in `online` (%(default)s)")
    add("--chunk", type=int, default=500, help="rows in each online update (%(default)s)")
    add("--svm-rows", type=int, default=8000, help="the most rows for LIBSVM (%(default)s)")
    add("--regression", nargs="+", default=[], metavar="NAME", help="further regression sets")
    args = parse(parser)
    logging.getLogger("ooc_elm").setLevel(logging.ERROR)
    results = Results(args.results, args.resume)
    parts = [] if args.redraw else args.only or PARTS
    if fsvd_parts := [part for part in parts if part in _FSVD_PARTS]:
        for name in args.sets:
            study = fsvd.Study(name, DataFolder(args.data, args.work), args, results)
            for part in fsvd_parts:
                getattr(study, part)()
    if "online" in parts:
        for name in args.online_sets:
            online.measure(name, DataFolder(args.data, args.work), args, results)
    machines = " and ".join(sorted({record["hardware"] for record in results.under("").values()}))
    text = "\n\n".join([*filter(None, report.sections(results)), f"Measured on {machines}."])
    args.results.with_suffix(".md").write_text(text + "\n", encoding="utf-8")
    print(f"\n{text}")
    results.finish()


if __name__ == "__main__":
    main()
