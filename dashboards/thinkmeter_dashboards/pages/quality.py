"""Data quality: what is missing, from whom, and what to change."""

from thinkmeter_analysis.quality.gaps import COVERAGE, data_quality
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Column, Node, card, dimension_column, metric_column, table, tiles


def render(view: View) -> list[Node]:
    quality = data_quality(view.workspace, view.query)
    source = [dimension_column(view, "service"), dimension_column(view, "instrumentation")]
    advice = Column("advice", "What to change")
    coverage = [*source, *map(metric_column, ("calls", *COVERAGE, "merged_reports"))]
    gaps = [*source, Column("gap"), Column("coverage", unit="ratio"), advice]
    losses = [
        Column("service"),
        Column("reason"),
        Column("spans", unit="count"),
        Column("last_seen_at", "Last seen"),
        advice,
    ]
    return [
        tiles(view, "calls", *COVERAGE, "merged_reports"),
        card("Gaps", table(view, "Gaps", gaps, quality.gaps, nothing="No gaps in this range.")),
        card("Coverage by source", table(view, "Coverage", coverage, quality.coverage)),
        card(
            "Spans rejected or dropped",
            table(view, "Lost spans", losses, quality.losses, nothing="No span was rejected or dropped in this range."),
        ),
    ]
