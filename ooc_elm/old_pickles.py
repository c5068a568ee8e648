"""The inner modules that release 1.0.0's pickles name, and where their classes are today."""

from __future__ import annotations

import sys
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
