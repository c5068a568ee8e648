"""Which of a table's columns are features, and which have another part to play."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from ooc_elm.data.reading import ROLES, ReadingOptions
from ooc_elm.data.schema import Schema
from ooc_elm.data.tables.names import Header, loose
from ooc_elm.data.tables.options import TableRequest
from ooc_elm.errors import DataError, OptionError
from ooc_elm.runtime.wording import listing

logger = logging.getLogger("ooc_elm")

# What pandas, R or a separator at the end of each line leave behind.
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


@dataclass
class Roles:
    """The names of the columns to read, which the tables or a schema decide.

    `kinds` has the feature columns; a kind is None unless an option, a type or a schema tells it.
    """

    kinds: dict[str, str | None]
    special: dict[str, str]
    target_kind: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)

    @classmethod
    def chosen(
        cls, header: Header, request: TableRequest, has_labels: bool, several: bool
    ) -> Roles:
        """Every column is a feature unless the options say otherwise.

        If this is one of `several` tables, the options may name columns that only others have.
        """
        options, names = request.options, header.names
        special = _special_columns(header, options)
        if request.labelled and not has_labels and not options.target:
            raise OptionError(
                f"Name the column of {header.table} to predict with --target. It has "
                f"{listing(names)}."
            )
        if not several:
            _require_named(header, options)
        forced = _named(header, options.categorical)
        roles = cls({}, special, "verbatim" if special.get("target") in forced else None)
        if classes := forced.intersection(roles.targets):
            raise OptionError(
                f"Several targets must all be numbers, but --categorical names {classes.pop()!r}. "
                "Train a model of its own for that column."
            )
        roles.add_features(header, options)
        return roles

    @classmethod
    def following(cls, schema: Schema, header: Header, request: TableRequest) -> Roles:
        kinds: dict[str, str | None] = {column.name: column.kind for column in schema.columns}
        features = Header("The training table", list(kinds))
        for flag in ("drop", "categorical"):
            for name in getattr(request.options, flag):
                at = features.find(name)
                if at is not None and (flag == "drop" or schema.columns[at].kind != "category"):
                    raise OptionError(
                        f"--{flag} {name} contradicts the training table, where it is a "
                        f"{schema.columns[at].kind} column. Leave the option out, or train again."
                    )
        # Test rows need not have the weights and groups of training, though the flags reach them.
        options = request.options
        same: dict[str, Any] = {
            role: None
            for role in ROLES
            if loose(getattr(options, role) or "") == loose(getattr(schema, role) or "")
        }
        options = replace(options, **same)
        if not request.labelled:
            options = replace(options, target=(), weight=None, group=None)
        elif not options.target:
            learned = schema.target_columns
            is_there = any(header.find(name) is not None for name in learned)
            options = replace(options, target=learned if is_there else ())
        special = _special_columns(header, options)
        for role in ROLES if request.labelled else ("exposure",):
            name = getattr(schema, role)
            if role in special or name is None or name in options.drop:
                continue
            if header.find(name) is not None:
                special[role] = name
            elif role == "exposure":
                raise DataError(
                    f"{header.table} has no column {name!r}, the exposure by which the model "
                    "multiplies its predictions. Add it; an exposure of 1 gives the rate."
                )
            elif role == "weight" and options.target:
                logger.warning("%s has no column %r, so each row weighs 1.", header.table, name)
        is_same = loose(special.get("target", "")) == loose(schema.target or "")
        return cls(kinds, special, schema.target_kind if is_same else None)

    def add_features(self, header: Header, options: ReadingOptions) -> list[str]:
        """Give a part to each column that no earlier table had, and return the new features."""
        known = _named(header, [*self.kinds, *self.special.values(), *self.left_out])
        dropped, forced = _named(header, options.drop), _named(header, options.categorical)
        new = [name for name in header.names if name not in known]
        for name in new:
            if name in dropped:
                self.left_out[name] = "dropped"
            elif name in forced or not _UNNAMED.fullmatch(name):
                self.kinds[name] = "category" if name in forced else None
            elif name:
                self.left_out[name] = "a row index"
        return [name for name in new if name in self.kinds]

    def require_named(self, options: ReadingOptions) -> None:
        """Refuse an option that names a column of none of the tables."""
        names = [*self.kinds, *self.special.values(), *self.left_out]
        _require_named(Header("The table", names), options)

    @property
    def targets(self) -> tuple[str, ...]:
        """The columns of several targets, whose roles are "target 0", "target 1" and so on."""
        return tuple(name for role, name in self.special.items() if role.startswith("target "))

    def forget_targets(self) -> None:
        self.special = {role: name for role, name in self.special.items() if role in ROLES}

    def leave_out(self, name: str, reason: str) -> None:
        del self.kinds[name]
        self.left_out[name] = reason


def _require_named(header: Header, options: ReadingOptions) -> None:
    for flag in ("drop", "categorical"):
        for name in options.columns(flag):
            if name and not header.positions(name):
                header.require(name, f"--{flag}")


def _named(header: Header, names: Iterable[str]) -> set[str]:
    """Those of these columns that the header has, as it spells them."""
    return {header.names[at] for name in names for at in header.positions(name)}


def _special_columns(header: Header, options: ReadingOptions) -> dict[str, str]:
    named = {f"target {number}": name for number, name in enumerate(options.target)}
    named = {"target": options.target[0]} if len(named) == 1 else named
    named |= {role: name for role in ROLES for name in options.columns(role)}
    special = {
        role: header.names[header.require(name, f"--{role.split()[0]}")]
        for role, name in named.items()
    }
    if len(set(special.values())) < len(special):
        raise DataError(
            f"{header.table}: --target, --exposure, --weight and --group need different columns."
        )
    return special
