"""The five headline metrics over time."""

from thinkmeter_dashboards.charts import time_chart
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, grid, tiles


def render(view: View) -> list[Node]:
    plain = view.over_time("reasoning_token_ratio", "empty_visible_output_rate", "cost_per_successful_task", "cost_usd")
    policy, level = ("policy", "policy_version"), ("level",)
    return [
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
            time_chart(
                view,
                "incomplete_rate_by_policy",
                view.over_time("incomplete_rate_by_policy"),
                policy,
                title="Incomplete rate by policy",
            ),
            time_chart(
                view,
                "p95_latency_by_effort",
                view.over_time("p95_latency_by_effort"),
                level,
                title="p95 latency by effort",
            ),
            time_chart(view, "cost_usd", plain, bars=True),
        ),
    ]
