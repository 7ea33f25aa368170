"""What was spent, on what, why it changed, and where the month will end."""

from datetime import timedelta
from decimal import Decimal
from urllib.parse import urlencode

from dash import html

from thinkmeter_analysis.finance import forecast
from thinkmeter_analysis.finance.statements import UNATTRIBUTED
from thinkmeter_analysis.finance.unpriced import unpriced_models
from thinkmeter_analysis.finance.waterfall import CAUSES, waterfall
from thinkmeter_analysis.words import counted, dollars, in_unit, named
from thinkmeter_dashboards import charts
from thinkmeter_dashboards.view import ROOT, View
from thinkmeter_dashboards.widgets import (
    UNCOSTED,
    Column,
    Node,
    badge,
    card,
    change,
    code,
    dimension_column,
    grid,
    label_of,
    metric_column,
    note,
    option_chooser,
    table,
    tiles,
)
from thinkmeter_schema.query.dimensions import DIMENSIONS
from thinkmeter_schema.query.metrics import METRICS, Row

_PARTS = ("input_cost_usd", "cache_cost_usd", "reasoning_cost_usd", "visible_output_cost_usd", "fee_cost_usd")
_SOURCES = {
    "reported": "The provider's own figure",
    "contract": "Your [[prices]]",
    "list": "The public price list",
    "estimate": "No exact price for the tier, model or fee",
    "partial": "A lower bound, from partial usage",
}


def render(view: View) -> list[Node]:
    view.including_replay()
    by = view.options.get("by") or "team"
    return [
        tiles(view, "cost_usd", "reasoning_cost_share", "wasted_cost_usd", "cache_savings_usd", "calls"),
        _unpriced(view),
        grid(
            charts.time_chart(
                view,
                "cost_usd",
                view.over_time("cost_usd", by=[by]),
                [by],
                title=f"Spend by {label_of(by).lower()}",
                bars=True,
            ),
            _waterfall(view),
            pairs=True,
        ),
        _breakdown(view, by, view.options.get("then", "")),
        _budgets(view),
        grid(_parts(view), _waste(view), _sources(view)),
    ]


def _breakdown(view: View, by: str, then: str) -> Node:
    names = list(dict.fromkeys(filter(None, (by, then))))
    choices = {name: label_of(name) for name in (*DIMENSIONS, *view.workspace.tag_names())}
    metrics = ("cost_usd", "reasoning_cost_share", "wasted_cost_usd", "calls", *UNCOSTED)
    rows = {tuple(row[name] for name in names): row for row in view.rows(*metrics, by=names)}
    for earlier in view.workspace.rows(view.previous.ask("cost_usd", by=names)):
        gone = earlier | {"cost_usd": Decimal(), "calls": 0}
        rows.setdefault(tuple(earlier[name] for name in names), gone)["previous_usd"] = earlier["cost_usd"]
    month = f"{min(view.query.end.astimezone(view.zone) - timedelta(seconds=1), view.now.astimezone(view.zone)):%Y-%m}"
    columns = [
        *(dimension_column(view, name) for name in names),
        metric_column("cost_usd"),
        Column("previous_usd", "Previous period", "usd"),
        Column("", "Change", "text", show=lambda row: change(row["cost_usd"], row.get("previous_usd"), "usd")),
        *map(metric_column, metrics[1:]),
    ]
    if by in ("team", "tenant"):
        columns.append(
            Column("", "Chargeback", show=lambda row: "Statement", link=lambda row: _statement_link(month, by, row))
        )
    menus = [
        option_chooser(view, "By", "by", by, choices),
        option_chooser(view, "Then by", "then", then, {"": "Nothing"} | choices),
    ]
    ordered = sorted(rows.values(), key=lambda row: -(row["cost_usd"] or 0))
    return card(
        "Spend", table(view, "Spend", columns, ordered, shown_rows=25), action=html.Div(menus, className="menus")
    )


def _statement_link(month: str, by: str, row: Row) -> str:
    return f"{ROOT}statements?{urlencode({'period': month, 'by': by, 'name': row[by] or UNATTRIBUTED})}"


def _waterfall(view: View) -> Node:
    found = waterfall(view.workspace, view.previous, view.query)
    amounts = [found.before_usd, *found.changes_usd.values(), found.after_usd]
    trace = {
        "type": "waterfall",
        "x": ["Previous", *(label_of(cause).replace(" ", "<br>", 1) for cause in CAUSES), "This<br>period"],
        "y": [float(amount) for amount in amounts],
        "measure": ["absolute", *["relative"] * len(CAUSES), "total"],
        "text": [dollars(amount) for amount in amounts],
        "textposition": "outside",
        "cliponaxis": False,
        "hovertext": ["The previous period", *CAUSES.values(), "This period"],
        "hoverinfo": "text",
        "increasing": {"marker": {"color": charts.RED}},
        "decreasing": {"marker": {"color": charts.GREEN}},
        "totals": {"marker": {"color": charts.BLUE}},
        "connector": {"line": {"color": charts.GREY, "width": 1}},
    }
    words = ", ".join(f"{label_of(cause)} {dollars(amount)}" for cause, amount in found.changes_usd.items())
    chart = charts.graph(
        "waterfall", [trace], words, yaxis=charts.AXES["usd"], margin={"l": 8, "r": 8, "t": 24, "b": 8}
    )
    return card("Why it changed", chart, help="Each cause is changed in turn, left to right. They add up exactly.")


def _budgets(view: View) -> Node:
    whole = forecast.month_outlook(view.workspace, view.query, view.now)
    rows = [whole | {"budget": "This view", "scope": {}}, *forecast.budgets(view.workspace, view.now)]

    def forecast_range(row: Row) -> str:
        return (
            " to ".join(in_unit(row[f"forecast_{end}_usd"], "usd") for end in ("low", "high"))
            if row["forecast_usd"]
            else "–"
        )

    def status(row: Row) -> Node:
        return row.get("status") and badge(row["status"], "bad" if "over" in row["status"] else "good")

    columns = [
        Column("budget", link=lambda row: view.link(None, row["scope"], range="month")),
        Column("monthly_usd", "Limit", "usd"),
        Column("spent_usd", "Spent", "usd"),
        Column("used", "Used", "ratio"),
        Column("forecast_usd", "Month-end forecast", "usd", "The last week's level, shaped by weekday."),
        Column("", "Likely range", "text", "About nine months in ten end inside it.", show=forecast_range),
        Column("status", show=status),
    ]
    hint = (
        ""
        if view.workspace.settings.budgets
        else " Add [[budgets]] to the config to track teams, tenants or task types."
    )
    return card(
        f"Budgets for {whole['month']}",
        table(view, "Budgets", columns, rows),
        note(f"{whole['month_elapsed']:.0%} of the month has passed.{hint}"),
    )


def _shares(view: View, name: str, rows: list[Row], total_usd: Decimal | None, first: Column) -> Node:
    for row in rows:
        row["share"] = float(row["cost_usd"] / total_usd) if total_usd and row["cost_usd"] is not None else None
    return table(view, name, [first, metric_column("cost_usd"), Column("share", "Of all spend", "ratio")], rows)


def _parts(view: View) -> Node:
    total = view.workspace.total(view.query, "cost_usd", *_PARTS)
    rows: list[Row] = [{"part": METRICS[name].label, "cost_usd": total[name]} for name in _PARTS]
    if total["cost_usd"] and (unsplit := total["cost_usd"] - sum(total[name] for name in _PARTS)):
        rows.append({"part": "Reported without a split", "cost_usd": unsplit})
    return card("What it went on", _shares(view, "Cost parts", rows, total["cost_usd"], Column("part")))


def _waste(view: View) -> Node:
    rows = view.rows("cost_usd", "calls", by=["waste"])
    total_usd = sum((row["cost_usd"] or Decimal() for row in rows), Decimal())
    cause = Column(
        "waste",
        "Cause",
        show=lambda row: f"{label_of(row['waste'])} ({counted(row['calls'], 'call')})",
        link=lambda row: view.narrowed(row, ["waste"], "calls", order="cost"),
    )
    shares = _shares(view, "Wasted spend", [row for row in rows if row["waste"]], total_usd, cause)
    return card("Wasted spend", shares, help=METRICS["wasted_cost_usd"].help)


def _sources(view: View) -> Node:
    rows = [row for row in view.rows("cost_usd", by=["cost_source"]) if row["cost_source"]]
    source = Column(
        "cost_source",
        "Source",
        show=lambda row: _SOURCES[row["cost_source"]],
        link=lambda row: view.narrowed(row, ["cost_source"]),
    )
    return card(
        "Where the prices came from",
        _shares(view, "Price sources", rows, sum((row["cost_usd"] for row in rows), Decimal()), source),
    )


def _unpriced(view: View) -> Node:
    if not (rows := unpriced_models(view.workspace, view.query)):
        return None
    columns = [
        Column("provider"),
        Column("model", show=lambda row: named(row["model"])),
        metric_column("unpriced_calls"),
    ]
    columns.append(Column("config", "Add to thinkmeter.toml", show=lambda row: code(row["config"])))
    return card(
        "Unpriced calls",
        note("They are in no total. Restart with a price for them, and they are priced."),
        table(view, "Unpriced", columns, rows, shown_rows=5),
    )
