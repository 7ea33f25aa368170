"""What is most worth attention, and the headline metrics over time."""

from dash import html

from thinkmeter_analysis.overview.highlights import Highlight, highlights, nothing_found
from thinkmeter_dashboards.colours import BLUE, ORANGE
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.pages.asked import asked_chart, asked_first
from thinkmeter_dashboards.pages.marks import marks_note, time_marks
from thinkmeter_dashboards.time_charts import OverTime, Series, over_time, time_chart
from thinkmeter_dashboards.view import View, address
from thinkmeter_dashboards.widgets import Node, card, grid, tiles

_TILES = (
    *("cost_usd", "wasted_cost_usd", "cost_per_successful_task", "reasoning_token_ratio"),
    *("empty_visible_output_rate", "incomplete_rate", "calls", "p95_latency_ms", "error_rate", "timeout_rate"),
)
_PLAIN = ("reasoning_token_ratio", "empty_visible_output_rate", "cost_per_successful_task", "cost_usd")


def render(view: View) -> list[Node]:
    marks = time_marks(view)
    plain = over_time(view, *_PLAIN, "error_rate", "timeout_rate")
    incomplete = over_time(view, "incomplete_rate_by_policy", by=("policy", "policy_version"))
    latency = over_time(view, "p95_latency_by_effort", by=["level"])
    return [
        _attention(view),
        tiles(view, *asked_first(view, *_TILES)),
        grid(
            asked_chart(view, (*_PLAIN, "incomplete_rate", "p95_latency_ms"), marks),
            time_chart(view, "reasoning_token_ratio", plain, marks=marks),
            time_chart(view, "empty_visible_output_rate", plain, marks=marks),
            time_chart(view, "cost_per_successful_task", plain, marks=marks),
            time_chart(view, "incomplete_rate_by_policy", incomplete, title="Incomplete rate by policy", marks=marks),
            time_chart(view, "p95_latency_by_effort", latency, title="p95 latency by level", marks=marks),
            time_chart(view, "cost_usd", plain, bars=True, marks=marks),
            time_chart(
                view, "failure_rate", _failures(plain), title="Errors and timeouts", bars=True, marks=marks, wide=True
            ),
        ),
        marks_note(marks),
    ]


def _failures(read: OverTime) -> OverTime:
    """The failure rate, as its two parts."""
    (whole,) = read.series
    parts = (("Errors", "error_rate", BLUE), ("Timeouts", "timeout_rate", ORANGE))
    series = [
        Series(label, colour, whole.link, {step: {"failure_rate": row[metric]} for step, row in whole.rows.items()})
        for label, metric, colour in parts
    ]
    return OverTime((), series)


@notes_expiry
def _attention(view: View) -> Node:
    items = [_item(view, one) for one in highlights(view.workspace, view.query, view.now)]
    items = items or [html.Li(nothing_found(view.workspace, view.query))]
    return card("Worth a look", html.Ul(items, className="sentences"))


def _item(view: View, highlight: Highlight) -> Node:
    parts: list[Node] = [highlight.sentence]
    for place, (text, page, parameters) in enumerate(highlight.links):
        # What fires now has nothing to do with the range and the filters.
        href = address(page) if page == "alerts" and not parameters else view.link(page, parameters)
        parts += [" · " if place else " ", html.A(text, href=href)]
    return html.Li(parts)
