"""The inner modules and classes that release 1.0.0's pickles name, and where they are today."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "ooc_elm.model.decision": "ooc_elm.objective.decision",
    "ooc_elm.passes.targets": "ooc_elm.objective.targets",
    "ooc_elm.training.options": "ooc_elm.old_pickles",
    "ooc_elm.ridge": "ooc_elm.head",
    "ooc_elm.ridge.sums": "ooc_elm.head.sums",
}
# Classes that have left a module which still exists. It has `__getattr__ = former_names(__name__)`.
RENAMED = {
    "ooc_elm.hidden.layer._Encoder": "ooc_elm.hidden.layer._NodeEncoder",
    "ooc_elm.model.state.Frozen": "ooc_elm.model.format1.Frozen",
    "ooc_elm.model.state.Linear": "ooc_elm.model.format1.Linear",
}


def former_names(module: str) -> Callable[[str], Any]:
    def look_up(name: str) -> Any:
        if f"{module}.{name}" not in RENAMED:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home, _, today = RENAMED[f"{module}.{name}"].rpartition(".")
        return getattr(import_module(home), today)

    return look_up


class Options:
    """Pickles of an `OnlineELM` hold one of these, whose content is no longer read."""


class _Finder:
    """Imports an old path as a module that looks its names up in the new one."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = import_module(MOVED[module.__name__])
        vars(module)["__getattr__"] = lambda name: getattr(home, name)


def install() -> None:
    sys.meta_path.append(_Finder())
