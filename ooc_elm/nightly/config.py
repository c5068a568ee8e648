"""The TOML file that says what a nightly run trains on, and what it tolerates."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from ooc_elm.errors import OptionError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

BUILT_IN_NAMES = ("digits", "diabetes", "friedman", "label_sets", "topics")


@dataclass(frozen=True)
class Tolerance:
    """How much worse than the baseline a run may be, as shares of the baseline's figures."""

    score: float = 0.01
    memory: float = 0.25
    time: float = 1.0
    # Added to the allowed time, since very short phases are mostly noise.
    seconds: float = 0.1


@dataclass(frozen=True)
class DataSetConfig:
    """One [[dataset]] table of the config. `flags` are those of `ooc-elm train`."""

    name: str
    rows: int
    test_rows: int
    path: str | None = None
    built_in: str | None = None
    labels: str | None = None
    target: str | None = None
    stratify: bool = False
    seed: int = 0
    seeds: int = 3
    methods: list[str] = field(default_factory=lambda: ["auto"])
    flags: list[str] = field(default_factory=list)
    timeout: float = 3600
    tolerance: Tolerance = Tolerance()


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and value >= 0


def _is_words(value: Any) -> bool:
    return type(value) is list and all(type(word) in (str, int, float) for word in value)


# For each type of field, a test and what to ask for.
_KINDS = {
    "str": (lambda value: type(value) is str, "text in quotes"),
    "int": (lambda value: type(value) is int and value >= 0, "a whole number, 0 or more"),
    "float": (_is_amount, "a number, 0 or more"),
    "bool": (lambda value: type(value) is bool, "true or false"),
    "list[str]": (_is_words, 'a list of words, such as ["a", "b"]'),
    "Tolerance": (lambda value: type(value) is dict, "a table, such as { score = 0.02 }"),
}


def read_config(path: Path) -> list[DataSetConfig]:
    """The config's data sets, with their files' paths resolved; or `OptionError`."""
    try:
        # Some editors on Windows start a file with a byte-order mark.
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if unknown := config.keys() - {"tolerance", "dataset"}:
            raise ValueError(f"unknown key {min(unknown)!r}. Use [tolerance] and [[dataset]]")
        shared = _checked(config.get("tolerance", {}), Tolerance, "[tolerance]")
        tables = config.get("dataset")
        if not tables or type(tables) is not list:
            raise ValueError("give at least one [[dataset]], with two pairs of brackets")
        datasets = [
            _dataset(table, f"[[dataset]] {number}", shared, path.parent)
            for number, table in enumerate(tables, 1)
        ]
        if len({dataset.name for dataset in datasets}) < len(datasets):
            raise ValueError("give each [[dataset]] a name of its own")
    except OSError as error:
        raise OptionError(f"{path}: {error.strerror}. Give a TOML config.") from error
    except ValueError as error:
        raise OptionError(f"{path}: {error}.") from error
    return datasets


def _checked(table: Any, kind: type, place: str) -> dict[str, Any]:
    if type(table) is not dict:
        raise ValueError(f"{place} is {table!r}. Give a table of keys")
    types = {key.name: str(key.type).removesuffix(" | None") for key in fields(kind)}
    for key, value in table.items():
        if key not in types:
            raise ValueError(f"{place} has the unknown key {key!r}. Use {', '.join(types)}")
        is_valid, wanted = _KINDS[types[key]]
        if not is_valid(value):
            raise ValueError(f"{key} of {place} is {value!r}. Give {wanted}")
    return table


def _dataset(
    table: Any, place: str, shared_tolerance: dict[str, Any], folder: Path
) -> DataSetConfig:
    table = _checked(table, DataSetConfig, place)
    given = {"seeds": 1, "methods": True, "timeout": 1} | table
    for key in ("name", "rows", "test_rows", "seeds", "methods", "timeout"):
        if not given.get(key):
            raise ValueError(f"{place} needs {key}, which cannot be 0 or empty")
    own_tolerance = _checked(table.get("tolerance", {}), Tolerance, f"the tolerance of {place}")
    dataset = DataSetConfig(**table | {"tolerance": Tolerance(**shared_tolerance | own_tolerance)})
    if (dataset.path is None) == (dataset.built_in is None):
        raise ValueError(f"{place} needs either path or built_in")
    if dataset.built_in not in (None, *BUILT_IN_NAMES):
        raise ValueError(f"built_in of {place} must be one of {', '.join(BUILT_IN_NAMES)}")
    labels = dataset.labels or dataset.target
    # A file of labels lies beside the config too; the name of a column stays as it is.
    if dataset.labels and (folder / dataset.labels.split(":")[0]).is_file():
        labels = str(folder / dataset.labels)
    return replace(
        dataset,
        path=dataset.path and str((folder / dataset.path).absolute()),
        labels=labels,
        methods=[str(method) for method in dataset.methods],
        flags=[str(word) for word in dataset.flags],
    )
