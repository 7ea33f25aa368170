"""A stored row as users see it: dollars, milliseconds, times, hex ids, and None for what is unknown."""

from collections.abc import Callable
from dataclasses import asdict, is_dataclass
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec

from thinkmeter.pricing.cost import Rates, to_usd
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.times import from_microseconds

_HIDDEN = ("sign", "round", "latency_bin", "name")
_COST_PARTS = (
    "input_cost",
    "cache_cost",
    "reasoning_cost",
    "visible_output_cost",
    "fee_cost",
    "cache_savings",
    "list_cost",
)
_RENAMED = {
    "visible_cost_pico": "visible_output_cost_usd",
    "started_us": "started_at",
    "ended_us": "ended_at",
    "at_us": "at",
}


_TYPES_BY_UNIT: dict[str, type] = {"usd": Decimal, "at": datetime, "ms": float, "id": str}
_TYPES_BY_KIND: dict[str, type] = {"Int": int, "Float": float, "Bool": bool}


def _as_is(value: Any) -> Any:
    return value


_READERS: dict[str, Callable[[Any], Any]] = {
    "trace_id": lambda value: value.replace("-", ""),
    "span_id": lambda value: f"{value:016x}",
    "started_us": from_microseconds,
    "ended_us": from_microseconds,
    "at_us": from_microseconds,
    "tags": msgspec.json.decode,
    "rates": lru_cache(maxsize=1024)(lambda text: asdict(Rates.from_text(text))),
    "flags": lambda value: value.split(","),
}


@lru_cache(maxsize=256)
def _column(stored_name: str) -> tuple[str, Callable[[Any], Any]]:
    stem, _, unit = stored_name.rpartition("_")
    name = stored_name
    reader: Callable[[Any], Any] = _as_is
    if unit == "pico":
        name, reader = f"{stem}_usd", to_usd
    elif unit == "us":
        name, reader = f"{stem}_ms", lambda value: value / 1000
    return _RENAMED.get(stored_name, name), _READERS.get(stored_name, reader)


def present(stored: Row) -> Row:
    row: Row = {}
    for stored_name, value in stored.items():
        if stored_name not in _HIDDEN:
            name, reader = _column(stored_name)
            row[name] = None if value is None or value == "" else reader(value)
    if "cost_source" in row and "input_cost_usd" in row and row["cost_usd"] is None:
        row.update({f"{part}_usd": None for part in _COST_PARTS})
    return row


def presented_columns(store: Store, table: str) -> dict[str, type]:
    """The name and type of each column of `calls` or `tasks`, once presented."""
    columns: dict[str, type] = {}
    for stored_name, kind, default, *_ in store.rows(f"DESCRIBE {table}"):
        if stored_name not in _HIDDEN and not default:
            name = _column(stored_name)[0]
            by_kind = next((found for word, found in _TYPES_BY_KIND.items() if word in kind), str)
            columns[name] = _TYPES_BY_UNIT.get(name.rpartition("_")[2], by_kind)
    return columns


def to_json(document: object) -> bytes:
    """Money is a plain decimal string: never a float, and never with an exponent."""
    return msgspec.json.encode(plain(document))


def plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, dict):
        return {name: item if type(item) in _SCALARS else plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, msgspec.Struct):
        return plain(msgspec.structs.asdict(value))
    if is_dataclass(value):
        return plain(vars(value))
    return value


_SCALARS = frozenset({str, int, float, bool, type(None)})
