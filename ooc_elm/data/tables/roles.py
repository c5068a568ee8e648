"""Which of a table's columns are features, and which have another part to play."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field, replace
from typing import Any

from ooc_elm.data.reading import ROLES, ReadingOptions
from ooc_elm.data.schema import Schema
from ooc_elm.data.tables.kinds import is_unnamed
from ooc_elm.data.tables.names import Header, listing, loose
from ooc_elm.data.tables.options import TableRequest
from ooc_elm.errors import DataError, OptionError

logger = logging.getLogger("ooc_elm")


@dataclass
class Roles:
    """The names of the columns to read, which the first table or a schema decides.

    `kinds` has the feature columns; a kind is None until the column has shown a value.
    """

    kinds: dict[str, str | None]
    special: dict[str, str]
    target_kind: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)

    @classmethod
    def chosen(cls, header: Header, request: TableRequest, has_labels: bool) -> Roles:
        """Every column is a feature unless the options say otherwise."""
        options, names = request.options, header.names
        special = _special_columns(header, options)
        if request.labelled and not has_labels and not options.target:
            raise OptionError(
                f"Name the column of {header.table} to predict with --target. It has "
                f"{listing(names)}."
            )
        dropped = {names[at] for name in options.drop for at in header.find_all(name)}
        forced = {names[header.require(name, "--categorical")] for name in options.categorical}
        roles = cls({}, special, "verbatim" if special.get("target") in forced else None)
        if classes := forced.intersection(roles.targets):
            raise OptionError(
                f"Several targets must all be numbers, but --categorical names {classes.pop()!r}. "
                "Train a model of its own for that column."
            )
        for name in names:
            if name in special.values():
                continue
            if name in dropped:
                roles.left_out[name] = "dropped"
            elif name in forced or not is_unnamed(name):
                roles.kinds[name] = "category" if name in forced else None
            elif name:
                roles.left_out[name] = "a row index"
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

    @property
    def targets(self) -> tuple[str, ...]:
        """The columns of several targets, whose roles are "target 0", "target 1" and so on."""
        return tuple(name for role, name in self.special.items() if role.startswith("target "))

    def forget_targets(self) -> None:
        self.special = {role: name for role, name in self.special.items() if role in ROLES}

    def leave_out(self, name: str, reason: str) -> None:
        del self.kinds[name]
        self.left_out[name] = reason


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
