"""A task's calls: a table with the arithmetic of each cost, and a timeline of the rows that it shows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from dash import html

from thinkmeter_analysis.tasks.costs import CostLine, cost_lines, cost_notes, token_buckets
from thinkmeter_analysis.words import counted, duration, named
from thinkmeter_dashboards import charts, colours
from thinkmeter_dashboards.columns import Column, unknown_cost_calls
from thinkmeter_dashboards.controls import dialog_button, option_chooser
from thinkmeter_dashboards.pages.calls import finish_badge
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, aria, badge, card, label_of, note
from thinkmeter_schema.query.dimensions import level_order
from thinkmeter_schema.reads.sources import Part, Wanted
from thinkmeter_schema.reads.task_calls import NumberedCall, TaskCalls
from thinkmeter_schema.reads.task_detail import steps_around
from thinkmeter_schema.rows import Call, Task, Timed, hex_span_id, hex_trace_id

_PARTS = {"input": colours.SKY, "cache": colours.GREY, "reasoning": colours.ORANGE, "visible_output": colours.GREEN}
_PER: dict[int | None, str] = {10**6: "M", 1000: "k", 3600: "hour"}
_PAGE_ROWS = 10


class _Bar(NamedTuple):
    times: Timed
    label: str
    colour: str
    was_wasted: bool = False


@dataclass
class _Watched:
    """A Source that keeps the rows that the table took."""

    source: TaskCalls
    shown: Sequence[NumberedCall] = ()

    def part(self, wanted: Wanted) -> Part[NumberedCall]:
        part = self.source.part(wanted)
        self.shown = part.rows
        return part

    def chunks(self, wanted: Wanted) -> Iterator[Sequence[NumberedCall]]:
        return self.source.chunks(wanted)


def calls_and_timeline(view: View, task: Task) -> tuple[Node, Node]:
    if not task.calls:
        return None, None
    show = view.options.get("show")
    calls = _Watched(TaskCalls(view.reader, task, only_wasted=show == "wasted"))
    listed = table(
        view,
        "Calls",
        _columns(),
        calls,
        tone=lambda row: "bad" if row.call.waste else "",
        nothing="No call was wasted.",
        page_rows=_PAGE_ROWS,
        order="cost_usd" if show == "cost" else "number",
        is_descending=show == "cost",
        is_main=True,
    )
    legend = charts.legend((label_of(part), colour, None) for part, colour in _PARTS.items())
    choices = {"time": "All calls", "wasted": "Only wasted"}
    chooser = option_chooser(view, "Show", "show", "wasted" if show == "wasted" else "time", choices)
    timeline = _timeline(view, task, calls.shown) if calls.shown else None
    return card("Calls", listed, legend, action=html.Div(chooser, className="range")), timeline


def _timeline(view: View, task: Task, shown: Sequence[NumberedCall]) -> Node:
    calls = [row.call for row in shown]
    bars = [
        _Bar(step, f"Step {step.step} · {named(step.service)}", colours.GREY)
        for step in steps_around(view.reader, task, calls, _PAGE_ROWS)
    ]
    for number, call, _ in shown:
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
    about = note(f"The {counted(len(shown), 'call')} that the table shows. Hatched calls were wasted.")
    return card("Timeline", chart, legend, about)


def _columns() -> list[Column[NumberedCall]]:
    return [
        Column("number", lambda row: row.number, "#", "count", "Calls are numbered in order of their start."),
        Column("step", lambda row: row.call.step),
        Column("model", lambda row: row.call.model),
        Column("level", lambda row: _setting(row.call), help="With the budget and the cap that the request set."),
        Column("tokens", lambda row: _tokens(row.call), unit="tokens", help="Input and output together."),
        Column("token_mix", label="Mix of tokens", show=lambda row: _token_meter(row.call)),
        Column("finish", _ending, show=_ending_badges),
        Column("latency_ms", lambda row: row.call.latency_ms, "Latency", "ms"),
        Column("arithmetic", show=lambda row: arithmetic_button("Show", row.call, f"Call {row.number:,}")),
        Column(
            "cost_usd",
            lambda row: row.call.cost_usd,
            "Cost",
            "usd",
            pinned=True,
            left_out=lambda row: unknown_cost_calls(row.call),
        ),
    ]


def arithmetic_button(text: str, call: Call, title: str = "Call") -> Node:
    arithmetic = [*map(_written_out, cost_lines(call)), *cost_notes(call)]
    facts = {
        "Provider": call.provider,
        "Service": call.service,
        "Policy": " v".join(filter(None, (call.policy, call.policy_version))),
        "Trace id": hex_trace_id(call.trace_id),
        "Span id": hex_span_id(call.span_id),
        "Response id": call.response_id,
    }
    return dialog_button(
        text,
        f"{title}: {named(call.model)}",
        html.Strong("Its cost is unknown" if call.cost_usd is None else f"Cost: ${call.cost_usd:f}"),
        html.Pre("\n".join(arithmetic)),
        html.Div("\n".join(f"{name}: {value}" for name, value in facts.items() if value), className="lines"),
    )


def _tokens(call: Call) -> int | None:
    counts = [count for count in (call.input_tokens, call.output_tokens) if count is not None]
    return sum(counts) if counts else None


def _token_meter(call: Call) -> Node:
    if not _tokens(call):
        return None
    parts: Counter[str] = Counter()
    for bucket, count in token_buckets(call).items():
        parts["cache" if bucket.startswith("cache") else bucket] += count
    # One element with hard colour stops is far quicker to draw than one for each part.
    edges = list(accumulate((100 * parts[part] / (parts.total() or 1) for part in _PARTS), initial=0.0))
    stops = [
        f"{colour} {low:.1f}% {high:.1f}%" for colour, (low, high) in zip(_PARTS.values(), pairwise(edges), strict=True)
    ]
    words = ", ".join(f"{parts[part]:,} {label_of(part).lower()}" for part in _PARTS)
    style = {"backgroundImage": f"linear-gradient(to right, {', '.join(stops)}, transparent 0)"}
    return html.Div(className="meter", style=style, title=words, role="img", **aria(label=words))


def _setting(call: Call) -> str:
    if not call.level:
        return " ".join([call.operation.replace("_", " "), call.route]).strip()
    budget = f", budget {call.budget_tokens:,}" if call.budget_tokens else ""
    cap = f", cap {call.max_output_tokens:,}" if call.max_output_tokens else ""
    return f"{call.level}{budget}{cap}"


def _ending(row: NumberedCall) -> str:
    call = row.call
    finish = "empty" if call.waste == "empty" else call.finish
    words = (finish, call.incomplete_reason, call.error_type, call.violation, "retry" if row.is_retry else "")
    return ", ".join(filter(None, words)).replace("_", " ")


def _ending_badges(row: NumberedCall) -> Node:
    violation = badge(row.call.violation.replace("_", " "), "bad") if row.call.violation else None
    return [finish_badge(row.call), " ", violation, badge("retry") if row.is_retry else None]


def _written_out(line: CostLine) -> str:
    cost = f"${line.cost_usd.normalize():f}"
    if line.rate_usd is None:
        return f"{line.part}: {cost}"
    part = line.part.replace("_", " ") + (f" of {line.model}" if line.model else "")
    return f"{line.quantity:,} {part} × ${line.rate_usd:f}/{_PER[line.per]} = {cost}"
