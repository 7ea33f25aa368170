"""How long calls take, at which level, and what changed around then."""

from collections import Counter, defaultdict
from typing import Any

from dash import html

from thinkmeter_analysis.alerts.records import AlertRecords
from thinkmeter_analysis.alerts.results import describe
from thinkmeter_analysis.words import duration, named
from thinkmeter_dashboards import charts, colours
from thinkmeter_dashboards.columns import dimension_column, metric_column
from thinkmeter_dashboards.controls import option_chooser
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.time_charts import Mark, over_time, time_chart
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, card, empty, grid, note, task_link, tiles
from thinkmeter_schema.query.answers import histograms
from thinkmeter_schema.query.dimensions import level_order
from thinkmeter_schema.query.measures import middle_of
from thinkmeter_schema.reads.calls import latest_reasoning_calls
from thinkmeter_schema.rows import Call

_PERCENTILES = {f"p{percent}_latency_ms": f"p{percent}" for percent in (50, 95, 99)}
_BINS_PER_STEP = 12
_SCATTER_CALLS = 400
_MAX_MARKS = 30


def render(view: View) -> list[Node]:
    chosen = next((name for name in _PERCENTILES if name == view.options.get("percentile")), "p95_latency_ms")
    by, marks = ["level"], _marks(view)
    timed, failed = over_time(view, chosen, "p95_first_token_ms", by=by), over_time(view, "timeout_rate", "error_rate")
    figures = (*_PERCENTILES, "p95_first_token_ms", "timeout_rate", "error_rate")
    actions = [
        option_chooser(view, "Percentile", "percentile", chosen, _PERCENTILES),
        html.A("Slowest calls", href=view.link("calls", order="latency"), className="button"),
    ]
    return [
        tiles(view, *figures),
        html.Div([*actions, note("On the time axes, ◆ is a new policy version and ▲ an alert.")], className="menus"),
        grid(
            time_chart(view, chosen, timed, title=f"{_PERCENTILES[chosen]} latency by level", marks=marks),
            time_chart(view, "p95_first_token_ms", timed, title="p95 time to first visible token", marks=marks),
            _distribution(view),
            _against_reasoning(view),
            time_chart(view, "timeout_rate", failed, marks=marks),
            time_chart(view, "error_rate", failed, marks=marks),
        ),
        _level_table(view, ("calls", *figures)),
    ]


@notes_expiry
def _level_table(view: View, metrics: tuple[str, ...]) -> Node:
    columns = [dimension_column(view, "level"), *map(metric_column, metrics)]
    return card("By level", table(view, "Latency by level", columns, view.rows(*metrics, by=["level"])))


def _marks(view: View) -> list[Mark]:
    by = ("policy", "policy_version")
    known = {(row["policy"], row["policy_version"]) for row in view.workspace.rows(view.previous.ask("calls", by=by))}
    first_seen, marks = {policy: "" for policy, _ in known}, []
    for row in view.over_time("calls", by=by):
        version, bucket = (row["policy"], row["policy_version"]), row[view.bucket]
        if version not in known and first_seen.setdefault(row["policy"], bucket) != bucket and bucket in view.buckets:
            marks.append(
                Mark(view.buckets[bucket][0], "◆", f"{named(row['policy'])} version {named(row['policy_version'])}")
            )
        known.add(version)
    for alert in AlertRecords(view.workspace.store).fired_during(view.query):
        marks.append(Mark(alert.evaluated_at, "▲", f"{alert.rule} {describe(alert.finding.labels)}"))
    return marks[:_MAX_MARKS]


def _by_level(view: View, title: str, traces: dict[str | None, charts.Trace], about: str, **layout: Any) -> Node:
    if not traces:
        return card(title, empty("Nothing is known for this range."))
    levels = sorted(traces, key=level_order)
    entries = [(named(level), colours.level_colour(level), view.link(level=level or "")) for level in levels]
    drawn = [traces[level] | {"type": "scatter", "hoverinfo": "text"} for level in levels]
    return card(
        title, charts.graph(title.lower().replace(" ", "-"), drawn, title, **layout), charts.legend(entries), help=about
    )


@notes_expiry
def _distribution(view: View) -> Node:
    traces: dict[str | None, charts.Trace] = {}
    for (level,), bins in histograms(view.reader, view.query.ask(by=["level"]), "latency").items():
        steps: Counter[int] = Counter()
        for number, count in bins.items():
            steps[number // _BINS_PER_STEP] += count
        if total := steps.total():
            places = range(min(steps) - 1, max(steps) + 2)
            times_ms = [middle_of(place * _BINS_PER_STEP + _BINS_PER_STEP // 2) / 1000 for place in places]
            traces[level] = {
                "x": [time_ms / 1000 for time_ms in times_ms],
                "y": [steps[place] / total for place in places],
                "hovertext": [
                    f"{steps[place]:,} calls near {duration(ms)}" for place, ms in zip(places, times_ms, strict=True)
                ],
                "mode": "lines",
                "line": {"color": colours.level_colour(level), "shape": "hvh", "width": 1.5},
            }
    xaxis = charts.AXES["ms"] | {"type": "log", "dtick": 1}
    return _by_level(
        view,
        "Distribution",
        traces,
        "The share of each level's calls that took this long.",
        xaxis=xaxis,
        yaxis=charts.AXES["ratio"],
    )


@notes_expiry
def _against_reasoning(view: View) -> Node:
    by_level: dict[str, list[Call]] = defaultdict(list)
    for call in latest_reasoning_calls(view.reader, view.query, _SCATTER_CALLS):
        by_level[call.level].append(call)
    traces: dict[str | None, charts.Trace] = {
        level: {
            "x": [call.reasoning_tokens for call in calls],
            "y": [call.duration_ms / 1000 for call in calls],
            "hovertext": [f"{charts.text(call.model)}: {duration(call.duration_ms)}" for call in calls],
            "customdata": [task_link(call) for call in calls],
            "mode": "markers",
            "marker": {"color": colours.level_colour(level), "size": 5, "opacity": 0.7},
        }
        for level, calls in by_level.items()
    }
    about = f"The latest {_SCATTER_CALLS} calls of the range. Click one to open its task."
    return _by_level(
        view,
        "Latency against reasoning",
        traces,
        about,
        xaxis={"ticksuffix": " tokens", "nticks": 4},
        yaxis=charts.AXES["ms"],
    )
