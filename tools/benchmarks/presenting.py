"""Figures as table cells, Markdown tables, and the style of the charts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#777777")
# The metrics for which lower is better, with their titles.
ERRORS = {"rmse": "RMSE", "log_loss": "log loss", "deviance": "deviance"}


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A Markdown table; nothing if there are no rows."""
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""


def section(
    title: str, header: Sequence[str], rows: Iterable[Sequence[Any]], note: str = ""
) -> str:
    """A table under a heading; nothing if there are no rows."""
    body = table(header, rows)
    return body and "\n\n".join(filter(None, [f"## {title}", body, note]))


def mebibytes(n_bytes: float | None) -> str:
    return f"{n_bytes / 2**20:,.0f}" if n_bytes else ""


def megabytes(n_bytes: float | None) -> str:
    return f"{n_bytes / 1e6:,.{0 if n_bytes > 1e7 else 1}f}" if n_bytes else ""


def shown(score: float | None, metric: str = "accuracy") -> str:
    """A share in percent, or an error to about four digits."""
    if score is None:
        return ""
    if metric not in ERRORS:
        return f"{100 * score:.2f}"
    return f"{score:,.0f}" if score >= 1000 else f"{score:#.4g}"


def panels(count: int, height: float = 3.0, per_row: int = 3) -> tuple[Any, list[Any]]:
    """A figure with rows of axes, in the style of all our charts."""
    from matplotlib.figure import Figure

    n_rows, n_columns = -(-count // per_row), min(count, per_row)
    size = (max(7.4, 3.7 * n_columns), height * n_rows)
    figure = Figure(figsize=size, dpi=100, layout="constrained")
    axes = [figure.add_subplot(n_rows, n_columns, at + 1) for at in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=9)
    return figure, axes
