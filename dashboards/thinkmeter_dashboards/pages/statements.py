"""A month's chargeback by team or tenant."""

from urllib.parse import urlencode

from dash import html

from thinkmeter_analysis.finance.statements import PAYERS, UNATTRIBUTED, Statement, statement
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import (
    UNCOSTED,
    Column,
    Node,
    card,
    chooser,
    form,
    label_of,
    metric_column,
    note,
    option_chooser,
    table,
    tile,
    tile_row,
    when,
)
from thinkmeter_schema.query.metrics import METRICS
from thinkmeter_schema.times import month_range


def render(view: View) -> list[Node]:
    months = sorted({f"{day:%Y-%m}" for day in view.days_with_data}, reverse=True)
    ended = [month for month in months if month < f"{view.today:%Y-%m}"]
    month, by = view.options.get("period") or (ended or months)[0], view.options.get("by") or "team"
    name = view.options.get("name") or None
    made = statement(view.workspace, month, by, name)
    amounts = [
        Column(key, f"Amount, {key[7:].upper()}", "number", show=_amount(key))
        for key in made.total
        if key.startswith("amount_")
    ]
    counts = [metric_column(metric) for metric in ("calls", *UNCOSTED, "input_tokens", "output_tokens")]
    lines = [Column("provider"), Column("model"), *counts, *amounts]
    menus = [
        option_chooser(view, "Month", "period", month, {each: each for each in dict.fromkeys([*months, month])}),
        chooser("By", by, {payer: (label_of(payer), view.link(by=payer, name=None)) for payer in PAYERS}),
        name and html.A(f"{name} ×", href=view.link(name=None), className="chip", title="Show everyone"),
    ]
    payers = [Column(by, link=lambda row: view.link(name=row[by])), *counts, *amounts]
    rows = made.lines if name else sorted(made.payers, key=lambda row: -row["amount_usd"])
    adjustments = table(
        view, "Adjustments", [Column(by), *lines], made.adjustments, nothing="Nothing has changed since."
    )
    return [
        html.Div(menus, className="menus"),
        _summary(view, made),
        card(
            f"Statement for {name or f'every {by}'}, {month}",
            table(view, "Statement", lines if name else payers, rows),
            note(f"The lines add up to the total, to the cent. The month is cut in {made.timezone}."),
            action=_downloads(month, by, name),
        ),
        card("Adjustments since closing", adjustments) if made.closed_at else _closing(view, month),
    ]


def _amount(key: str) -> Node:
    return lambda row: f"{row[key]:,}"


def _summary(view: View, made: Statement) -> Node:
    status = (
        f"Closed by {made.closed_by}, {when(view, made.closed_at)}" if made.closed_at else "Open: it can still change"
    )
    shown = [tile("Total", f"${made.total['amount_usd']:,.2f}", status)]
    if currency := made.currency:
        rate = f"1 USD = {currency.per_usd} {currency.code}" + (f" ({currency.source})" if currency.source else "")
        shown.append(tile(f"Total in {currency.code}", f"{made.total[f'amount_{currency.code.lower()}']:,}", rate))
    if made.closed_at:
        shown.append(tile("Adjustments", f"{made.adjustments_usd:+,.2f} USD", "Not in the total"))
    shown += [
        tile(METRICS[name].label, f"{made.total[name]:,}", "Not in the total", METRICS[name].help) for name in UNCOSTED
    ]
    return tile_row(*shown)


def _downloads(month: str, by: str, name: str | None) -> Node:
    chosen = {"by": by} | ({"name": name} if name else {})
    only = {by: "" if name == UNATTRIBUTED else name} if name else {}
    links = {
        label: f"/api/v1/statements/{month}?{urlencode(chosen | {'format': label.lower()})}"
        for label in ("CSV", "XLSX", "Parquet")
    }
    links["FOCUS"] = f"/api/v1/exports/focus/{month}?{urlencode(only)}"
    links["Every call"] = f"/api/v1/exports/calls?{urlencode(only | {'month': month, 'replay': 'true'})}"
    return html.Div([html.A(label, href=href, className="button") for label, href in links.items()], className="menus")


def _closing(view: View, month: str) -> Node:
    if month_range(month, view.zone)[1] > view.now:
        return None
    button = form(
        f"Close {month}", [], post=f"/api/v1/statements/{month}/close", confirm=f"Close {month}? This cannot be undone."
    )
    return card(
        "Close the month",
        note("Freezes the statements of every team and tenant. Later changes appear as adjustments."),
        button,
    )
