"""Draw docs/benchmark.png, and rewrite the tables of docs/benchmarks.md, from the results."""

from __future__ import annotations

import argparse
import re
import textwrap
from pathlib import Path
from typing import Any

from tools.benchmarks import tables
from tools.benchmarks.experiment import RESULTS, Results
from tools.benchmarks.presenting import COLOURS, ERRORS, mebibytes, panels

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks.md"
CHART = "benchmark.png"
_PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_STYLES = {
    "ooc-elm": (COLOURS[0], "*"),
    "ooc-elm-time": (COLOURS[0], "o"),
    "lightgbm": (COLOURS[1], "^"),
    "lightgbm-strong": ("#d55e00", "s"),
    "catboost": ("#56b4e9", "X"),
    "xgboost": (COLOURS[2], "D"),
    "liblinear": (COLOURS[3], "v"),
    "vw": (COLOURS[4], "P"),
}
_LEGEND = {"ooc-elm": "ooc-elm, no flags", "ooc-elm-time": "ooc-elm --time"}


def _draw_set(panel: Any, name: str, runs: tables.Runs) -> None:
    from matplotlib.ticker import LogLocator, StrMethodFormatter

    error = ERRORS.get(tables.metric_of(runs))
    unit, final_scores = 1 if error else 100, []
    for tool, (colour, marker) in _STYLES.items():
        scored = [run for key, run in runs.items() if key.split("/")[0] == tool and "score" in run]
        if not scored:
            continue
        ends = [(run["seconds"], unit * run["score"]) for run in scored]
        curve = [(seconds, unit * score) for seconds, score in scored[0].get("curve", [])]
        panel.plot(*zip(*curve, *ends, strict=True), color=colour, linewidth=1, alpha=0.6)
        style = {"color": colour, "marker": marker, "markersize": 13 if marker == "*" else 6}
        panel.plot(*zip(*ends, strict=True), linestyle="", label=tool, zorder=3, **style)
        if tool != "ooc-elm-time" and (peak := mebibytes(scored[0].get("peak_bytes"))):
            # Above or below, since the next time limit or booster often lies just to the right.
            offset = {"xytext": (4, 5 if marker in "*D" else -10), "textcoords": "offset points"}
            panel.annotate(peak, ends[0], fontsize=7, color=colour, **offset)
        final_scores += [score for _, score in ends]
    panel.set(xscale="log", xlabel="Seconds to train", xmargin=0.15)
    panel.set_ylabel(f"Test {error} (better upwards)" if error else "Test accuracy, %")
    panel.set_title(name, fontsize=10, loc="left")
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    panel.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    panel.minorticks_off()
    panel.grid(alpha=0.2)
    # A booster's first rounds are far worse than any finished model, and would squeeze the rest.
    if margin := 0.1 * (max(final_scores, default=0) - min(final_scores, default=0)):
        panel.set_ylim(min(final_scores) - margin, max(final_scores) + margin)
    if error:
        panel.invert_yaxis()


def draw_chart(sets: dict[str, tables.Runs], path: Path) -> None:
    figure, axes = panels(len(sets), height=2.7, per_row=4)
    handles = {}
    for panel, (name, runs) in zip(axes, sets.items(), strict=True):
        _draw_set(panel, name, runs)
        lines, labels = panel.get_legend_handles_labels()
        handles |= dict(zip(labels, lines, strict=True))
    title = "The number beside a point is its peak memory in MiB."
    place = {"loc": "outside lower center", "ncols": 4, "frameon": False}
    drawn = {_LEGEND.get(t) or tables.title_of(t): handles[t] for t in _STYLES if t in handles}
    figure.legend(drawn.values(), drawn, title=title, fontsize=9, title_fontsize=9, **place)
    figure.savefig(path)


def _wrapped(paragraph: str) -> str:
    def wrap(line: str) -> str:
        indent = "  " * line.startswith("- ")
        return textwrap.fill(line, 100, subsequent_indent=indent, break_on_hyphens=False)

    return "\n".join(line if line[:1] in "|!" else wrap(line) for line in paragraph.splitlines())


def rewritten(page: str, results: Results) -> str:
    """The page, with each marked part made afresh."""

    def part(match: re.Match[str]) -> str:
        paragraphs = list(filter(None, tables.PARTS[match[2]](results)))
        if match[2] == "large" and results.under("large/"):
            paragraphs.insert(0, f"![Test score against seconds of training]({CHART})")
        return "\n\n".join([match[1].rstrip(), *map(_wrapped, paragraphs), match[3]])

    return _PART.sub(part, page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, help="(%(default)s)")
    parser.add_argument("--page", type=Path, default=PAGE, help="(%(default)s)")
    args = parser.parse_args()
    for path in (args.results, args.page):
        if not path.is_file():
            parser.error(f"there is no {path}")
    results = Results(args.results)
    if sets := tables.large_runs(results):
        draw_chart(sets, args.page.with_name(CHART))
    args.page.write_text(rewritten(args.page.read_text("utf-8"), results), "utf-8")


if __name__ == "__main__":
    main()
