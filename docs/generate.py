"""Write the reference tables from the code, between the marks in each page. A test fails when they are stale."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date, timedelta
from enum import EnumType
from pathlib import Path
from typing import Any, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from thinkmeter.policies.policy_file import PolicyFile
from thinkmeter_gateway.command import gateway_parser
from thinkmeter_schema.query.dimensions import DIMENSIONS
from thinkmeter_schema.query.metrics import METRICS
from thinkmeter_service.cli import app
from thinkmeter_service.config import Config

_MARKED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [header := list(header), ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |\n" for line in lines)


def _default(field: FieldInfo) -> str:
    value = field.default
    if field.is_required():
        return "required"
    if value in (None, [], {}, "", date.min) or isinstance(value, BaseModel):
        return ""
    if isinstance(value, timedelta):
        return f"`{value.total_seconds():g}s`"
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def _sections(model: type[BaseModel], path: str = "", title: str = "Top level") -> Iterator[str]:
    fields = model.model_fields
    rows = [(f"`{field.alias or name}`", _default(field), field.description or "") for name, field in fields.items()]
    yield f"### {title}\n\n{_table(('Key', 'Default', 'Meaning'), rows)}"
    for name, field in fields.items():
        # A mapping's keys are the user's own names, so it has no table of keys.
        for inner in () if get_origin(field.annotation) is dict else (field.annotation, *get_args(field.annotation)):
            if inspect.isclass(inner) and issubclass(inner, BaseModel):
                is_list = field.default == []
                yield from _sections(inner, f"{path}{name}.", f"`[[{path}{name}]]`" if is_list else f"`[{path}{name}]`")


def _choices(kind: Any) -> str:
    return f"One of {', '.join(f'`{choice}`' for choice in kind)}." if isinstance(kind, EnumType) else ""


def _commands(command: Any, path: str) -> Iterator[str]:
    if hasattr(command, "commands"):
        for name, inner in command.commands.items():
            yield from _commands(inner, f"{path} {name}")
        return
    rows = [
        (
            f"`{', '.join(one.opts + one.secondary_opts) if one.opts[0].startswith('-') else one.name.upper()}`",
            "required" if one.required else f"`{one.default}`" if one.default not in (None, "", False) else "",
            f"`{one.envvar}`" if one.envvar else "",
            " ".join(filter(None, [one.help, _choices(one.type_descriptor.annotation)])),
        )
        for one in command.params
    ]
    yield f"## {path}\n\n{command.help}\n" + f"\n{_table(('', 'Default', 'Variable', 'Meaning'), rows)}" * bool(rows)


def _gateway_options() -> str:
    options = [one for one in gateway_parser()._actions if one.dest != "help"]
    rows = [(f"`{one.option_strings[0]} {one.metavar or one.dest.upper()}`", one.help % vars(one)) for one in options]
    return _table(("Option", "Meaning"), rows)


TABLES: dict[str, Callable[[], str]] = {
    "config": lambda: "\n".join(_sections(Config)),
    "policy": lambda: "\n".join(list(_sections(PolicyFile))[1:]),
    "commands": lambda: "\n".join(_commands(typer.main.get_command(app), "thinkmeter")),
    "gateway": _gateway_options,
    "metrics": lambda: _table(
        ("Metric", "Unit", "Definition"), ((f"`{name}`", one.unit, one.help) for name, one in METRICS.items())
    ),
    "dimensions": lambda: _table(
        ("Dimension", "Meaning", "Values"),
        ((f"`{name}`", one.help, ", ".join(f"`{value}`" for value in one.values)) for name, one in DIMENSIONS.items()),
    ),
}


def current(page: Path) -> str:
    return _MARKED.sub(lambda mark: f"{mark[1]}\n{TABLES[mark[2]]()}\n{mark[3]}", page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in Path(__file__).parent.glob("*.md"):
        page.write_text(current(page), encoding="utf-8")
