"""The calls that a sum of costs leaves out, and whether they are enough to put it in doubt."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from thinkmeter_analysis.words import counted
from thinkmeter_schema.query.metrics import Row

UNCOSTED = ("unpriced_calls", "unknown_usage_calls")
GAP_METRICS = ("calls", *UNCOSTED)
# A timeout has no usage, so nearly every month has a few such calls, and no one can supply their counts.
_USUAL_UNKNOWN_USAGE = 0.01


class CostGaps(NamedTuple):
    calls: int
    unpriced_calls: int
    unknown_usage_calls: int

    @classmethod
    def of(cls, rows: Iterable[Row]) -> Self:
        """The rows have GAP_METRICS."""
        listed = list(rows)
        return cls(*(sum(row[name] for row in listed) for name in GAP_METRICS))

    @property
    def put_cost_in_doubt(self) -> bool:
        return self.unpriced_calls > 0 or self.unknown_usage_calls > _USUAL_UNKNOWN_USAGE * self.calls

    def in_words(self) -> str:
        """Empty if nothing is left out."""
        return f"The cost leaves out {calls}." if (calls := self.calls_in_words()) else ""

    def calls_in_words(self) -> str:
        parts = [counted(self.unpriced_calls, "unpriced call")] if self.unpriced_calls else []
        if self.unknown_usage_calls:
            parts.append(f"{counted(self.unknown_usage_calls, 'call')} with unknown usage")
        return " and ".join(parts)
