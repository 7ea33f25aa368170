"""The rows of the derived tables, and helpers for all stored rows. A span's fields are in `thinkmeter.fields`."""

from collections.abc import Iterable
from operator import attrgetter

import msgspec

from thinkmeter.fields import Part, Report, Work, fields_of
from thinkmeter.pricing import Cost

CALLS_TABLE, TASKS_TABLE = "call_rows", "task_rows"
MAX_COST_PICO = 10**18
"""A million dollars for one call. Above it, the sums in a row could overflow."""
TASK_FIELDS = fields_of(Part.TASK)
TOKEN_FIELDS = tuple(name for name in fields_of(Part.USAGE) if name != "units")
IDENTITY = ("task_type", "tenant", "environment")
"""With the task id, these tell one task from another."""


class Call(Report):
    """One request to a model, however many spans reported it. Its ids are those of the most reliable report."""

    reports: int = 1
    level: str = ""
    waste: str = ""
    latency_us: int | None = None
    latency_bin: int = 0


class Task(Work):
    """Its ids are those of its first span. What only a call has, such as a model, is its first call's."""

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
    timed_out_calls: int = 0
    cost_pico: int | None = None
    retry_cost_pico: int = 0
    wasted_cost_pico: int = 0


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


def columns_of(row_type: type[msgspec.Struct]) -> str:
    """For a SELECT whose rows decode into this type."""
    return ", ".join(row_type.__struct_fields__)


def encode_rows(rows: Iterable[object]) -> bytes:
    """Rows in ClickHouse's JSONCompactEachRow format."""
    return _ENCODER.encode_lines(rows)
