"""Plotly figures, as plain dictionaries because building graph objects costs more than the queries."""

import html as markup
from collections.abc import Iterable, Sequence
from typing import Any

from dash import dcc, html

from thinkmeter_dashboards.widgets import Node, aria

Trace = dict[str, Any]
# One grey reads on both the light and the dark background.
_INK, _RULE = "#7C838D", "rgba(128,136,148,0.18)"
AXES: dict[str, dict[str, Any]] = {
    "usd": {"tickprefix": "$", "tickformat": ",~r"},
    "ratio": {"tickformat": ".2~%"},
    "ms": {"ticksuffix": " s", "tickformat": ",~r"},
}


def text(label: str) -> str:
    """Plotly reads a subset of HTML in every label."""
    return markup.escape(label, quote=False)


def plotted(value: Any, unit: str) -> float | None:
    """Times are drawn in seconds."""
    return None if value is None else float(value) / (1000 if unit == "ms" else 1)


def graph(name: str, traces: Sequence[Trace], description: str, *, height: int = 250, **layout: Any) -> Node:
    """A point's `customdata` is the link that a click on it opens."""
    axis = {"gridcolor": _RULE, "zerolinecolor": _RULE, "automargin": True, "fixedrange": True, "ticklabelstandoff": 6}
    layout = {
        "height": height,
        "margin": {"l": 8, "r": 12, "t": 8, "b": 8},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"color": _INK, "family": "system-ui, sans-serif", "size": 12},
        "showlegend": False,
        "hovermode": "closest",
        # Even where both axes are fixed, or the end of a drag would count as a click.
        "dragmode": "zoom",
        **layout,
        "xaxis": {**axis, "showgrid": False, **layout.get("xaxis", {})},
        "yaxis": {**axis, "rangemode": "tozero", **layout.get("yaxis", {})},
    }
    chart = dcc.Graph(
        id={"chart": name},
        figure={"data": list(traces), "layout": layout},
        config={"displayModeBar": False, "responsive": True, "doubleClick": False, "showTips": False},
        style={"height": f"{height}px"},
    )
    return html.Div(chart, id=name, role="img", **aria(label=description))


def legend(entries: Iterable[tuple[str, str, str | None]]) -> Node:
    """From each entry's label, colour and link. Unlike Plotly's own, it wraps and can be reached by keyboard."""
    keys = [html.A(label, href=href, className="key", style={"--colour": colour}) for label, colour, href in entries]
    return html.P(keys, className="legend")
