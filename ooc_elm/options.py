"""The training options, defined once for the library, the command line and the reference.

This module imports nothing heavy, since `--help` reads it.
"""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from functools import partial
from numbers import Integral, Real
from typing import Any

from ooc_elm.errors import OptionError

METHOD_NAMES = ["fsvd", "rkelm", "svd", "elm", "kelm", "network"]
PRECISIONS = ("float64", "float32", "int8")
ALIASES = {"fsvd-h-elm": "fsvd", "svd-h-elm": "svd", "os-elm": "elm", "os-rkelm": "rkelm"}
SCALINGS = ("none", "maxabs", "minmax", "standard", "unit", "tfidf")
LOSSES = ("squared", "hinge", "logistic")
LOSS_NAMES = ["squared", "absolute", "poisson", "gamma", "tweedie", "quantile"]
CELL_KERNELS = ("laplace", "rbf")
CELL_OPTIONS = ("cell_nodes", "cell_kernel", "cell_width", "cell_c")
# The first metric of each task is its default.
METRICS = {
    "classification": (
        "accuracy",
        "balanced_accuracy",
        "f1",
        "macro_f1",
        "auc",
        "average_precision",
        "log_loss",
    ),
    "regression": ("rmse", "mae", "r2", "deviance", "pinball"),
    "multilabel": (
        "micro_f1",
        "macro_f1",
        "precision_at_1",
        "precision_at_3",
        "precision_at_5",
        "average_precision",
    ),
}
_ALL_METRICS = tuple(dict.fromkeys(name for names in METRICS.values() for name in names))
_MAX_HIDDEN = 1_000_000


def _option(
    help: str,
    kind: Any,
    default: Any = None,
    low: float = 0,
    high: float = math.inf,
    group: str | None = None,
) -> Any:
    """`kind` is a type or the choices. Numbers lie in (low, high]. None stands for auto.

    `group` is the member that the option belongs to.
    """
    metadata = {"help": help, "kind": kind, "range": (low, high), "group": group}
    return field(default=default, metadata=metadata)


_of_nodes, _of_linear, _of_cells, _of_network = (
    partial(_option, group=group) for group in ("nodes", "linear", "cells", "network")
)


@dataclass(frozen=True)
class Request:
    """What the user asked for. Tuning fills in each None, and never overrides a given value."""

    method: str | None = _option(
        "One method alone, in place of the blend that auto makes.", METHOD_NAMES
    )
    task: str | None = _option("What the labels mean; auto infers it from them.", tuple(METRICS))
    loss: str | None = _option(
        "What a regression minimises; auto is squared, or poisson with --exposure.", LOSS_NAMES
    )
    tweedie_power: float | None = _option(
        "From 1 (poisson) to 2 (gamma); it implies --loss tweedie, whose default is 1.5.",
        float,
        low=math.nextafter(1, 0),
        high=2,
    )
    quantile: tuple[float, ...] = _option(
        "A quantile to predict, between 0 and 1; repeatable. It implies --loss quantile.",
        float,
        (),
        high=math.nextafter(1, 0),
    )
    network: bool | None = _of_network(
        "Blend in a hidden layer that is learned from the target; auto tries it on all but text "
        "and small data.",
        bool,
    )
    width: int | None = _of_network("Its width, rounded up to a multiple of 32.", int, high=1024)
    depth: int | None = _of_network("Its blocks of two layers.", int, low=-1, high=16)
    passes: float | None = _of_network(
        "The most passes; it stops sooner if held-out rows gain no more.", float, high=100_000
    )
    nodes: bool | None = _of_nodes(
        "Blend in hidden nodes drawn from the rows; auto keeps them if they earn a share.", bool
    )
    hidden: int | None = _of_nodes("Hidden nodes.", int, high=_MAX_HIDDEN)
    max_hidden: int = _of_nodes(
        "The most nodes that --hidden auto tries.", int, 4000, high=_MAX_HIDDEN
    )
    C: float | None = _of_nodes("The inverse of the ridge penalty.", float)
    scale: str | None = _of_nodes("Input scaling; none with --plain.", SCALINGS)
    activation: str | None = _of_nodes(
        "sigmoid, tanh, relu, sin, hardlimit, gaussian, or a formula of x; "
        "sigmoid unless --method auto finds better.",
        str,
    )
    gain: float | None = _of_nodes("The deviation of each calibrated node's input.", float)
    offset: float | None = _of_nodes(
        "The deviation of the nodes' random offsets, in gains; or a kernel's constant term.",
        float,
        low=-math.inf,
    )
    kernel: str | None = _of_nodes(
        "rbf (what auto gives), laplace, linear, polynomial, sigmoid, cosine, or a formula of d, "
        "d2, dot and gamma.",
        str,
    )
    gamma: float | None = _of_nodes(
        "The kernel's or the gaussian activation's width factor.", float
    )
    degree: int | None = _of_nodes("The polynomial kernel's degree.", int, high=32)
    subset_rows: int = _of_nodes("Rows in each of fsvd's subsets.", int, 200, high=10_000)
    subset_ratio: float = _of_nodes("Nodes taken for each row of a subset.", float, 0.5, high=1)
    plain: bool = _of_nodes(
        "The published formula: no scaling, calibration or intercept.", bool, False
    )
    precision: str | None = _of_nodes("The Gram pass's arithmetic.", PRECISIONS)
    metric: str | None = _option(
        "What the search optimises; auto is accuracy, micro_f1 or the loss's own.", _ALL_METRICS
    )
    holdout: str | None = _option(
        "Which rows judge the choices: random ones, whole groups (qid), or the last fifth; auto is "
        "groups where rows have them, and last for a table in date order.",
        ("random", "groups", "last"),
    )
    class_weight: str | Mapping[Any, float] = _option(
        "balanced gives every class the same total weight.", ("none", "balanced"), "none"
    )
    detect_rare: bool | None = _option(
        "Give each rare class that the blend misses a small detector; auto does unless --method "
        "names a kind of nodes.",
        bool,
    )
    direct: bool | None = _of_linear(
        "Blend in a linear model of the raw features; auto tries that with --method auto.", bool
    )
    direct_scale: str | None = _of_linear("The linear model's input scaling.", SCALINGS)
    direct_loss: str | None = _of_linear(
        "The linear model's loss; squared for regression, and with --direct-c alone.", LOSSES
    )
    direct_c: float | None = _of_linear("The linear model's C.", float)
    direct_passes: int = _of_linear(
        "The most passes for the linear model; on small data, for each fold.", int, 30, 2
    )
    cells: int | None = _of_cells(
        "Cells, each a small rkelm for one region of the rows; 0 for none. auto tries them on "
        "large tables with --method auto.",
        int,
        low=-1,
        high=1_000_000,
    )
    cell_nodes: int | None = _of_cells("Nodes in each cell.", int, high=10_000)
    cell_kernel: str | None = _of_cells("The cells' kernel.", CELL_KERNELS)
    cell_width: float | None = _of_cells(
        "That kernel's width, in mean distances between two rows of a cell.", float
    )
    cell_c: float | None = _of_cells("The cells' C.", float)
    map: str | None = _of_cells(
        "The map that is learned for the cells, or without cells for rkelm: one scale a column, "
        "or a full one that also mixes and bends them.",
        ("none", "scale", "full"),
    )
    map_steps: int | None = _of_cells("Gradient steps that learn the map.", int, high=1_000_000)
    updatable: bool = _option(
        "Use only members that update, forget and merge exactly without the old rows.", bool, False
    )
    seed: int = _option("Seeds every draw.", int, 0, low=-1, high=2**63 - 1)

    @classmethod
    def take_from(cls, keywords: Mapping[str, Any]) -> Request:
        """The training options among `keywords`, checked."""
        given = {f.name: _checked(f, keywords[f.name]) for f in fields(cls) if f.name in keywords}
        request = cls(**given)
        for name, loss in (("quantile", "quantile"), ("tweedie_power", "tweedie")):
            if getattr(request, name) and request.loss not in (None, loss):
                raise OptionError(f"{flag_of(name)} is for --loss {loss}, not {request.loss}.")
            request = request.filled(loss=loss) if getattr(request, name) else request
        return request

    @classmethod
    def others(cls, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords that are no training options."""
        own = {option.name for option in fields(cls)}
        return {name: value for name, value in keywords.items() if name not in own}

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        values = {f.name: (getattr(self, f.name), f.default) for f in fields(self)}
        return {name: value for name, (value, default) in values.items() if value != default}

    def given_for(self, member: str) -> list[str]:
        """The names of a member's options that differ from their defaults."""
        given = self.given()
        return [f.name for f in fields(self) if f.metadata["group"] == member and f.name in given]

    @property
    def is_settled(self) -> bool:
        """With method, nodes and C given there is no search, and rules of thumb decide the rest."""
        return bool(self.method and self.hidden and self.C)

    @property
    def demands_cells(self) -> bool:
        if self.cells is not None:
            return self.cells > 0
        has_map = self.map not in (None, "none") and not self.method
        return has_map or any(getattr(self, name) for name in CELL_OPTIONS)

    @property
    def maps_nodes(self) -> bool:
        """Whether a map is asked for, and has no cells to serve."""
        return self.map not in (None, "none") and not self.demands_cells

    def filled(self, **values: Any) -> Request:
        """With `values` for those options that are still auto."""
        return replace(self, **{k: v for k, v in values.items() if getattr(self, k) is None})

    def as_json(self) -> dict[str, Any]:
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        values["quantile"] = list(self.quantile)
        if isinstance(self.class_weight, Mapping):
            # True is the label 1, and "True" would be another.
            spelled = {k: str(int(k) if k in (0, 1) else k) for k in self.class_weight}
            values["class_weight"] = {spelled[k]: float(w) for k, w in self.class_weight.items()}
        return values

    def flags(self) -> str:
        """The command-line flags for these options."""
        words = []
        for name, value in self.given().items():
            if isinstance(value, bool):
                words.append(flag_of(name if value else f"no_{name}"))
            elif isinstance(value, float):
                words += [
                    flag_of(name),
                    f"{value:g}" if float(f"{value:g}") == value else repr(value),
                ]
            elif isinstance(value, tuple):
                words += [word for one in value for word in (flag_of(name), repr(one))]
            elif not isinstance(value, Mapping):
                words += [flag_of(name), str(value)]
        return shlex.join(words)


def flag_of(name: str) -> str:
    return "-C" if name == "C" else "--" + name.replace("_", "-")


def _checked(option: Field[Any], value: Any) -> Any:
    if option.default != () or value is None:
        return _checked_one(option, value)
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(sorted({_checked_one(option, one) for one in values}))


def _checked_one(option: Field[Any], value: Any) -> Any:
    kind, (low, high) = option.metadata["kind"], option.metadata["range"]
    if value is None or (isinstance(value, str) and value == "auto" and option.default is None):
        return option.default
    if isinstance(kind, tuple | list):
        if option.name == "class_weight" and isinstance(value, Mapping):
            return dict(value)
        spelled = str(value).lower().replace("-", "").replace("_", "")
        choices = {name: name for name in kind} | (ALIASES if option.name == "method" else {})
        for name, choice in choices.items():
            if name.replace("-", "").replace("_", "") == spelled:
                return choice
        wanted = "one of " + ", ".join(["auto"] * (option.default is None) + list(kind))
    elif kind in (bool, str):
        if isinstance(value, str) == (kind is str) and (kind is str or value in (True, False)):
            return kind(value)
        wanted = "True or False" if kind is bool else "a name or a formula"
    else:
        number = _number(value, kind)
        if number is not None and low < number <= high and math.isfinite(number):
            return number
        wanted = "a whole number" if kind is int else "a number"
        wanted += f" above {low:g}" * (low > -math.inf) + f", up to {high:,}" * (high < math.inf)
        wanted = f"a number between {low:g} and {high:g}" if low % 1 > 0 or high % 1 > 0 else wanted
    raise OptionError(f"{flag_of(option.name)} is {value!r}. Give {wanted}.")


def _number(value: Any, kind: type) -> Any:
    if isinstance(value, bool) or not isinstance(value, str | (Integral if kind is int else Real)):
        return None
    try:
        return kind(value)
    except ValueError:
        return None
