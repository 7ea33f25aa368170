"""A sortable, paged list of calls."""

from dash import html

from thinkmeter_analysis.words import named
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Column, Node, badge, card, pager, table, task_link
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.reads.listings import list_calls


def finish_badge(call: Row) -> Node:
    detail = call["incomplete_reason"] or (call["error_type"] if call["finish"] == "error" else None)
    words = ("empty" if call["waste"] == "empty" else call["finish"] or "unknown") + (f": {detail}" if detail else "")
    return badge(
        words.replace("_", " "), "" if call["finish"] in ("completed", "pending", None) and not call["waste"] else "bad"
    )


def call_table(view: View, rows: list[Row], name: str) -> Node:
    columns = [
        Column("started_at", "Started", sort=view.link("calls", order="started")),
        Column("task_id", "Task", link=task_link, show=lambda row: named(row["task_id"])),
        *map(Column, ("task_type", "model", "level")),
        Column("finish", show=finish_badge),
        Column("input_tokens", "Input", "tokens"),
        Column("reasoning_tokens", "Reasoning", "tokens"),
        Column("output_tokens", "Output", "tokens", "Reasoning included."),
        Column("latency_ms", "Latency", "ms", sort=view.link("calls", order="latency")),
        Column("cost_usd", "Cost", "usd", sort=view.link("calls", order="cost")),
    ]
    return table(view, name, columns, rows, download=view.api_link("exports/calls"))


def render(view: View) -> list[Node]:
    order = view.options.get("order") or "started"
    page = list_calls(view.workspace.store, view.query, order=order, limit=25, cursor=view.options.get("cursor"))
    title = {"started": "Newest first", "cost": "Dearest first", "latency": "Slowest first"}[order]
    return [card(title, html.Div([call_table(view, page.rows, "Calls"), pager(view, page.next)]))]
