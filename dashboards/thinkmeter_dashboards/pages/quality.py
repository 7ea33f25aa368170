"""Data quality: what is missing, from whom, and what to change."""

from thinkmeter_analysis.quality.gaps import (
    COVERAGE,
    NO_CALLS_ADVICE,
    Estimate,
    Gap,
    LostSpans,
    UnknownRoute,
    UnreadRecords,
    data_quality,
)
from thinkmeter_dashboards.columns import Column, dimension_column, filter_column, metric_column
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, card, note, tiles


def render(view: View) -> list[Node]:
    return [tiles(view, "calls", *COVERAGE, "merged_reports"), *_cards(view)]


@notes_expiry
def _cards(view: View) -> list[Node]:
    quality = data_quality(view.workspace, view.query)
    source = [dimension_column(view, "service"), dimension_column(view, "instrumentation")]
    coverage = [*source, *map(metric_column, ("calls", *COVERAGE, "merged_reports"))]
    of_calls = [gap for gap in quality.gaps if gap.task_type is None]
    of_tasks = [gap for gap in quality.gaps if gap.task_type is not None]
    gaps: list[Column[Gap]] = [
        filter_column(view, "service", lambda gap: gap.service),
        filter_column(view, "instrumentation", lambda gap: gap.instrumentation),
        Column("gap", lambda gap: gap.gap),
        Column("coverage", lambda gap: gap.coverage, unit="ratio"),
        Column("advice", lambda gap: gap.advice, "What to change"),
    ]
    losses: list[Column[LostSpans]] = [
        Column("service", lambda loss: loss.service),
        Column("reason", lambda loss: loss.reason),
        Column("spans", lambda loss: loss.spans, unit="count"),
        Column("last_seen_at", lambda loss: loss.last_seen_at, "Last seen"),
        Column("advice", lambda loss: loss.advice, "What to change"),
    ]
    return [
        _unread(view, quality.unread) if quality.unread else None,
        _unknown_routes(view, quality.unknown_routes) if quality.unknown_routes else None,
        _estimates(view, quality.estimates) if quality.estimates else None,
        _tasks_without_calls(view, of_tasks) if of_tasks else None,
        card("Gaps", table(view, "Gaps", gaps, of_calls, nothing="No gaps in the calls of this range.")),
        card("Coverage by source", table(view, "Coverage", coverage, quality.coverage)),
        card(
            "Spans rejected or dropped",
            table(view, "Lost spans", losses, quality.losses, nothing="No span was rejected or dropped in this range."),
        ),
    ]


def _unread(view: View, unread: list[UnreadRecords]) -> Node:
    columns: list[Column[UnreadRecords]] = [
        filter_column(view, "service", lambda row: row.service),
        filter_column(view, "instrumentation", lambda row: row.instrumentation),
        Column("signal", lambda row: row.signal),
        Column("records", lambda row: row.records, unit="count"),
        Column("last_seen_at", lambda row: row.last_seen_at, "Last seen"),
        Column("attributes", lambda row: ", ".join(row.attributes)),
        Column("advice", lambda row: row.advice, "What to change"),
    ]
    about = "These spans and log records have token counts and became no call. They are in no cost."
    return card("Unread records", note(about), table(view, "Unread records", columns, unread))


def _unknown_routes(view: View, routes: list[UnknownRoute]) -> Node:
    columns: list[Column[UnknownRoute]] = [
        filter_column(view, "service", lambda row: row.service),
        filter_column(view, "provider", lambda row: row.provider),
        Column("route", lambda row: row.route),
        Column("calls", lambda row: row.calls, unit="count"),
        Column("last_seen_at", lambda row: row.last_seen_at, "Last seen"),
    ]
    about = "Thinkmeter cannot read these APIs. They may be billed, and are in no cost. Check the provider's bill."
    return card("Routes with unknown usage", note(about), table(view, "Unknown routes", columns, routes))


def _estimates(view: View, estimates: list[Estimate]) -> Node:
    columns: list[Column[Estimate]] = [
        filter_column(view, "provider", lambda row: row.provider),
        filter_column(view, "model", lambda row: row.model),
        Column("reason", lambda row: row.reason, "Why"),
        Column("calls", lambda row: row.calls, unit="count"),
        Column("cost_usd", lambda row: row.cost_usd, "Estimate", "usd"),
    ]
    about = "These are in the totals. Where a price is missing, add it to [[prices]] in the config, and reprice."
    return card("Estimated costs", note(about), table(view, "Estimated costs", columns, estimates))


def _tasks_without_calls(view: View, gaps: list[Gap]) -> Node:
    columns: list[Column[Gap]] = [
        filter_column(view, "service", lambda gap: gap.service),
        filter_column(view, "task_type", lambda gap: gap.task_type),
        Column("coverage", lambda gap: gap.coverage, "Tasks with calls", unit="ratio"),
    ]
    return card("Tasks without calls", note(NO_CALLS_ADVICE), table(view, "Tasks without calls", columns, gaps))
