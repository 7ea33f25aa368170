"""How much of the truth we were told, who left what out, and what to change."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from thinkmeter.operations import UNKNOWN
from thinkmeter.pricing import to_usd
from thinkmeter.pricing.doubts import explain
from thinkmeter_analysis.quality.advice import advice_for
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.metrics import METRICS, Row
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.gaps import estimates, unknown_routes
from thinkmeter_schema.reads.losses import loss_totals, set_aside_totals
from thinkmeter_schema.reads.tasks import types_mostly_without_calls
from thinkmeter_schema.reads.unread import unread_totals
from thinkmeter_schema.times import from_microseconds

COVERAGE = ("usage_coverage", "reasoning_coverage", "effort_coverage", "task_coverage", "price_coverage")
NO_CALLS_ADVICE = (
    "Tasks without calls cost $0 and lower the cost per task. If the calls come after the task has ended, as in a "
    "streamed response, put @thinkmeter.task on the endpoint, or use ASGIMiddleware or WSGIMiddleware. If a worker or "
    "another service makes them, send it task_headers() and use continue_task() there. If the work needs no model, do "
    "not make it a task."
)
_LOSS_ADVICE = {
    "dropped by the library": "The service was unreachable for longer than the spool could hold, or the "
    "spool was damaged. Check the application's log, and that THINKMETER_SPOOL_DIR is writable.",
}
_SET_ASIDE_ADVICE = "These spans are stored, and are tried again every ten minutes. The service's log has the details."


@dataclass(frozen=True)
class Gap:
    service: str | None
    instrumentation: str | None
    gap: str
    coverage: float
    advice: str
    task_type: str | None = None
    """Set for a task type whose tasks mostly have no calls."""


@dataclass(frozen=True)
class LostSpans:
    service: str | None
    reason: str
    spans: int
    last_seen_at: datetime
    advice: str


@dataclass(frozen=True)
class UnknownRoute:
    service: str | None
    provider: str | None
    route: str | None
    calls: int
    last_seen_at: datetime


@dataclass(frozen=True)
class Estimate:
    provider: str | None
    model: str | None
    unpriced_parts: list[str]
    reason: str
    calls: int
    cost_usd: Decimal


@dataclass(frozen=True)
class UnreadRecords:
    """Spans or log records of one shape, which had token counts and became no call."""

    service: str | None
    instrumentation: str | None
    signal: str
    attributes: list[str]
    records: int
    last_seen_at: datetime
    advice: str


@dataclass(frozen=True)
class Quality:
    coverage: list[Row]
    gaps: list[Gap]
    losses: list[LostSpans]
    unread: list[UnreadRecords]
    unknown_routes: list[UnknownRoute]
    estimates: list[Estimate]


def data_quality(workspace: Workspace, query: Query) -> Quality:
    coverage = workspace.rows(query.ask("calls", *COVERAGE, "merged_reports", by=("service", "instrumentation")))
    gaps = [_gap(row, metric) for row in coverage for metric in COVERAGE if row[metric] is not None and row[metric] < 1]
    gaps += [
        Gap(
            service=found.service or None,
            instrumentation=None,
            gap="Tasks with calls",
            coverage=found.tasks_with_calls / found.tasks,
            advice=f"{found.tasks_with_calls:,} of {found.tasks:,} {found.task_type} tasks made a call. "
            + NO_CALLS_ADVICE,
            task_type=found.task_type,
        )
        for found in types_mostly_without_calls(workspace.reader, query)
    ]
    losses = [
        LostSpans(
            service=loss.service or None,
            reason=loss.reason,
            spans=loss.lost_spans,
            last_seen_at=from_microseconds(loss.last_seen_us),
            advice=_LOSS_ADVICE.get(loss.reason, "Fix the sender. The other spans of its requests were stored."),
        )
        for loss in loss_totals(workspace.reader, query)
    ]
    set_aside = [
        LostSpans(
            service=loss.service or None,
            reason=f"set aside: {loss.reason}",
            spans=loss.lost_spans,
            last_seen_at=from_microseconds(loss.last_seen_us),
            advice=_SET_ASIDE_ADVICE,
        )
        for loss in set_aside_totals(workspace.reader)
    ]
    unread = [
        UnreadRecords(
            service=found.service or None,
            instrumentation=found.instrumentation or None,
            signal=found.signal,
            attributes=found.attributes,
            records=found.records,
            last_seen_at=from_microseconds(found.last_seen_us),
            advice=advice_for("unread", found.instrumentation),
        )
        for found in unread_totals(workspace.reader, query)
    ]
    gaps.sort(key=lambda gap: gap.coverage)
    return Quality(coverage, gaps, set_aside + losses, unread, *_uncertain_costs(workspace, query))


def _uncertain_costs(workspace: Workspace, query: Query) -> tuple[list[UnknownRoute], list[Estimate]]:
    """The daily totals say whether single calls need to be read at all."""
    kinds = workspace.rows(query.ask("calls", by=("operation", "cost_source")))
    has_routes = any(kind["operation"] == UNKNOWN for kind in kinds)
    has_estimates = any(kind["cost_source"] == "estimate" for kind in kinds)
    routes = [
        UnknownRoute(
            row.service or None, row.provider or None, row.route or None, row.calls, from_microseconds(row.last_seen_us)
        )
        for row in (unknown_routes(workspace.reader, query) if has_routes else ())
    ]
    costs = []
    for row in estimates(workspace.reader, query) if has_estimates else ():
        parts = row.unpriced_parts.split(",") if row.unpriced_parts else []
        reason = "; ".join(map(explain, parts)) or "no price for the tier served, or for a part of the call"
        costs.append(
            Estimate(row.provider or None, row.model or None, parts, reason, row.calls, to_usd(row.total_pico))
        )
    return routes, costs


def _gap(row: Row, metric: str) -> Gap:
    instrumentation = row["instrumentation"]
    advice = advice_for(metric, instrumentation or "")
    return Gap(row["service"], instrumentation, METRICS[metric].label, row[metric], advice)
