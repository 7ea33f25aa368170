"""A sortable, paged list of calls."""

from dash import html

from thinkmeter_analysis.words import named
from thinkmeter_dashboards.columns import Column
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, badge, card, task_link
from thinkmeter_schema.reads.calls import list_calls
from thinkmeter_schema.rows import Call

_TITLES = {"started": "Newest first", "cost": "Most expensive first", "latency": "Slowest first"}


def finish_badge(call: Call) -> Node:
    words = "empty" if call.waste == "empty" else call.finish or "unknown"
    if detail := call.incomplete_reason or (call.error_type if call.finish == "error" else ""):
        words += f": {detail}"
    went_well = call.finish in ("completed", "pending", "") and not call.waste
    return badge(words.replace("_", " "), "" if went_well else "bad")


@notes_expiry
def render(view: View) -> list[Node]:
    order = view.options.get("order") or "started"
    page = list_calls(view.reader, view.query, order=order, limit=25, cursor=view.options.get("cursor"))
    columns: list[Column[Call]] = [
        Column("started_at", lambda call: call.started_at, "Started", order="started"),
        Column("task_id", lambda call: named(call.task_id), "Task", link=task_link),
        Column("task_type", lambda call: call.task_type),
        Column("model", lambda call: call.model),
        Column("level", lambda call: call.level),
        Column("finish", show=finish_badge),
        Column("input_tokens", lambda call: call.input_tokens, "Input", "tokens"),
        Column("reasoning_tokens", lambda call: call.reasoning_tokens, "Reasoning", "tokens"),
        Column("output_tokens", lambda call: call.output_tokens, "Output", "tokens", "Output includes reasoning."),
        Column("latency_ms", lambda call: call.latency_ms, "Latency", "ms", order="latency"),
        Column("cost_usd", lambda call: call.cost_usd, "Cost", "usd", order="cost"),
    ]
    listed = table(view, "Calls", columns, page.rows, is_main=True, page_rows=25)
    return [card(_TITLES[order], html.Div([listed]))]
