#!/usr/bin/env python3
"""Repeat the experiments of the FSVD-H-ELM and OS-RKELM papers. Writes papers.json, .md and plots.

compare         plain fsvd against random nodes, the whole SVD and SVMs, with a t-test
nodes           accuracy against the number of nodes
subsets         accuracy and time against the size of the subsets
reconstruction  how much of the test rows lies outside the span of the nodes' weights
online          OS-RKELM against batch RKELM, OS-ELM and SVMs

Settings are searched once for each set and method, on held-out training rows.
"""

from __future__ import annotations

import logging

import papers_fsvd
import papers_online
import papers_report
from experiment import DataFolder, Results, make_parser, parse

_FSVD_PARTS = ("compare", "nodes", "subsets", "reconstruction")
PARTS = (*_FSVD_PARTS, "online")


def main() -> None:
    parser = make_parser(__doc__, PARTS)
    add = parser.add_argument
    add("--sets", nargs="+", default=["news20"], metavar="NAME", help="for fsvd's parts (news20)")
    add("--hidden", type=int, default=1000, help="nodes in fsvd's parts (%(default)s)")
    add("--scale", default="none", help="input scaling in fsvd's parts (%(default)s)")
    add("--trials", type=int, default=10, help="seeds in `compare` (%(default)s)")
    add("--sweep-trials", type=int, default=2, help="seeds at each point of a sweep (%(default)s)")
    add(
        "--online-sets",
        nargs="+",
        default=papers_online.SETS,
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
    results = Results("papers", args)
    parts = [] if args.redraw else args.only or PARTS
    if fsvd_parts := [part for part in parts if part in _FSVD_PARTS]:
        for name in args.sets:
            study = papers_fsvd.Study(name, DataFolder(args.data, args.work), args, results)
            for part in fsvd_parts:
                getattr(study, part)()
    if "online" in parts:
        for name in args.online_sets:
            papers_online.measure(name, DataFolder(args.data, args.work), args, results)
    results.publish(papers_report.sections(results))


if __name__ == "__main__":
    main()
