"""Train nonlinear models on data larger than RAM, inside a memory budget."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ooc_elm import old_pickles
from ooc_elm.errors import (
    BudgetError,
    DataError,
    ModelError,
    OocElmError,
    OocElmWarning,
    OptionError,
    OutputError,
    WorkerError,
)

if TYPE_CHECKING:
    from ooc_elm.data.convert import convert, write_dataset
    from ooc_elm.data.export import export
    from ooc_elm.data.opening import open_dataset
    from ooc_elm.data.sampling import sample
    from ooc_elm.model.changes.merging import merge
    from ooc_elm.model.model import Model, load_model
    from ooc_elm.training.growing import grow
    from ooc_elm.training.online import OnlineELM
    from ooc_elm.training.train import train

__version__ = "2.0.0"
__all__ = [
    "BudgetError",
    "DataError",
    "Model",
    "ModelError",
    "OnlineELM",
    "OocElmError",
    "OocElmWarning",
    "OptionError",
    "OutputError",
    "WorkerError",
    "convert",
    "export",
    "grow",
    "load_model",
    "merge",
    "open_dataset",
    "sample",
    "train",
    "write_dataset",
]

old_pickles.install()

# Imported on first use, so that `--help` and worker processes load only what they need.
_HOMES = {
    "Model": "model.model",
    "OnlineELM": "training.online",
    "convert": "data.convert",
    "export": "data.export",
    "grow": "training.growing",
    "load_model": "model.model",
    "merge": "model.changes.merging",
    "open_dataset": "data.opening",
    "sample": "data.sampling",
    "train": "training.train",
    "write_dataset": "data.convert",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ooc_elm' has no attribute {name!r}")
    return getattr(import_module(f"ooc_elm.{_HOMES[name]}"), name)


def _restore(name: str, *content: Any) -> Any:
    """What pickles call, under this name for good, so that every other module is free to move."""
    return __getattr__(name)._restored(*content)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
