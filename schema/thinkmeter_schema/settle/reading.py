"""How a round reads: on one connection, by sets of keys, and within a budget."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec

from thinkmeter_schema.rows import columns_of
from thinkmeter_schema.store.connection import Session

RowType = TypeVar("RowType", bound=msgspec.Struct)


class OverBudget(Exception):
    """The round would read more rows than it may."""


class RoundReader:
    def __init__(self, session: Session, budget_rows: int = 2**62) -> None:
        self.session = session
        self._rows_left = budget_rows

    def stage(self, table: str, columns: Mapping[str, str], rows: Iterable[object]) -> None:
        """Keys go in a temporary table, because in the text of a query they would pass a server's limit."""
        typed = ", ".join(f"{name} {kind}" for name, kind in columns.items())
        self.session.run(f"CREATE OR REPLACE TEMPORARY TABLE {table} ({typed}) ENGINE = Memory")
        self.session.insert(table, list(columns), rows)

    def select(self, row_type: type[RowType], source: str) -> list[RowType]:
        """`source` is the query from its FROM on."""
        encoded = self.session.raw(f"SELECT {columns_of(row_type)} {source} LIMIT {self._rows_left + 1}")
        self._rows_left -= encoded.count(b"\n")
        if self._rows_left < 0:
            raise OverBudget
        return _decoder(row_type).decode_lines(encoded)


@cache
def _decoder(row_type: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(row_type)
