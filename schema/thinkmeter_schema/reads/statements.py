"""The lines of a statement, of which a month may have hundreds of thousands."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Self

import msgspec

from thinkmeter_schema.query.answers import needs_sql
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader

_MEASURES = ("calls", "unpriced", "unknown_usage", "input", "output", "reasoning", "cost")
"""One for each field of `Sums`, in its order."""


class Sums(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Closed months store this and `Line` as arrays, so a new field goes at the end."""

    calls: int = 0
    unpriced_calls: int = 0
    unknown_usage_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cost_pico: int = 0

    @classmethod
    def of(cls, parts: Sequence[Self]) -> Self:
        return (
            parts[0] if len(parts) == 1 else cls(*[sum(map(attrgetter(name), parts)) for name in cls.__struct_fields__])
        )

    @property
    def is_cost_unknown(self) -> bool:
        return not self.cost_pico and (self.unpriced_calls > 0 or self.unknown_usage_calls > 0)

    def negated(self) -> Self:
        return type(self)(*(-value for value in msgspec.structs.astuple(self)))


class Line(msgspec.Struct, array_like=True, frozen=True, gc=False):
    payer: str
    provider: str
    model: str
    sums: Sums


def statement_lines(reader: Reader, query: Query, by: str) -> list[Line]:
    """By payer, provider and model. The lines that name no payer are last."""
    groups = needs_sql(reader, query.ask(by=(by, "provider", "model")), "calls", _MEASURES)
    sql = f"""
        SELECT tuple(key_0, key_1, key_2, tuple({", ".join(f"value_{name}" for name in _MEASURES)}))
        FROM ({groups})
        ORDER BY key_0 = '', key_0, key_1, key_2"""
    return [line for (line,) in reader.select(list[Line], sql)]
