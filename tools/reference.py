"""Write docs/commands.md and docs/api.md from the code.

The pages are built from declarations and source text, never from click's or Python's own
formatting, which differs between versions.
"""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

import ooc_elm
from ooc_elm import sklearn
from ooc_elm.cli.main import cli
from ooc_elm.nightly import run_nightly
from ooc_elm.options import Request
from ooc_elm.report.writing import write_report

DOCS = Path(__file__).parents[1] / "docs"
_NOTICE = "<!-- Written by tools/reference.py. Change the code, then run that. -->"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', '&#124;') for c in line)} |" for line in lines)


def _metavar(option: click.Option) -> str:
    if option.is_flag:
        return ""
    if isinstance(option.type, click.Choice):
        return "{" + ",".join(option.type.choices) + "}"
    return option.metavar or ("PATH" if isinstance(option.type, click.Path) else "VALUE")


def _option_row(option: click.Option) -> tuple[str, str, str]:
    text, _, default = (option.help or "").partition("[default: ")
    spelling = f"{', '.join([*option.opts, *option.secondary_opts])} {_metavar(option)}".strip()
    if not default:
        default = "required" if option.required else str(option.default)
    return f"`{spelling.replace('|', ' or ')}`", default.removesuffix("]"), text.strip()


def _argument(argument: click.Argument) -> str:
    name = argument.metavar or str(argument.name).upper() + "..." * (argument.nargs == -1)
    return name if argument.required else f"[{name}]"


def commands_page() -> Iterator[str]:
    yield from ("# Commands", _NOTICE, inspect.cleandoc(cli.help or ""))
    yield " · ".join(f"[{name}](#{name})" for name in cli.commands)
    for name, command in cli.commands.items():
        arguments = [_argument(p) for p in command.params if isinstance(p, click.Argument)]
        options = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
        yield f"## {name}"
        yield f"```text\nooc-elm {name} {' '.join(arguments)} [OPTIONS]\n```"
        yield inspect.cleandoc(command.help or "")
        yield _table(("Option", "Default", "Meaning"), map(_option_row, options))


def _signature(name: str, function: Any) -> str:
    """Without annotations, and with defaults as the source spells them."""
    node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(node, ast.FunctionDef)
    for part in ast.walk(node.args):
        if isinstance(part, ast.arg):
            part.annotation = None
    node.args.args = [argument for argument in node.args.args if argument.arg != "self"]
    line = f"{name}({ast.unparse(node.args)})"
    return "\n".join(textwrap.wrap(line, 96, subsequent_indent="    "))


def _docstring(item: Any) -> str:
    """The prose as Markdown, and the numpydoc sections after it as they are laid out."""
    prose: list[str] = []
    sections: list[str] = []
    for paragraph in inspect.cleandoc(item.__doc__ or "").split("\n\n"):
        laid_out = sections or "\n---" in paragraph or paragraph.startswith(">>>")
        (sections if laid_out else prose).append(paragraph)
    return "\n\n".join(prose + ["```text\n" + "\n\n".join(sections) + "\n```"] * bool(sections))


def _is_ours(item: Any) -> bool:
    return item.__module__.startswith("ooc_elm")


def _members(cls: type) -> Iterator[tuple[str, str]]:
    ours = [base for base in reversed(cls.__mro__) if _is_ours(base)]
    for name, member in {k: v for base in ours for k, v in vars(base).items()}.items():
        function = member.fget if isinstance(member, property) else member
        if not name.startswith("_") and inspect.isfunction(function):
            function = inspect.unwrap(function)
            if _is_ours(function):
                call = name if isinstance(member, property) else _signature(name, function)
                yield f"`{' '.join(call.split())}`", " ".join((function.__doc__ or "").split())


def _entry(name: str, item: Any) -> Iterator[str]:
    yield f"### {name}"
    if item is not ooc_elm.Model:  # users never construct one
        yield f"```text\n{_signature(name, item.__init__ if inspect.isclass(item) else item)}\n```"
    yield _docstring(item)
    if inspect.isclass(item):
        yield _table(("Member", "Meaning"), _members(item))


def _keyword_rows() -> Iterator[tuple[str, str, str, str]]:
    for option in fields(Request):
        kind = option.metadata["kind"]
        values = ", ".join(kind) if isinstance(kind, tuple | list) else kind.__name__
        default = "auto" if option.default is None else str(option.default)
        yield f"`{option.name}`", values, default, option.metadata["help"]


def api_page() -> Iterator[str]:
    public = {name: getattr(ooc_elm, name) for name in ooc_elm.__all__}
    errors = {k: v for k, v in public.items() if inspect.isclass(v) and issubclass(v, Exception)}
    yield from ("# Library", _NOTICE, "## ooc_elm")
    for name, item in public.items():
        if name not in errors:
            yield from _entry(name, item)
    yield "## Training keywords"
    yield 'For `train` and `OnlineELM`. Both `None` and `"auto"` stand for auto.'
    yield _table(("Keyword", "Values", "Default", "Meaning"), _keyword_rows())
    yield "## Errors and warnings"
    rows = [
        (f"`{name}`", ", ".join(base.__name__ for base in error.__bases__), _docstring(error))
        for name, error in errors.items()
    ]
    yield _table(("Class", "Bases", "Meaning"), rows)
    yield from ("## ooc_elm.sklearn", "See also [the guide](scikit-learn.md).")
    for name in sklearn.__all__:
        yield from _entry(name, getattr(sklearn, name))
    yield "## ooc_elm.report.writing"
    yield from _entry("write_report", write_report)
    yield from ("## ooc_elm.nightly", "See also [the guide](nightly.md).")
    yield from _entry("run_nightly", run_nightly)


def pages() -> dict[Path, str]:
    parts = {"commands.md": commands_page(), "api.md": api_page()}
    return {DOCS / name: "\n\n".join(filter(None, page)) + "\n" for name, page in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
