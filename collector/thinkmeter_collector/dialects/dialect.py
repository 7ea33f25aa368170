"""How one instrumentation is read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Final

from thinkmeter.fields import Span
from thinkmeter.vocabulary import Digest
from thinkmeter_collector.wire import Fields, Record

Correction = Callable[[Span, Fields], None]
IGNORE: Final = "ignore"
"""The role of a record of which no row is kept."""


@dataclass(frozen=True, eq=False)
class Dialect:
    scope: str
    """The start of the scope's name."""
    reliability: int
    corrections: tuple[Correction, ...] = ()
    """For the finished row of a call, given its hints."""
    attributes: Mapping[str, str | Digest] = field(default_factory=dict)
    """What its own attributes mean: a field or a hint, nothing (""), or what to find in their JSON. `*` is any text."""
    prepare: Callable[[Record, Fields], None] | None = None
    """Edits each record's fields. It may set `role`, and `is_no_spend` or `may_repeat` for counts that are no call."""
    provider: str = ""
    """If a record names none."""
    is_ours: bool = False
    is_gateway: bool = False
    seeks_twins: bool = False
    """It often gives no response id, and another instrumentation's report is not inside its own."""
    has_own_logs: bool = False
    """A coding agent, whose log records `prepare` tells apart."""
    answers_in_events: bool = False
    quotes_text: bool = False
    loses_caching: bool = False
    """A count of cached tokens that it leaves out is unknown, and not zero."""
    has_refusal_category: bool = False


def ignore(fields: Fields) -> None:
    """For a record whose counts, if any, are no spend or are counted elsewhere."""
    fields.update(role=IGNORE, is_no_spend=True)
