"""The top of a task's page: why it cost what it did."""

from dash import html

from thinkmeter_analysis.tasks.why import USUAL_WITHIN_DAYS, CostExplanation, CostPart, explain_cost
from thinkmeter_analysis.words import counted, duration, known_dollars, named
from thinkmeter_dashboards.columns import Column
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View, address
from thinkmeter_dashboards.widgets import Node, card, label_of, tile, tile_row, when
from thinkmeter_schema.query.metrics import METRICS
from thinkmeter_schema.rows import Task

_USUAL = (
    "The usual cost is the median of the finished tasks of this type and environment that started within "
    f"{USUAL_WITHIN_DAYS} days of this one. It is accurate to 1%."
)
_WASTED, _RETRIES = METRICS["wasted_cost_usd"].help, METRICS["retry_cost_usd"].help


def why_it_cost(view: View, task: Task) -> list[Node]:
    why = explain_cost(view.reader, task)
    first, *rest = why.sentences
    sentences = html.P([html.Strong(first), " ", " ".join(rest)], className="answer")
    parts = _parts(view, why) if why.parts else None
    return [
        card("Why it cost what it did", sentences, parts, help=_USUAL, action=_usual_link(view, task, why)),
        _tiles(view, task, why),
    ]


def _usual_link(view: View, task: Task, why: CostExplanation) -> Node:
    period = {"from": why.usual.start.astimezone(view.zone).date(), "to": why.usual.end.astimezone(view.zone).date()}
    href = address("tasks", {"task_type": task.task_type, "environment": task.environment, **period})
    return html.A("See the tasks that it is compared with", href=href) if why.usual.median_usd is not None else None


def _parts(view: View, why: CostExplanation) -> Node:
    def name(part: CostPart) -> str:
        return counted(part.groups, f"other {why.by}") if part.groups > 1 else named(part.name)

    columns: list[Column[CostPart]] = [
        Column(why.by, name, label_of(why.by)),
        Column("calls", lambda part: part.calls, unit="count"),
        Column(
            "retry_cost_usd",
            lambda part: part.retry_cost_usd,
            "Retries",
            "usd",
            _RETRIES,
            left_out=lambda part: part.unknown_cost_retries,
        ),
        Column(
            "wasted_cost_usd",
            lambda part: part.wasted_cost_usd,
            "Wasted",
            "usd",
            _WASTED,
            left_out=lambda part: part.unknown_cost_wasted_calls,
        ),
        Column("share", lambda part: part.share, unit="ratio", help="Of the task's known cost."),
        Column(
            "cost_usd",
            lambda part: part.cost_usd,
            "Cost",
            "usd",
            "It includes the retries and the wasted calls. A call can be both.",
            pinned=True,
            left_out=lambda part: part.unknown_cost_calls,
        ),
    ]
    return table(view, "Parts", columns, why.parts)


def _tiles(view: View, task: Task, why: CostExplanation) -> Node:
    total = why.total
    is_exact = total.cost_usd and not total.unknown_cost_calls
    return tile_row(
        tile(
            "Cost",
            known_dollars(total.cost_usd, total.unknown_cost_calls),
            f"Exactly {total.cost_usd:f}" if is_exact else "",
        ),
        tile(
            "Wasted",
            known_dollars(total.wasted_cost_usd, total.unknown_cost_wasted_calls),
            counted(total.wasted_calls, "call"),
            _WASTED,
        ),
        tile(
            "Retries and fallbacks",
            known_dollars(total.retry_cost_usd, total.unknown_cost_retries),
            counted(total.retries, "call"),
            _RETRIES,
        ),
        tile("Calls", f"{task.calls:,}", f"{task.unpriced_calls + task.unknown_usage_calls:,} without a cost"),
        tile("Duration", duration(task.duration_ms), f"From {when(view, task.started_at)}"),
    )
