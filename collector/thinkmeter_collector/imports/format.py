"""What a kind of file must say of itself, and what their readers share."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from xxhash import xxh3_128_hexdigest

from thinkmeter_analysis.tabular.streams import key_of
from thinkmeter_collector.dialects.usage import usage_fields
from thinkmeter_collector.imports.cells import Cells, Refused
from thinkmeter_collector.wire import Fields

Groups = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Format:
    name: str
    title: str
    marks: Groups
    """A file is of this format if it has one column of each group."""
    needs: Groups
    """The same for the columns without which its costs would be wrong."""
    others: tuple[str, ...]
    """All else that is read."""
    aliases: Mapping[str, str]
    """Other names of its columns."""
    read: Callable[[Cells], Fields]
    is_in_utc: bool = True

    @cached_property
    def columns(self) -> dict[str, str]:
        """By key, the name under which each is read."""
        names = [name for group in (*self.marks, *self.needs, self.others) for name in group]
        return {key_of(name): name for name in names} | {key_of(alias): name for alias, name in self.aliases.items()}

    def lacks(self, groups: Groups, columns: Collection[str]) -> list[str]:
        present = {self.columns.get(key_of(column)) for column in columns}
        return [names[0] for names in groups if present.isdisjoint(names)]


def ids_from(*parts: object) -> Fields:
    """The same row always gets the same ids, so it counts once however often it is imported."""
    trace_id = xxh3_128_hexdigest(ascii(parts).encode())
    return {"trace_id": trace_id, "span_id": int(trace_id[:16], 16)}


def times(cells: Cells, start: str, end: str) -> Fields:
    if (started_us := cells.time_us(start)) is None:
        raise Refused(f"{start} is empty")
    ended_us = cells.time_us(end) or started_us + round((cells.amount("duration_ms") or 0) * 1000)
    return {"started_us": started_us, "ended_us": ended_us}


def usage_in(column: str, usage: Any) -> Fields:
    try:
        return usage_fields(usage)
    except (ValueError, TypeError, AttributeError, OverflowError):
        raise Refused(f"{column} has a count that is not a number") from None
