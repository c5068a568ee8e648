"""Write docs/commands.md and docs/api.md from the code.

The pages are built from declarations and source text, never from click's or Python's own
formatting, which differs between versions.
"""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

import ooc_elm
from ooc_elm import sklearn
from ooc_elm.cli.main import cli
from ooc_elm.cli.training_flags import training_sections
from ooc_elm.data.reading import ReadingOptions
from ooc_elm.nightly import run_nightly
from ooc_elm.report.writing import write_report

DOCS = Path(__file__).parents[1] / "docs"
_NOTICE = "<!-- Written by tools/reference.py. Change the code, then run that. -->"
_HEADER, _READING = ("Option", "Default", "Meaning"), "Reading options"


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


def _options(parameters: Iterable[click.Parameter]) -> list[click.Option]:
    return [p for p in parameters if isinstance(p, click.Option) and not p.hidden]


def _shared_options() -> dict[str, list[tuple[str, str, str]]]:
    """The rows that several commands have, by the title of their table."""
    options = [option for command in cli.commands.values() for option in _options(command.params)]
    counts, reading = Counter(map(_option_row, options)), {f.name for f in fields(ReadingOptions)}
    shared = {_option_row(o): o.name in reading for o in options if counts[_option_row(o)] > 1}
    return {
        _READING: [row for row, reads in shared.items() if reads],
        "Other shared options": [row for row, reads in shared.items() if not reads],
    }


def _command(name: str, command: click.Command) -> Iterator[str]:
    arguments = [_argument(p) for p in command.params if isinstance(p, click.Argument)]
    yield f"## {name}"
    yield f"```text\nooc-elm {name} {' '.join(arguments)} [OPTIONS]\n```"
    yield inspect.cleandoc(command.help or "")
    shared, options = _shared_options(), _options(command.params)
    rows = {_option_row(option): f"`{option.opts[-1]}`" for option in options}
    flags = [flag for row, flag in rows.items() if any(row in own for own in shared.values())]
    if rows.keys() >= set(shared[_READING]):
        reading = {rows[row] for row in shared[_READING]}
        flags = ["the reading options", *(flag for flag in flags if flag not in reading)]
    yield f"It takes {', '.join(flags)}." * bool(flags)
    for title, own in (training_sections(options) if name == "train" else {"": options}).items():
        rest = map(_option_row, _options(own))
        if rest := [row for row in rest if not any(row in own for own in shared.values())]:
            yield from (f"### {title}" * bool(title), _table(_HEADER, rest))


def commands_page() -> Iterator[str]:
    yield from ("# Commands", _NOTICE, inspect.cleandoc(cli.help or ""))
    yield ", ".join(f"[{name}](#{name})" for name in cli.commands)
    for title, rows in _shared_options().items():
        yield from (f"## {title}", _table(_HEADER, rows))
    for name, command in cli.commands.items():
        yield from _command(name, command)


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
    # Users never construct a model, and an estimator's constructor is generated from the options.
    if item is not ooc_elm.Model and name not in sklearn.__all__:
        yield f"```text\n{_signature(name, item.__init__ if inspect.isclass(item) else item)}\n```"
    yield _docstring(item)
    if inspect.isclass(item):
        yield _table(("Member", "Meaning"), _members(item))


def api_page() -> Iterator[str]:
    public = {name: getattr(ooc_elm, name) for name in ooc_elm.__all__}
    errors = {k: v for k, v in public.items() if inspect.isclass(v) and issubclass(v, Exception)}
    yield from ("# Library", _NOTICE)
    yield (
        "Keywords that are not listed here are the [commands' flags](commands.md), with underscores"
        ' for dashes. A repeatable flag takes a list, and both `None` and `"auto"` stand for auto.'
    )
    yield "## ooc_elm"
    for name, item in public.items():
        if name not in errors:
            yield from _entry(name, item)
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
