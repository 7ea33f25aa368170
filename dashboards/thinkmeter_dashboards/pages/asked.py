"""The figures that a link asks for by name, so that it opens what an alert or a sentence said."""

from collections.abc import Collection, Sequence

from thinkmeter_dashboards.time_charts import Mark, over_time, time_chart
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node
from thinkmeter_schema.query.dimensions import unknown
from thinkmeter_schema.query.metrics import IMPLIED_GROUPS, METRICS


def asked_figures(view: View) -> list[str]:
    names = [name.strip() for name in view.options.get("figures", "").split(",") if name.strip()]
    if wrong := [name for name in names if name not in METRICS]:
        raise unknown("metric", wrong[0], METRICS)
    return [IMPLIED_GROUPS[name][0] if name in IMPLIED_GROUPS else name for name in names]


def asked_first(view: View, *usual: str) -> list[str]:
    return list(dict.fromkeys([*asked_figures(view), *usual]))


def asked_chart(view: View, charted: Collection[str], marks: Sequence[Mark]) -> Node:
    """Of the first figure, unless the page has one already."""
    metric = next(iter(asked_figures(view)), None)
    if metric is None or metric in charted:
        return None
    return time_chart(view, metric, over_time(view, metric), bars=METRICS[metric].is_sum, marks=marks, wide=True)
