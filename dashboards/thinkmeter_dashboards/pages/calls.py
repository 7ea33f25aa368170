"""Every call of the range."""

from operator import attrgetter

from thinkmeter_dashboards.columns import Column, unknown_cost_calls
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, badge, card, task_link
from thinkmeter_schema.query.metrics import METRICS
from thinkmeter_schema.reads.calls import call_list
from thinkmeter_schema.rows import Call


def _finish_words(call: Call) -> str:
    words = "empty" if call.waste == "empty" else call.finish or "unknown"
    if detail := call.incomplete_reason or (call.error_type if call.finish == "error" else ""):
        words += f": {detail}"
    return words.replace("_", " ")


def finish_badge(call: Call) -> Node:
    went_well = call.finish in ("completed", "pending", "") and not call.waste
    return badge(_finish_words(call), "" if went_well else "bad")


def _tokens(name: str, label: str) -> Column[Call]:
    return Column(name, attrgetter(name), label, "tokens", METRICS[name].help)


_COLUMNS: list[Column[Call]] = [
    Column("started_at", lambda call: call.started_at, "Started", order="started"),
    Column("task_id", lambda call: call.task_id, "Task", link=task_link),
    Column("task_type", lambda call: call.task_type),
    Column("model", lambda call: call.model),
    Column("level", lambda call: call.level),
    Column("finish", _finish_words, help="How the call ended.", show=finish_badge),
    _tokens("input_tokens", "Input"),
    _tokens("reasoning_tokens", "Reasoning"),
    _tokens("output_tokens", "Output"),
    Column(
        "latency_ms",
        lambda call: call.latency_ms,
        "Latency",
        "ms",
        "The time from the request to the last byte, for answered and timed-out calls.",
        order="latency",
    ),
    Column(
        "cost_usd",
        lambda call: call.cost_usd,
        "Cost",
        "usd",
        "It is unknown if the call is unpriced or has unknown usage.",
        left_out=unknown_cost_calls,
        order="cost",
        pinned=True,
    ),
]


@notes_expiry
def render(view: View) -> list[Node]:
    calls = call_list(view.reader, view.query)
    listed = table(view, "Calls", _COLUMNS, calls, order="started", page_rows=25, is_main=True)
    return [card("Each call", listed, help=METRICS["calls"].help)]
