"""What is most worth attention, and the five headline metrics over time."""

from dash import html

from thinkmeter_analysis.overview.highlights import highlights, nothing_found
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.time_charts import over_time, time_chart
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, card, grid, tiles
from thinkmeter_schema.query.metrics import Row


def render(view: View) -> list[Node]:
    plain = over_time(
        view, "reasoning_token_ratio", "empty_visible_output_rate", "cost_per_successful_task", "cost_usd"
    )
    latency = view.over_time("p95_latency_by_effort", "calls")
    return [
        _attention(view, latency),
        tiles(
            view,
            "cost_usd",
            "wasted_cost_usd",
            "cost_per_successful_task",
            "reasoning_token_ratio",
            "empty_visible_output_rate",
            "incomplete_rate",
            "p95_latency_ms",
        ),
        grid(
            time_chart(view, "reasoning_token_ratio", plain),
            time_chart(view, "empty_visible_output_rate", plain),
            time_chart(view, "cost_per_successful_task", plain),
            _incomplete_by_policy(view),
            time_chart(
                view,
                "p95_latency_by_effort",
                over_time(view, "p95_latency_by_effort", by=["level"]),
                title="p95 latency by level",
            ),
            time_chart(view, "cost_usd", plain, bars=True),
        ),
    ]


def _incomplete_by_policy(view: View) -> Node:
    metric, by = "incomplete_rate_by_policy", ("policy", "policy_version")
    return time_chart(view, metric, over_time(view, metric, by=by), title="Incomplete rate by policy")


@notes_expiry
def _attention(view: View, latency: list[Row]) -> Node:
    found = highlights(view.workspace, view.query, latency)
    items = [
        html.Li([f"{one.sentence} ", html.A(one.link_text, href=view.link(one.page, one.parameters))]) for one in found
    ]
    items = items or [html.Li(nothing_found(view.workspace, view.query))]
    return card("Worth a look", html.Ul(items, className="sentences"))
