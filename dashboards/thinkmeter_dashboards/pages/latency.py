"""How long calls take and how often they fail, by any dimension, and what accounts for a change."""

import math
from collections.abc import Sequence

from dash import html

from thinkmeter_analysis.alerts.answers import Answers
from thinkmeter_analysis.changes.explain import SUSPECTED, explain
from thinkmeter_analysis.changes.results import MetricChange
from thinkmeter_analysis.words import counted, duration
from thinkmeter_dashboards.columns import dimension_column, metric_column
from thinkmeter_dashboards.controls import option_chooser
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.groups import groups
from thinkmeter_dashboards.pages.asked import asked_chart, asked_first
from thinkmeter_dashboards.pages.latency_spread import against_reasoning, distribution
from thinkmeter_dashboards.pages.marks import marks_note, time_marks
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.time_charts import OverTime, over_time, time_chart
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, card, grid, label_of, notice, tile, tile_row, tiles
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.dimensions import DIMENSIONS, TIME_DIMENSIONS, check_dimension
from thinkmeter_schema.query.metrics import METRICS

_PERCENTILES = {f"p{percent}_latency_ms": f"p{percent}" for percent in (50, 95, 99)}
_MEDIAN, _FIRST_TOKEN = "p50_latency_ms", "p95_first_token_ms"
_RATES = ("error_rate", "timeout_rate")
_FIGURES = (*_PERCENTILES, _FIRST_TOKEN, *_RATES)


def render(view: View) -> list[Node]:
    chosen = next((name for name in _PERCENTILES if name == view.options.get("percentile")), "p95_latency_ms")
    by, marks, changes = _dimension(view), time_marks(view), _changes(view, chosen)
    causes = [change.cause for change in changes if change.cause and change.cause.dimension == by]
    blamed = [(group or None,) for cause in causes for group in cause.groups]

    def read(*metrics: str) -> OverTime:
        return over_time(view, *metrics, by=[by], including=blamed)

    def chart(metric: str, series: OverTime) -> Node:
        return time_chart(view, metric, series, title=f"{METRICS[metric].label} by {label_of(by).lower()}", marks=marks)

    timed = read(chosen, _FIRST_TOKEN)
    dimensions = {name: label_of(name) for name in ("level", *SUSPECTED, *DIMENSIONS, by)}
    actions = [
        option_chooser(view, "Split by", "by", by, dimensions),
        option_chooser(view, "Percentile", "percentile", chosen, _PERCENTILES),
        html.A("Slowest calls", href=view.link("calls", order="latency"), className="button"),
    ]
    return [
        _slow_calls(view),
        tiles(view, *asked_first(view, *_FIGURES)),
        _what_changed(view, changes),
        html.Div([*actions, marks_note(marks)], className="menus"),
        grid(
            asked_chart(view, (chosen, _FIRST_TOKEN, *_RATES, "failed_calls"), marks),
            chart(chosen, timed),
            *(chart(rate, read(rate)) for rate in _RATES),
            chart(_FIRST_TOKEN, timed),
            distribution(view, by, timed.series),
            against_reasoning(view, by, timed.series),
        ),
        _by_group(view, by, chosen),
    ]


def _dimension(view: View) -> str:
    by = view.options.get("by") or "level"
    check_dimension(by)
    if by in TIME_DIMENSIONS:
        raise Invalid(f"The charts already go by time. Split by something other than {by}, such as model.")
    return by


def _slow_calls(view: View) -> Node:
    """What the alert of a latency objective counts."""
    if not (given := view.options.get("slower_than_ms")):
        return None
    try:
        limit_ms = float(given)
    except ValueError:
        limit_ms = math.nan
    if not 0 <= limit_ms < math.inf:
        raise Invalid(f"slower_than_ms must be a number of milliseconds, not {given!r}")
    row = next(iter(Answers(view.workspace).rows(view.query.ask(), limit_ms)), {"slow": 0, "calls": 0})
    about = "Among answered and timed-out calls. A call that ends in an error has no latency."
    return tile_row(
        tile(f"Calls over {duration(limit_ms)}", f"{row['slow']:,}", f"of {counted(row['calls'], 'call')}", about)
    )


def _changes(view: View, percentile: str) -> list[MetricChange]:
    changes = [explain(view.reader, view.periods, metric) for metric in (percentile, *_RATES)]
    # Quick calls can get many times slower and still be below a high percentile.
    if changes[0].verdict == "no clear change" and percentile != _MEDIAN:
        median = explain(view.reader, view.periods, _MEDIAN)
        if median.verdict == "rose":
            changes.insert(1, median)
    return changes


def _what_changed(view: View, changes: Sequence[MetricChange]) -> Node:
    about = (
        "Each figure is compared within the range, and with the period before. A model, provider, task type or tenant "
        "is named only if it clearly accounts for at least half of a change."
    )
    items = [html.Li([change.sentence, *_evidence(view, change)]) for change in changes]
    # Daily totals still give the figures, but neither the hours of a change nor a tenant's latency.
    is_limited = view.reader.has_expired(min(view.previous.start, view.query.start))
    text = "Some single calls have expired. For that time, only daily totals are compared and searched."
    return card("What changed", notice(text) if is_limited else None, html.Ul(items, className="sentences"), help=about)


def _evidence(view: View, change: MetricChange) -> list[Node]:
    shown: dict[str, object] = {"percentile": change.metric} if change.metric in _PERCENTILES else {}
    period = {"from": change.start, "to": change.end} if change.against == "rest of range" else {}
    if (cause := change.cause) is None:
        return [" ", html.A("See that time", href=view.link(None, shown | period))] if period else []
    links: list[Node] = []
    if cause.dimension != view.options.get("by"):
        split = view.link(None, shown | {"by": cause.dimension})
        links = [" ", html.A(f"Split by {label_of(cause.dimension).lower()}", href=split)]
    if cause.after is not None:
        only = view.link(None, shown | period | {cause.dimension: cause.groups})
        links += [" · " if links else " ", html.A("See only these calls", href=only)]
    return links


@notes_expiry
def _by_group(view: View, by: str, percentile: str) -> Node:
    metrics = ("calls", *_FIGURES)
    columns = [dimension_column(view, by), *(metric_column(name, pinned=name == percentile) for name in metrics)]
    rows = groups(view, [by], metrics)
    name = label_of(by).lower()
    order = "level" if by == "level" else "calls"
    listed = table(view, f"Latency by {name}", columns, rows, order=order, is_descending=by != "level")
    return card(f"By {name}", listed)
