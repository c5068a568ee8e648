"""The report's figures. They are drawn without pyplot, so no global state changes."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import colormaps, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from ooc_elm.report.effects import Curve

MAX_CLASSES_SHOWN = 26
_RARE_SHARE = 0.05
_BLUE, _ORANGE, _GREY = "#2563a8", "#d9730d", "#8a94a0"
_STYLE = {
    # Labels are the user's: a dollar sign is not mathematics, and the browser has more fonts.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ooc-elm",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw and render inside this."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        yield


def as_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def score_against_penalty(curve: list[dict[str, Any]], metric: str, C: float) -> Figure:
    figure, axes = _figure("C", metric)
    sizes = sorted({point["n_hidden"] for point in curve})
    shades = colormaps["viridis"](np.linspace(0.25, 0.9, len(sizes)))
    for size, shade in zip(reversed(sizes), shades, strict=True):
        points = sorted((p["C"], p["score"]) for p in curve if p["n_hidden"] == size)
        axes.plot(*zip(*points, strict=True), "o-", color=shade, markersize=3, label=f"{size:,}")
    _mark_log_axis(axes, C)
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:.3g}".replace("e+0", "e").replace("e+", "e"))
    figure.legend(title="nodes", loc="outside right upper")
    return figure


def score_against_nodes(curve: list[dict[str, Any]], metric: str, C: float, chosen: int) -> Figure:
    """At the C that was tried and is nearest to the model's."""
    nearest = min({point["C"] for point in curve}, key=lambda tried: abs(np.log(tried / C)))
    points = sorted((p["n_hidden"], p["score"]) for p in curve if p["C"] == nearest)
    sizes, scores = zip(*points, strict=True)
    figure, axes = _figure(f"hidden nodes, at C = {nearest:g}", metric)
    axes.plot(sizes, scores, "o-", color=_BLUE, markersize=4)
    _mark_log_axis(axes, chosen)
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    return figure


def confusion(matrix: list[list[int]], classes: Sequence[str]) -> Figure:
    """Shaded by each class's share. Of many classes, those in the most errors are shown."""
    counts = np.array(matrix)
    errors = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:MAX_CLASSES_SHOWN])
    shares = (counts / np.maximum(1, counts.sum(axis=1, keepdims=True)))[np.ix_(shown, shown)]
    counts, names = counts[np.ix_(shown, shown)], [_label(classes[i]) for i in shown]
    figure, axes = _figure("predicted", "actual", height=4.6)
    axes.pcolormesh(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)
    axes.invert_yaxis()
    axes.grid(False)
    ticks, size = np.arange(len(shown)) + 0.5, min(9, 200 / len(shown))
    axes.set_xticks(ticks, names, size=size, rotation=90 * (max(map(len, names)) > 2))
    axes.set_yticks(ticks, names, size=size)
    size = min(9, 400 / len(shown) / len(str(counts.max())))
    for row, column in np.argwhere(counts):
        ink = "white" if shares[row, column] > 0.4 else "black"
        place, text = (ticks[column], ticks[row]), str(counts[row, column])
        axes.text(*place, text, ha="center", va="center", size=size, color=ink, in_layout=False)
    return figure


def calibration(bins: list[dict[str, float]]) -> Figure:
    figure, axes = _figure("predicted probability", "share that was right", height=4.6)
    rows, sure, right = (np.array([b[k] for b in bins]) for k in ("rows", "confidence", "accuracy"))
    axes.plot([0, 1], [0, 1], "--", color=_GREY, linewidth=1)
    axes.plot(sure, right, color=_BLUE, linewidth=1)
    axes.scatter(sure, right, 8 + 160 * np.sqrt(rows / rows.max()), color=_BLUE)
    return figure


def roc(curves: dict[str, Any]) -> Figure:
    figure, axes = _figure("share of the other rows flagged", "recall")
    false, found = np.r_[0, curves["false_positive_rate"]], np.r_[0, curves["recall"]]
    # A rare class is of use only where few of the other rows are flagged.
    if curves["share"] < _RARE_SHARE:
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(curves["share"] / 10)))
        axes.xaxis.set_major_formatter(_percent)
        axes.xaxis.set_minor_locator(NullLocator())
    chance = np.r_[0, np.geomspace(1e-6, 1)]
    axes.plot(chance, chance, "--", color=_GREY, linewidth=1)
    axes.plot(false, found, color=_BLUE)
    return figure


def precision_against_recall(curves: dict[str, Any]) -> Figure:
    figure, axes = _figure("recall", "precision")
    axes.axhline(curves["share"], linestyle="--", color=_GREY, linewidth=1)
    recall, precision = [0, *curves["recall"]], [curves["precision"][0], *curves["precision"]]
    axes.plot(recall, precision, color=_BLUE, drawstyle="steps-pre")
    axes.set_ylim(-0.03, 1.03)
    return figure


def class_calibration(bins: list[dict[str, float]]) -> Figure:
    """On logarithmic axes, since most of a rare class's probabilities are tiny."""
    figure, axes = _figure("predicted probability", "share that had the class")
    sure, present = (np.array([b[key] for b in bins]) for key in ("confidence", "accuracy"))
    least = 10 ** np.floor(np.log10(sure.min().clip(1e-6)))
    axes.set_xscale("symlog", linthresh=least, linscale=0.7)
    axes.set_yscale("symlog", linthresh=least, linscale=0.7)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_percent)
        axis.set_minor_locator(NullLocator())
    axes.plot([0, 1], [0, 1], "--", color=_GREY, linewidth=1)
    axes.plot(sure, present, "o-", color=_BLUE, markersize=4)
    return figure


def importance(columns: list[dict[str, Any]], metric: str) -> Figure:
    figure, axes = _figure(f"{metric} worsens by", "", height=1 + 0.2 * len(columns))
    amounts, spreads = ([column[key] for column in columns] for key in ("importance", "spread"))
    axes.barh(range(len(columns)), amounts, xerr=spreads, color=_BLUE, ecolor=_ORANGE, height=0.65)
    axes.set_yticks(range(len(columns)), [_label(column["name"], 30) for column in columns])
    axes.set_ylim(len(columns) - 0.4, -0.6)
    axes.grid(False, axis="y")
    return figure


def residuals(actual: np.ndarray, predicted: np.ndarray) -> Figure:
    figure, axes = _figure("predicted", "actual - predicted")
    axes.scatter(predicted, actual - predicted, 7, color=_BLUE, alpha=0.4, linewidths=0)
    axes.axhline(0, color=_ORANGE, linestyle="--", linewidth=1)
    return figure


def lift(curve: Curve, quantity: str) -> Figure:
    figure, axes = _figure("tenth of the rows, from the lowest predictions up", quantity)
    places = np.arange(len(curve.labels))
    axes.bar(places - 0.2, curve.predicted, 0.4, color=_BLUE, label="predicted")
    axes.bar(places + 0.2, curve.actual, 0.4, color=_ORANGE, label="actual")
    axes.set_xticks(places, curve.labels)
    axes.grid(False, axis="x")
    axes.legend()
    return figure


def effect(curve: Curve, quantity: str) -> Figure:
    figure, axes = _figure(_label(curve.name, 50), _label(quantity, 40), height=4)
    places, n_ordered = np.arange(len(curve.labels)), curve.n_ordered
    heights = curve.shares / curve.shares.max() / 5
    axes.bar(places, heights, color="#dfe4ea", transform=axes.get_xaxis_transform(), zorder=1)
    series: list[tuple[str, Any, dict[str, Any]]] = [
        ("actual", curve.actual, {"color": _ORANGE, "marker": "o", "linewidth": 1}),
        ("predicted", curve.predicted, {"color": _GREY, "marker": "x", "linewidth": 1}),
        ("effect", curve.effects, {"color": _BLUE, "marker": "s", "linewidth": 2}),
    ]
    for label, values, look in series:
        axes.plot(places[:n_ordered], values[:n_ordered], label=label, markersize=4, **look)
        axes.plot(places[n_ordered:], values[n_ordered:], linestyle="", markersize=5, **look)
    labels = [_label(label, 24) for label in curve.labels]
    axes.set_xticks(places, labels, rotation=40, ha="right", rotation_mode="anchor", size=8)
    axes.grid(False, axis="x")
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def bars(amounts: dict[str, float], unit: str, number_format: str) -> Figure:
    figure, axes = _figure(unit, "", height=0.8 + 0.28 * len(amounts))
    drawn = axes.barh(list(amounts), list(amounts.values()), color=_BLUE, height=0.65)
    axes.bar_label(drawn, fmt=number_format, padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.grid(False, axis="y")
    return figure


def _figure(x_label: str, y_label: str, height: float = 3.5) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.4, height))
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def _mark_log_axis(axes: Axes, chosen: float) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.axvline(chosen, color=_ORANGE, linestyle="--", linewidth=1)


def _percent(share: float, position: object) -> str:
    return f"{100 * share:g}%"


def _label(name: str, length: int = 18) -> str:
    """Short, and without the control characters that SVG cannot hold."""
    name = "".join(character if character.isprintable() else "?" for character in name)
    return name if len(name) <= length else name[: length - 1] + "…"
