"""The rows of the derived tables, and helpers for all stored rows. A span's fields are in `thinkmeter.fields`."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from operator import attrgetter

import msgspec

from thinkmeter.fields import Part, Report, Work, fields_of
from thinkmeter.pricing import Cost, to_usd
from thinkmeter_schema.times import from_microseconds

CALLS_TABLE, TASKS_TABLE = "call_rows", "task_rows"
MAX_COST_PICO = 10**18
"""A million dollars for one call. Above it, the sums in a row could overflow."""
TASK_FIELDS = fields_of(Part.TASK)
TOKEN_FIELDS = tuple(name for name in fields_of(Part.USAGE) if name not in ("units", "turns"))
IDENTITY = ("task_type", "tenant", "environment")
"""With the task id, these tell one task from another."""


class StoredRow(msgspec.Struct):
    """A row other than a call or a task that is read in stored form, and presented as they are."""


class Timed:
    """The times of a stored row, in the units that people read."""

    __slots__ = ()
    started_us: int
    ended_us: int

    @property
    def started_at(self) -> datetime:
        return from_microseconds(self.started_us)

    @property
    def ended_at(self) -> datetime:
        return from_microseconds(self.ended_us)

    @property
    def duration_ms(self) -> float:
        return (self.ended_us - self.started_us) / 1000


class Call(Report, Timed):
    """One request to a model, however many spans reported it. Its ids are those of the most reliable report."""

    reports: int = 1
    level: str = ""
    waste: str = ""
    latency_us: int | None = None
    latency_bin: int = 0

    @property
    def cost_usd(self) -> Decimal | None:
        return None if self.cost_pico is None else to_usd(self.cost_pico)

    @property
    def latency_ms(self) -> float | None:
        return None if self.latency_us is None else self.latency_us / 1000


class Task(Work, Timed):
    """Its ids are those of its first span. What only a call has, such as a model, is its main call's:
    the first that generates text, or else the first."""

    operation: str = ""
    provider: str = ""
    account: str = ""
    model: str = ""
    effort: str = ""
    thinking_level: str = ""
    level: str = ""
    tier: str = ""
    finish: str = ""
    incomplete_reason: str = ""
    waste: str = ""
    cost_source: str = ""
    outcome: str = ""
    review: str = ""
    score: float | None = None
    calls: int = 0
    unpriced_calls: int = 0
    unknown_usage_calls: int = 0
    unknown_cost_calls: int = 0
    timed_out_calls: int = 0
    cost_pico: int | None = None
    retry_cost_pico: int | None = 0
    wasted_cost_pico: int | None = 0
    unknown_cost_retries: int = 0
    unknown_cost_wasted_calls: int = 0

    @property
    def cost_usd(self) -> Decimal | None:
        return None if self.cost_pico is None else to_usd(self.cost_pico)

    @property
    def retry_cost_usd(self) -> Decimal | None:
        return None if self.retry_cost_pico is None else to_usd(self.retry_cost_pico)

    @property
    def wasted_cost_usd(self) -> Decimal | None:
        return None if self.wasted_cost_pico is None else to_usd(self.wasted_cost_pico)


def identity_of(row: Work) -> dict[str, str]:
    return {name: getattr(row, name) for name in IDENTITY}


def hex_trace_id(trace_id: str) -> str:
    """As OpenTelemetry writes it. The store writes a UUID, with dashes."""
    return trace_id.replace("-", "")


def hex_span_id(span_id: int) -> str:
    return f"{span_id:016x}"


_cost_values = attrgetter(*Cost._fields)
_ENCODER = msgspec.json.Encoder()


def cost_of(report: Report) -> Cost:
    return Cost._make(_cost_values(report))


def set_cost(report: Report, cost: Cost) -> None:
    report.cost_pico = cost.cost_pico
    report.input_cost_pico = cost.input_cost_pico
    report.cache_cost_pico = cost.cache_cost_pico
    report.reasoning_cost_pico = cost.reasoning_cost_pico
    report.visible_cost_pico = cost.visible_cost_pico
    report.fee_cost_pico = cost.fee_cost_pico
    report.cache_savings_pico = cost.cache_savings_pico
    report.list_cost_pico = cost.list_cost_pico
    report.cost_source = cost.cost_source
    report.rates = cost.rates
    report.unpriced_parts = cost.unpriced_parts


def columns_of(row_type: type[msgspec.Struct]) -> str:
    """For a SELECT whose rows decode into this type."""
    return ", ".join(row_type.__struct_fields__)


def encode_rows(rows: Iterable[object]) -> bytes:
    """Rows in ClickHouse's JSONCompactEachRow format."""
    return _ENCODER.encode_lines(rows)
