"""Metrics over the view's range. A click on a point opens its figure, and a drag zooms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from thinkmeter_analysis.words import known_figure, named
from thinkmeter_dashboards import charts
from thinkmeter_dashboards.colours import BLUE, GREY, group_colours
from thinkmeter_dashboards.expiry import expiry_note
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, card, empty, note, when
from thinkmeter_schema.query.answers import Key, largest_groups, partial_metrics
from thinkmeter_schema.query.dimensions import level_order
from thinkmeter_schema.query.measures import SUMS
from thinkmeter_schema.query.metrics import METRICS, Row, with_left_out
from thinkmeter_schema.query.query import OTHERS

MOST_SERIES = 8
_OTHERS_COLOUR = "#B4B9C1"
_PERIODS = {"minute": 60_000, "hour": 3_600_000, "day": 86_400_000, "month": "M1"}


class Mark(NamedTuple):
    at: datetime
    symbol: str
    text: str
    link: str | None = None
    row: int = 0
    """How many symbols stand above it."""


class Series(NamedTuple):
    label: str
    colour: str
    link: str | None
    rows: dict[str, Row]
    """By step of the time axis."""


@dataclass(frozen=True)
class OverTime:
    by: Sequence[str]
    series: list[Series]
    caption: str = ""


def over_time(view: View, *metrics: str, by: Sequence[str] = (), including: Sequence[Key] = ()) -> OverTime:
    """The groups that are `including` or have most of the first metric in all, and then the rest as one."""
    if not by:
        steps = {row[view.bucket]: row for row in view.rows(*metrics, by=[view.bucket])}
        return OverTime(by, [Series("", BLUE, view.link(), steps)])
    first = METRICS[metrics[0]]
    # For a rate that is what it counts, such as errors. A percentile has no total, so the busiest groups stand in.
    of, measure = (first.of, first.needs[0]) if first.of in SUMS else ("calls", "calls")
    largest = largest_groups(view.reader, view.query.ask(by=by), of, {measure: 1}, MOST_SERIES + 1)
    apart = list(dict.fromkeys([*including, *largest]))[:MOST_SERIES]
    rows: dict[Key, dict[str, Row]] = {}
    for row in view.workspace.rows(
        replace(view.query.ask(*with_left_out(metrics), by=(view.bucket, *by)), apart=apart)
    ):
        rows.setdefault(tuple(row[name] for name in by), {})[row[view.bucket]] = row
    groups = [group for group in apart if group in rows]
    if tuple(by) == ("level",):
        groups.sort(key=lambda group: level_order(group[0]))
    series = [
        Series(_label(group), colour, view.narrowed(dict(zip(by, group, strict=True)), by), rows[group])
        for group, colour in zip(groups, group_colours(view, by, groups), strict=True)
    ]
    if (others := rows.get((OTHERS,) * len(by))) is None:
        return OverTime(by, series)
    ranking = f"most {measure.replace('_', ' ').replace('incomplete', 'incomplete answers')}"
    added = [_label(group) for group in groups if group not in largest[:MOST_SERIES]]
    first_named = f"{', '.join(added)}, the" if added else "The"
    caption = f"{first_named} {len(groups) - len(added)} with {ranking} in this range, and all others as one."
    return OverTime(by, [*series, Series("All others", _OTHERS_COLOUR, None, others)], caption)


def _label(group: Key) -> str:
    """A second name is a policy's version."""
    return " v".join(named(value) for place, value in enumerate(group) if value or not place)


def time_chart(
    view: View,
    metric: str,
    read: OverTime,
    *,
    title: str = "",
    bars: bool = False,
    marks: Sequence[Mark] = (),
    wide: bool = False,
) -> Node:
    """A card. Where nothing is known, a line has a gap."""
    about = METRICS[metric]
    title = title or about.label
    is_partial = partial_metrics(view.reader, view.query.ask(metric, by=(view.bucket, *read.by)))
    expired = expiry_note(view) if is_partial else None
    known = [series for series in read.series if any(row[metric] is not None for row in series.rows.values())]
    if not known:
        return card(title, expired, empty("Nothing is known for this range."), help=about.help, wide=wide)
    ranges = list(view.buckets.values())
    starts = [when(view, start) for start, _ in ranges]
    chart = charts.graph(
        metric,
        [_trace(view, metric, series, starts, bars) for series in known],
        f"{title} over time",
        barmode="stack",
        xaxis={
            "type": "date",
            "range": [starts[0], when(view, ranges[-1][1])],
            "fixedrange": False,
            "ticklabelmode": "period" if view.bucket in ("day", "month") else "instant",
        },
        yaxis=charts.AXES.get(about.unit, {}),
        meta=[_step(view, start, end) for start, end in ranges],
        **_marks(view, marks),
    )
    legend = charts.legend((series.label, series.colour, series.link) for series in known) if known[0].label else None
    caption = note(read.caption) if read.caption else None
    return card(title, expired, chart, legend, caption, help=about.help, wide=wide)


def _trace(view: View, metric: str, series: Series, starts: Sequence[str], bars: bool) -> charts.Trace:
    """Its `meta` is the series' link. With a step's range it makes a point's link, which is much less to send."""
    values = [series.rows[step][metric] if step in series.rows else None for step in view.buckets]
    line = {"type": "scatter", "mode": "lines+markers", "line": {"width": 2}, "cliponaxis": False}
    return ({"type": "bar"} if bars else line) | {
        "name": charts.text(series.label) if series.label else "",
        "meta": series.link,
        "x": starts,
        "xperiod": _PERIODS[view.bucket],
        "xperiodalignment": "middle",
        "y": [charts.plotted(value, METRICS[metric].unit) for value in values],
        "hovertext": [
            None if value is None else known_figure(metric, series.rows[step])
            for step, value in zip(view.buckets, values, strict=True)
        ],
        "hovertemplate": "%{fullData.name} %{hovertext}<br>%{x}<extra></extra>",
        "marker": {"color": series.colour} | ({} if bars else {"size": 5}),
    }


def _step(view: View, start: datetime, end: datetime) -> dict[str, str]:
    """The first and last steps may reach outside the range, and then count only what is inside it."""
    inside = {"from": max(start, view.query.start), "to": min(end, view.query.end)}
    ends = {name: moment.astimezone(view.zone).isoformat() for name, moment in inside.items()}
    return ends | {"middle": when(view, start + (end - start) / 2)}


def _marks(view: View, marks: Sequence[Mark]) -> dict[str, Any]:
    line = {"type": "line", "y0": 0, "y1": 1, "yref": "paper", "line": {"color": GREY, "width": 1, "dash": "dot"}}
    label = {"y": 1, "yref": "paper", "yanchor": "top", "showarrow": False}
    return {
        "shapes": [line | {"x0": when(view, mark.at), "x1": when(view, mark.at)} for mark in marks],
        "annotations": [
            label
            | {"x": when(view, mark.at), "text": mark.symbol, "hovertext": charts.text(mark.text), "name": mark.link}
            | {"yshift": -14 * mark.row}
            for mark in marks
        ],
    }
