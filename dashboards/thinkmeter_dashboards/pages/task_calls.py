"""Some of a task's calls, as a timeline and as a table with the arithmetic of each cost."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from dash import html

from thinkmeter_analysis.tasks.costs import CostLine, cost_lines, cost_notes, token_buckets
from thinkmeter_analysis.words import duration, named
from thinkmeter_dashboards import charts, colours
from thinkmeter_dashboards.columns import Column
from thinkmeter_dashboards.pages.calls import finish_badge
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, badge, label_of, note
from thinkmeter_schema.query.dimensions import level_order
from thinkmeter_schema.reads.task_detail import NumberedCall, steps_around
from thinkmeter_schema.rows import Call, Task, Timed

_PARTS = {"input": colours.SKY, "cache": colours.GREY, "reasoning": colours.ORANGE, "visible_output": colours.GREEN}
_PER: dict[int | None, str] = {10**6: "M", 1000: "k", 3600: "hour"}
_MOST_STEPS = 30


class _Bar(NamedTuple):
    times: Timed
    label: str
    colour: str
    was_wasted: bool = False


def timeline(view: View, task: Task, shown: Sequence[NumberedCall]) -> list[Node]:
    if not shown:
        return [note("No such calls.")]
    calls = [row.call for row in shown]
    bars = [
        _Bar(step, f"Step {step.step} · {named(step.service)}", colours.GREY)
        for step in steps_around(view.reader, task, calls, _MOST_STEPS)
    ]
    for number, call in shown:
        label = f"{number}. {call.step or named(call.model)} · {named(call.service)}"
        bars.append(_Bar(call, label, colours.level_colour(call.level), bool(call.waste)))
    bars.sort(key=lambda bar: bar.times.started_us)
    trace = {
        "type": "bar",
        "orientation": "h",
        "y": list(range(len(bars))),
        "base": [(bar.times.started_us - task.started_us) / 1e6 for bar in bars],
        "x": [bar.times.duration_ms / 1000 for bar in bars],
        "marker": {
            "color": [bar.colour for bar in bars],
            "pattern": {"shape": ["x" if bar.was_wasted else "" for bar in bars]},
        },
        "hovertext": [f"{charts.text(bar.label)}: {duration(bar.times.duration_ms)}" for bar in bars],
        "hoverinfo": "text",
    }
    labels = {
        "tickvals": trace["y"],
        "ticktext": [charts.text(bar.label[:32]) for bar in bars],
        "autorange": "reversed",
        "showgrid": False,
    }
    chart = charts.graph(
        "timeline",
        [trace],
        "The task's calls in time",
        height=50 + 16 * max(len(bars), 4),
        xaxis=charts.AXES["ms"] | {"showgrid": True},
        yaxis=labels,
    )
    levels = sorted({call.level for call in calls}, key=level_order)
    legend = charts.legend((level or "no text", colours.level_colour(level), None) for level in levels)
    return [chart, legend, note("Hatched calls were wasted.")]


def call_table(view: View, task: Task, shown: Sequence[NumberedCall]) -> Node:
    most_tokens = max((sum(token_buckets(row.call).values()) for row in shown), default=0)
    columns: list[Column[NumberedCall]] = [
        Column("number", lambda row: row.number, "#"),
        Column("step", lambda row: row.call.step),
        Column("model", lambda row: row.call.model),
        Column("policy", show=lambda row: " v".join(filter(None, (row.call.policy, row.call.policy_version)))),
        Column("level", lambda row: _setting(row.call)),
        Column("tokens", show=lambda row: _token_meter(row.call, most_tokens)),
        Column("finish", show=lambda row: _ending(row.call)),
        Column("latency_ms", lambda row: row.call.latency_ms, "Latency", "ms"),
        Column("arithmetic", show=lambda row: html.Div(_arithmetic(row.call), className="lines")),
        Column("cost_usd", lambda row: row.call.cost_usd, "Cost", "usd"),
    ]
    listed = table(
        view,
        "Calls",
        columns,
        shown,
        tone=lambda row: "bad" if row.call.waste else "",
        nothing="No calls.",
    )
    return html.Div([charts.legend((label_of(part), colour, None) for part, colour in _PARTS.items()), listed])


def _token_meter(call: Call, most_tokens: int) -> Node:
    if call.input_tokens is None and call.output_tokens is None:
        return "unknown" if call.cost_usd is None and not call.units else "none"
    parts: Counter[str] = Counter()
    for bucket, count in token_buckets(call).items():
        parts["cache" if bucket.startswith("cache") else bucket] += count
    # One element with hard colour stops is far quicker to draw than one for each part.
    edges = list(accumulate((100 * parts[part] / (most_tokens or 1) for part in _PARTS), initial=0.0))
    stops = [
        f"{colour} {low:.1f}% {high:.1f}%" for colour, (low, high) in zip(_PARTS.values(), pairwise(edges), strict=True)
    ]
    words = ", ".join(f"{parts[part]:,} {label_of(part).lower()}" for part in _PARTS)
    style = {"backgroundImage": f"linear-gradient(to right, {', '.join(stops)}, transparent 0)"}
    return html.Div(className="meter", style=style, title=words, role="img")


def _setting(call: Call) -> str:
    if not call.level:
        return " ".join([call.operation.replace("_", " "), call.route]).strip()
    budget = f", budget {call.budget_tokens:,}" if call.budget_tokens else ""
    cap = f", cap {call.max_output_tokens:,}" if call.max_output_tokens else ""
    return f"{call.level}{budget}{cap}"


def _ending(call: Call) -> Node:
    return [finish_badge(call), badge(call.violation.replace("_", " "), "bad") if call.violation else None]


def _arithmetic(call: Call) -> str:
    return "\n".join([*map(_written_out, cost_lines(call)), *cost_notes(call)])


def _written_out(line: CostLine) -> str:
    cost = f"${line.cost_usd.normalize():f}"
    if line.rate_usd is None:
        return f"{line.part}: {cost}"
    part = line.part.replace("_", " ") + (f" of {line.model}" if line.model else "")
    return f"{line.quantity:,} {part} × ${line.rate_usd:f}/{_PER[line.per]} = {cost}"
