"""Two charts of how latency is spread over single calls."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from thinkmeter.fields import Work
from thinkmeter_analysis.words import counted, duration, named
from thinkmeter_dashboards import charts
from thinkmeter_dashboards.colours import GREY
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.time_charts import Series
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, card, empty, note, task_link, when
from thinkmeter_schema.query.answers import histograms
from thinkmeter_schema.query.measures import middle_of
from thinkmeter_schema.query.query import OTHERS, Query
from thinkmeter_schema.reads.latency_sample import LatencySample, SampledCall, SampleSize, latency_sample
from thinkmeter_schema.times import from_microseconds

_BINS_PER_STEP = 12
_SAMPLE = SampleSize(slowest=100, slowest_of_each=15, others=500)
_REST = Series("All others", GREY, None, {})


def _by_group(by: str, series: Sequence[Series]) -> dict[str, Series]:
    """The groups of the time charts, so that all charts have the same colours."""
    return {next(iter(one.rows.values()))[by] or "": one for one in series}


def _split(view: View, by: str, groups: Iterable[str]) -> Query:
    return replace(view.query.ask(by=[by]), apart=[(group,) for group in groups if group != OTHERS])


@notes_expiry
def distribution(view: View, by: str, series: Sequence[Series]) -> Node:
    title, groups = "Distribution", _by_group(by, series)
    found = histograms(view.reader, _split(view, by, groups), "latency")
    drawn = [(one, bins) for group, one in groups.items() if (bins := found.get((group or None,)))]
    if not drawn:
        return card(title, empty("Nothing is known for this range."))
    traces = [_steps(one, bins) for one, bins in drawn]
    xaxis = charts.AXES["ms"] | {"type": "log", "dtick": 1}
    return card(
        title,
        charts.graph("distribution", traces, title, xaxis=xaxis, yaxis=charts.AXES["ratio"]),
        charts.legend((one.label, one.colour, one.link) for one, _ in drawn),
        help="For each group, the share of its calls that took this long.",
    )


def _steps(series: Series, bins: dict[int, int]) -> charts.Trace:
    steps: Counter[int] = Counter()
    for number, count in bins.items():
        steps[number // _BINS_PER_STEP] += count
    places = range(min(steps) - 1, max(steps) + 2)
    times_ms = [middle_of(place * _BINS_PER_STEP + _BINS_PER_STEP // 2) / 1000 for place in places]
    return {
        "type": "scatter",
        "mode": "lines",
        "name": charts.text(series.label),
        "x": [time_ms / 1000 for time_ms in times_ms],
        "y": [steps[place] / steps.total() for place in places],
        "hovertext": [
            f"{counted(steps[place], 'call')} near {duration(ms)}" for place, ms in zip(places, times_ms, strict=True)
        ],
        "hovertemplate": "%{fullData.name}: %{hovertext}<extra></extra>",
        "line": {"color": series.colour, "shape": "hvh", "width": 1.5},
    }


@notes_expiry
def against_reasoning(view: View, by: str, series: Sequence[Series]) -> Node:
    title, groups = "Latency against reasoning", _by_group(by, series)
    sample = latency_sample(view.reader, _split(view, by, groups), _SAMPLE)
    if not sample.total:
        return card(title, empty("Nothing is known for this range."))
    calls: dict[tuple[str, bool], list[SampledCall]] = defaultdict(list)
    for call in (*sample.others, *sample.slowest_of_each, *sample.slowest):
        calls[call.group if call.group in groups else OTHERS, call.reasoning_tokens is not None].append(call)
    traces = [_dots(view, groups.get(group, _REST), own) for (group, _), own in calls.items()]
    axes: dict[str, Any] = {
        "xaxis": {"title": {"text": "Reasoning tokens", "font": {"size": 12}, "standoff": 4}, "nticks": 4},
        # On a plain scale, quick calls that get ten times slower would still lie on the axis.
        "yaxis": charts.AXES["ms"] | {"type": "log", "dtick": 1},
    }
    # A call that timed out has no counts, and is often among the slowest.
    if not all(is_known for _, is_known in calls):
        axes["xaxis"] |= {"domain": [0.2, 1], "visible": any(is_known for _, is_known in calls)}
        axes["xaxis2"] = {"domain": [0, 0.12], "type": "category", "fixedrange": True, "showgrid": False}
        axes["yaxis"] = axes["yaxis"] | {"anchor": "x2"}
    drawn = {group for group, _ in calls}
    shown = [one for group, one in ({**groups, OTHERS: groups.get(OTHERS, _REST)}).items() if group in drawn]
    return card(
        title,
        charts.graph("latency-against-reasoning", traces, title, **axes),
        charts.legend((one.label, one.colour, one.link) for one in shown),
        note(_how_sampled(sample)),
        help="Each dot is a call, placed by its reasoning tokens and its latency. Click one to open its task.",
    )


def _dots(view: View, series: Series, calls: Sequence[SampledCall]) -> charts.Trace:
    """Either all of the calls have a count of reasoning tokens, or none has."""
    is_known = calls[0].reasoning_tokens is not None
    return {
        "type": "scatter",
        "mode": "markers",
        "xaxis": "x" if is_known else "x2",
        "x": [call.reasoning_tokens if is_known else "unknown" for call in calls],
        "y": [call.latency_us / 1e6 for call in calls],
        "hovertext": [
            f"{charts.text(named(call.model))}: {duration(call.latency_us / 1000)}<br>"
            + when(view, from_microseconds(call.started_us))
            for call in calls
        ],
        "hoverinfo": "text",
        "customdata": [_link(view, call) for call in calls],
        "marker": {"color": series.colour, "size": 5, "opacity": 0.7},
    }


def _link(view: View, call: SampledCall) -> str:
    work = Work(task_id=call.task_id, task_type=call.task_type, tenant=call.tenant, environment=call.environment)
    start, end = (from_microseconds(call.started_us + later).isoformat() for later in (0, 1))
    return task_link(work) or view.link("calls", {"from": start, "to": end, "time": None})


def _how_sampled(sample: LatencySample) -> str:
    if len(sample.slowest) + len(sample.slowest_of_each) + len(sample.others) >= sample.total:
        return f"Every call of the range that has a latency: {sample.total:,}."
    return (
        f"Of {sample.total:,} calls, the {_SAMPLE.slowest} slowest, the {_SAMPLE.slowest_of_each} slowest of each "
        f"named group, and {len(sample.others):,} others at random from the whole range. Timeouts are ranked apart."
    )
