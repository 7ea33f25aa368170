"""What was spent, on what, why it changed, and where the month will end."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from urllib.parse import urlencode

from dash import html

from thinkmeter_analysis.finance import forecast
from thinkmeter_analysis.finance.budgets import BudgetOutlook, budgets
from thinkmeter_analysis.finance.cost_gaps import UNCOSTED
from thinkmeter_analysis.finance.forecast import Outlook
from thinkmeter_analysis.finance.unpriced import UnpricedModel, unpriced_models
from thinkmeter_analysis.finance.waterfall import CAUSES, waterfall
from thinkmeter_analysis.words import UNKNOWN, counted, dollars, in_unit, named
from thinkmeter_dashboards import charts, colours
from thinkmeter_dashboards.columns import Column, dimension_column, metric_column
from thinkmeter_dashboards.controls import option_chooser
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.time_charts import over_time, time_chart
from thinkmeter_dashboards.view import ROOT, View
from thinkmeter_dashboards.widgets import Node, badge, card, code, empty, grid, label_of, note, tiles
from thinkmeter_schema.query.dimensions import DIMENSIONS
from thinkmeter_schema.query.metrics import METRICS, Row
from thinkmeter_schema.reads.tasks import tag_dimensions

_PARTS = ("input_cost_usd", "cache_cost_usd", "reasoning_cost_usd", "visible_output_cost_usd", "fee_cost_usd")
_SOURCES = {
    "reported": "The provider's own figure",
    "contract": "Your [[prices]]",
    "list": "The public price list",
    "estimate": "A part has no exact price. Data quality says which",
    "partial": "A lower bound, from partial usage",
}


def render(view: View) -> list[Node]:
    view.including_replay()
    by = view.options.get("by") or "team"
    return [
        tiles(view, "cost_usd", "reasoning_cost_share", "wasted_cost_usd", "cache_savings_usd", "calls"),
        _unpriced(view),
        grid(
            time_chart(
                view,
                "cost_usd",
                over_time(view, "cost_usd", by=[by]),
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


@notes_expiry
def _breakdown(view: View, by: str, then: str) -> Node:
    names = list(dict.fromkeys(filter(None, (by, then))))
    choices = {name: label_of(name) for name in (*DIMENSIONS, *tag_dimensions(view.reader))}
    metrics = ("cost_usd", "reasoning_cost_share", "wasted_cost_usd", "calls", *UNCOSTED)
    rows, earlier = (
        {tuple(row[name] for name in names): row for row in view.workspace.rows(query.ask(*asked, by=names))}
        for query, asked in ((view.query, metrics), (view.previous, ("cost_usd", "calls", *UNCOSTED)))
    )
    for key in [key for key in earlier if key not in rows]:
        rows[key] = dict(zip(names, key, strict=True)) | {"cost_usd": Decimal(), "calls": 0}

    def before(row: Row) -> Row:
        return earlier.get(tuple(row[name] for name in names), {})

    month = f"{min(view.query.end.astimezone(view.zone) - timedelta(seconds=1), view.now.astimezone(view.zone)):%Y-%m}"
    columns: list[Column[Row]] = [
        *(dimension_column(view, name) for name in names),
        metric_column("cost_usd", pinned=True),
        Column("previous_usd", lambda row: before(row).get("cost_usd"), "Previous period", "usd"),
        Column("change", unit="text", show=lambda row: view.periods.change("cost_usd", before(row), row)),
        *map(metric_column, metrics[1:]),
    ]
    if by in ("team", "tenant"):
        columns.append(
            Column("chargeback", show=lambda row: "Statement", link=lambda row: _statement_link(month, by, row))
        )
    menus = [
        option_chooser(view, "By", "by", by, choices),
        option_chooser(view, "Then by", "then", then, {"": "Nothing"} | choices),
    ]
    ordered = sorted(rows.values(), key=lambda row: -(row["cost_usd"] or 0))
    return card(
        "Spend",
        table(view, "Spend", columns, ordered, page_rows=25),
        note(view.periods.sentence),
        action=html.Div(menus, className="menus"),
    )


def _statement_link(month: str, by: str, row: Row) -> str:
    return f"{ROOT}statements?{urlencode({'period': month, 'by': by, 'name': row[by] or ''})}"


@notes_expiry
def _waterfall(view: View) -> Node:
    found = waterfall(view.workspace, view.periods)
    if found.before_usd is None or found.after_usd is None:
        return card("Why it changed", empty(found.note))
    amounts = [found.before_usd, *found.changes_usd.values(), found.after_usd]
    trace = {
        "type": "waterfall",
        "x": ["Previous", *(label_of(cause).replace(" ", "<br>", 1) for cause in CAUSES), "This<br>period"],
        "y": [float(amount) for amount in amounts],
        "measure": ["absolute", *["relative"] * len(CAUSES), "total"],
        "text": [dollars(amount) for amount in amounts],
        "textposition": "outside",
        "cliponaxis": False,
        "hovertext": [view.periods.before_days, *CAUSES.values(), view.periods.after_days],
        "hoverinfo": "text",
        "increasing": {"marker": {"color": colours.RED}},
        "decreasing": {"marker": {"color": colours.GREEN}},
        "totals": {"marker": {"color": colours.BLUE}},
        "connector": {"line": {"color": colours.GREY, "width": 1}},
    }
    words = ", ".join(f"{label_of(cause)} {dollars(amount)}" for cause, amount in found.changes_usd.items())
    chart = charts.graph(
        "waterfall", [trace], words, yaxis=charts.AXES["usd"], margin={"l": 8, "r": 8, "t": 24, "b": 8}
    )
    return card(
        "Why it changed",
        chart,
        note(found.note),
        help="Each cause is changed in turn, left to right. They add up exactly.",
    )


@notes_expiry
def _budgets(view: View) -> Node:
    whole = forecast.month_outlook(view.workspace, view.query, view.now)
    rows = [whole, *budgets(view.workspace, view.now)]

    def budget(row: Outlook) -> BudgetOutlook | None:
        return row if isinstance(row, BudgetOutlook) else None

    def link(row: Outlook) -> str:
        return view.link(None, own.scope if (own := budget(row)) else {}, range="month")

    def forecast_range(row: Outlook) -> str:
        low, high = in_unit(row.forecast_low_usd, "usd"), in_unit(row.forecast_high_usd, "usd")
        return f"{low} to {high}" if row.forecast_usd and not row.is_lower_bound else UNKNOWN

    def status(row: Outlook) -> Node:
        tones = {"on track": "good", "too early to tell": ""}
        return (own := budget(row)) and badge(own.status, tones.get(own.status, "bad"))

    def forecast_amount(row: Outlook) -> str:
        return f"{'at least ' if row.is_lower_bound and row.forecast_usd else ''}{in_unit(row.forecast_usd, 'usd')}"

    forecast_help = "The spend of the last week, continued with each weekday's usual share."
    columns: list[Column[Outlook]] = [
        Column("budget", lambda row: own.budget if (own := budget(row)) else "This view", link=link),
        Column("monthly_usd", lambda row: (own := budget(row)) and own.monthly_usd, "Limit", "usd"),
        Column("spent_usd", lambda row: row.spent_usd, "Spent", "usd"),
        Column("used", lambda row: (own := budget(row)) and own.used, "Used", "ratio"),
        Column(
            "forecast_usd",
            lambda row: row.forecast_usd,
            "Month-end forecast",
            "usd",
            forecast_help,
            show=forecast_amount,
        ),
        Column("likely_range", unit="text", help="About nine months in ten end inside it.", show=forecast_range),
        Column("status", lambda row: (own := budget(row)) and own.status, show=status),
        Column("note", lambda row: row.note),
    ]
    hint = (
        ""
        if view.workspace.settings.budgets
        else " Add [[budgets]] to the config to track teams, tenants or task types."
    )
    return card(
        f"Budgets for {whole.month}",
        table(view, "Budgets", columns, rows),
        note(f"{whole.month_elapsed:.0%} of the month has passed.{hint}"),
    )


@dataclass(frozen=True)
class _Share:
    name: str
    cost_usd: Decimal | None
    label: str
    link: str | None = None


def _shares(view: View, title: str, by: str, label: str, shares: list[_Share], total_usd: Decimal | None) -> Node:
    def of_total(share: _Share) -> float | None:
        return float(share.cost_usd / total_usd) if total_usd and share.cost_usd is not None else None

    columns: list[Column[_Share]] = [
        Column(by, lambda share: share.name, label, link=lambda share: share.link, show=lambda share: share.label),
        Column("cost_usd", lambda share: share.cost_usd, "Spend", "usd", METRICS["cost_usd"].help),
        Column("share", of_total, "Of all spend", "ratio"),
    ]
    return table(view, title, columns, shares)


@notes_expiry
def _parts(view: View) -> Node:
    total = view.workspace.total(view.query, "cost_usd", *_PARTS)
    parts = {METRICS[name].label: total[name] for name in _PARTS}
    if total["cost_usd"] and (unsplit := total["cost_usd"] - sum(parts.values())):
        parts["Reported without a split"] = unsplit
    shares = [_Share(part, cost_usd, part) for part, cost_usd in parts.items()]
    return card("What it went on", _shares(view, "Cost parts", "part", "Part", shares, total["cost_usd"]))


@notes_expiry
def _waste(view: View) -> Node:
    rows = view.rows("cost_usd", "calls", by=["waste"])
    total_usd = sum((row["cost_usd"] or Decimal() for row in rows), Decimal())
    shares = [
        _Share(
            row["waste"],
            row["cost_usd"],
            f"{label_of(row['waste'])} ({counted(row['calls'], 'call')})",
            view.narrowed(row, ["waste"], "calls", order="cost"),
        )
        for row in rows
        if row["waste"]
    ]
    listed = _shares(view, "Wasted spend", "waste", "Cause", shares, total_usd)
    return card("Wasted spend", listed, help=METRICS["wasted_cost_usd"].help)


@notes_expiry
def _sources(view: View) -> Node:
    rows = [row for row in view.rows("cost_usd", by=["cost_source"]) if row["cost_source"]]
    shares = [
        _Share(row["cost_source"], row["cost_usd"], _SOURCES[row["cost_source"]], view.narrowed(row, ["cost_source"]))
        for row in rows
    ]
    total_usd = sum((row["cost_usd"] for row in rows), Decimal())
    return card(
        "Where the prices came from", _shares(view, "Price sources", "cost_source", "Source", shares, total_usd)
    )


@notes_expiry
def _unpriced(view: View) -> Node:
    if not (rows := unpriced_models(view.workspace, view.query)):
        return None
    columns: list[Column[UnpricedModel]] = [
        Column("provider", lambda row: row.provider),
        Column("model", lambda row: row.model, show=lambda row: named(row.model)),
        Column("unpriced_calls", lambda row: row.unpriced_calls, unit="count", help=METRICS["unpriced_calls"].help),
        Column("config", lambda row: row.config, "Add to thinkmeter.toml", show=lambda row: code(row.config)),
    ]
    return card(
        "Unpriced calls",
        note(
            'They are in no total. Paste these lines, fill in each "" and restart. That prices those not yet expired.'
        ),
        table(view, "Unpriced", columns, rows, page_rows=5),
    )
