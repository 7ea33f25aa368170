"""One task: why it cost what it did."""

from collections import Counter
from datetime import datetime, timedelta
from itertools import accumulate, pairwise
from urllib.parse import quote, urlencode

from dash import html

from thinkmeter_analysis.advice.doctor import diagnose
from thinkmeter_analysis.tasks.audit import cost_lines, token_buckets
from thinkmeter_analysis.words import counted, duration, in_unit, named
from thinkmeter_dashboards import charts
from thinkmeter_dashboards.pages.calls import finish_badge
from thinkmeter_dashboards.pages.tasks import outcome_badge
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import (
    Column,
    Node,
    badge,
    card,
    field,
    form,
    label_of,
    note,
    option_chooser,
    select,
    table,
    task_link,
    tile,
    tile_row,
    when,
)
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.dimensions import level_order
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.reads.listings import AmbiguousTask, task_with_calls
from thinkmeter_schema.rows import IDENTITY

PAGE_CALLS = 30
_PARTS = {"input": charts.SKY, "cache": charts.GREY, "reasoning": charts.ORANGE, "visible_output": charts.GREEN}
_SHOWN = {"time": "All, in order", "cost": "Dearest first", "wasted": "Only wasted"}
_LABELS = ("task_type", "tenant", "team", "user", "policy", "policy_version", "service", "environment")


def render(view: View) -> list[Node]:
    try:
        task = task_with_calls(view.workspace.store, view.options.get("id", ""), dict(view.filters))
    except AmbiguousTask as error:
        columns = [Column("task_id", "Task", link=task_link), *map(Column, (*IDENTITY, "started_at"))]
        return [card("Several tasks have this id", table(view, "Candidates", columns, error.candidates))]
    identity = {name: task[name] or "" for name in IDENTITY}
    calls = [call | {"number": number} for number, call in enumerate(task["calls"], 1)]
    shown, controls = _page_of(view, calls)
    return [
        _heading(view, task, identity),
        tile_row(
            tile("Cost", in_unit(task["cost_usd"], "usd"), f"Exactly {task['cost_usd']:f}" if task["cost_usd"] else ""),
            tile(
                "Wasted",
                in_unit(task["wasted_cost_usd"], "usd"),
                counted(sum(bool(call["waste"]) for call in calls), "call"),
            ),
            tile("Retries and fallbacks", in_unit(task["retry_cost_usd"], "usd")),
            tile(
                "Calls",
                f"{len(calls):,}",
                f"{task['unpriced_calls']} unpriced, {task['unknown_usage_calls']} without usage",
            ),
            tile(
                "Duration", duration(_offset_s(task, task["ended_at"]) * 1000), f"From {when(view, task['started_at'])}"
            ),
        ),
        _findings(calls),
        card("Timeline", *_timeline(task, shown), action=controls) if calls else None,
        card("Calls", _calls(view, shown, task, identity)),
        _outcome(view, task, identity),
    ]


def _offset_s(task: Row, moment: datetime) -> float:
    return float((moment - task["started_at"]).total_seconds())


def _heading(view: View, task: Row, identity: dict[str, str]) -> Node:
    labels = {name: task[name] for name in _LABELS} | {
        f"tag.{name}": value for name, value in (task["tags"] or {}).items()
    }
    chips = [
        html.A(f"{label_of(name)}: {value}", href=f"/ui/tasks?{urlencode({name: value})}", className="chip")
        for name, value in labels.items()
        if value
    ]
    links = [
        html.A(
            "Export audit record",
            href=f"/api/v1/exports/task?{urlencode({'id': task['task_id'], **identity})}",
            className="button",
        )
    ]
    if trace_url := view.workspace.settings.trace_url:
        links.append(
            html.A(
                "Open trace",
                href=trace_url.replace("{trace_id}", task["trace_id"]),
                className="button",
                rel="noreferrer",
            )
        )
    return card(
        task["task_id"],
        html.Div([outcome_badge(task), *chips], className="menus"),
        action=html.Div(links, className="menus"),
    )


def _page_of(view: View, calls: list[Row]) -> tuple[list[Row], Node]:
    choice, cursor = view.options.get("show", "time"), view.options.get("cursor") or "0"
    if not cursor.isdecimal():
        raise Invalid("cursor must be a number")
    chosen = [call for call in calls if call["waste"]] if choice == "wasted" else calls
    chosen = sorted(chosen, key=lambda call: -(call["cost_usd"] or 0)) if choice == "cost" else chosen
    first = int(cursor)
    places = {
        "Earlier": max(0, first - PAGE_CALLS) if first else None,
        "Later": first + PAGE_CALLS if first + PAGE_CALLS < len(chosen) else None,
    }
    buttons = [
        html.A(label, href=view.link(cursor=place), className="button")
        for label, place in places.items()
        if place is not None
    ]
    where = note(f"{first + 1:,} to {min(len(chosen), first + PAGE_CALLS):,} of {len(chosen):,}") if buttons else None
    return chosen[first : first + PAGE_CALLS], html.Div(
        [where, *buttons, option_chooser(view, "Show", "show", choice, _SHOWN)], className="menus"
    )


def _timeline(task: Row, calls: list[Row]) -> list[Node]:
    if not calls:
        return [note("No such calls.")]
    names = {call["step"] for call in calls}
    start, end = min(call["started_at"] for call in calls), max(call["ended_at"] for call in calls)
    steps = [
        step
        for step in task["steps"]
        if step["step"] in names and step["started_at"] <= end and step["ended_at"] >= start
    ]
    bars = [(step, f"Step {step['step']} · {named(step['service'])}", charts.GREY) for step in steps[:PAGE_CALLS]]
    bars += [
        (
            call,
            f"{call['number']}. {call['step'] or named(call['model'])} · {named(call['service'])}",
            charts.level_colour(call["level"]),
        )
        for call in calls
    ]
    bars.sort(key=lambda bar: bar[0]["started_at"])
    lengths_s = [(row["ended_at"] - row["started_at"]).total_seconds() for row, _, _ in bars]
    trace = {
        "type": "bar",
        "orientation": "h",
        "y": list(range(len(bars))),
        "base": [_offset_s(task, row["started_at"]) for row, _, _ in bars],
        "x": lengths_s,
        "marker": {
            "color": [colour for _, _, colour in bars],
            "pattern": {"shape": ["x" if row.get("waste") else "" for row, _, _ in bars]},
        },
        "hovertext": [
            f"{charts.text(label)}: {duration(length * 1000)}"
            for (_, label, _), length in zip(bars, lengths_s, strict=True)
        ],
        "hoverinfo": "text",
    }
    labels = {
        "tickvals": trace["y"],
        "ticktext": [charts.text(label[:32]) for _, label, _ in bars],
        "autorange": "reversed",
        "showgrid": False,
    }
    chart = charts.graph(
        "timeline",
        [trace],
        "The task's calls in time",
        height=50 + 16 * len(bars),
        xaxis=charts.AXES["ms"] | {"showgrid": True},
        yaxis=labels,
    )
    levels = [
        (level, charts.level_colour(level), None)
        for level in sorted({call["level"] for call in calls}, key=level_order)
    ]
    return [chart, charts.legend(levels), note("Hatched calls were wasted.")]


def _calls(view: View, calls: list[Row], task: Row, identity: dict[str, str]) -> Node:
    most = max((sum(token_buckets(call).values()) for call in calls), default=0)

    def tokens(call: Row) -> Node:
        if call["input_tokens"] is None and call["output_tokens"] is None:
            return "unknown" if call["cost_usd"] is None else "none"
        parts: Counter[str] = Counter()
        for bucket, count in token_buckets(call).items():
            parts["cache" if bucket.startswith("cache") else bucket] += count
        # One element with hard colour stops is far quicker to draw than one for each part.
        edges = list(accumulate((100 * parts[part] / (most or 1) for part in _PARTS), initial=0.0))
        stops = [
            f"{colour} {low:.1f}% {high:.1f}%"
            for colour, (low, high) in zip(_PARTS.values(), pairwise(edges), strict=True)
        ]
        words = ", ".join(f"{parts[part]:,} {label_of(part).lower()}" for part in _PARTS)
        style = {"backgroundImage": f"linear-gradient(to right, {', '.join(stops)}, transparent 0)"}
        return html.Div(className="meter", style=style, title=words, role="img")

    def setting(call: Row) -> str:
        budget = f", budget {call['budget_tokens']:,}" if call["budget_tokens"] else ""
        cap = f", cap {call['max_output_tokens']:,}" if call["max_output_tokens"] else ""
        return f"{call['level']}{budget}{cap}"

    columns = [
        Column("number", "#"),
        Column("step"),
        Column("model"),
        Column(
            "policy_version",
            "Policy",
            show=lambda call: " v".join(filter(None, (call["policy"], call["policy_version"]))),
        ),
        Column("level", show=setting),
        Column("", "Tokens", show=tokens),
        Column(
            "finish",
            show=lambda call: [
                finish_badge(call),
                call["violation"] and badge(call["violation"].replace("_", " "), "bad"),
            ],
        ),
        Column("latency_ms", "Latency", "ms"),
        Column("", "Arithmetic", show=lambda call: html.Div(_arithmetic(call), className="lines")),
        Column("cost_usd", "Cost", "usd"),
    ]
    period = {"from": task["started_at"].isoformat(), "to": (task["ended_at"] + timedelta(seconds=1)).isoformat()}
    download = f"/api/v1/exports/calls?{urlencode({'task_id': task['task_id'], **identity, **period})}"
    listed = table(
        view,
        "Calls",
        columns,
        calls,
        tone=lambda call: "bad" if call["waste"] else "",
        download=download,
        nothing="No calls.",
    )
    return html.Div([charts.legend((label_of(part), colour, None) for part, colour in _PARTS.items()), listed])


def _arithmetic(call: Row) -> str:
    lines = [
        f"{line['quantity']:,} {line['part'].replace('_', ' ')} × "
        f"${line['rate_usd']:f}/{'M' if line['per'] > 1000 else 'k'} = ${line['cost_usd'].normalize():f}"
        if line["quantity"]
        else f"{line['part']}: ${line['cost_usd'].normalize():f}"
        for line in cost_lines(call)
    ]
    unknown = "no usage, so no cost" if call["input_tokens"] is None else "no price for this model"
    source = (
        f"Source: {call['cost_source']}"
        if call["cost_source"]
        else unknown
        if call["cost_usd"] is None
        else "rejected, so not billed"
    )
    return "\n".join([*lines, source])


def _findings(calls: list[Row]) -> Node:
    found = Counter(
        (finding.level, finding.message)
        for call in calls
        for finding in diagnose(call)
        if finding.check != "summary" or len(calls) == 1
    )
    items = [
        html.Li([badge(level, "bad" if level == "problem" else ""), f" {message} ({counted(count, 'call')})"])
        for (level, message), count in sorted(found.items(), reverse=True)[:10]
    ]
    return card("Doctor's findings", html.Ul(items, className="sentences")) if items else None


def _outcome(view: View, task: Row, identity: dict[str, str]) -> Node:
    columns = [
        Column("at", "When"),
        *map(Column, ("service", "by", "outcome", "review", "score", "error_type", "note")),
    ]
    fields = [
        select("Outcome", "outcome", {"": "Keep", "success": "Success", "failure": "Failure"}),
        select("Review", "review", {"": "Keep", "needed": "Needed", "done": "Done", "none": "None"}),
        field("Score", "score", inputMode="numeric"),
        field("Note", "note"),
    ]
    path = f"/api/v1/tasks/{quote(task['task_id'], safe='')}/outcome?{urlencode(identity)}"
    history = table(
        view, "Outcome history", columns, task["history"], nothing="The outcome was inferred from the trace."
    )
    return card("Outcome", history, form("Record", fields, post=path))
