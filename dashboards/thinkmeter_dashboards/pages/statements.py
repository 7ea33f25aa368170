"""A month's chargeback by team or tenant."""

from collections.abc import Callable
from decimal import Decimal
from urllib.parse import urlencode

from dash import html

from thinkmeter_analysis.finance.statement_forms import amount_key
from thinkmeter_analysis.finance.statements import PAYERS, UNATTRIBUTED, Charge, Statement, statement
from thinkmeter_dashboards.tables import Column, table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import (
    Node,
    card,
    chooser,
    form,
    label_of,
    note,
    option_chooser,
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
    figures = [
        _count("calls", lambda charge: charge.sums.calls),
        _count("unpriced_calls", lambda charge: charge.sums.unpriced_calls),
        _count("unknown_usage_calls", lambda charge: charge.sums.unknown_usage_calls),
        _count("input_tokens", lambda charge: charge.sums.input_tokens),
        _count("output_tokens", lambda charge: charge.sums.output_tokens),
        _amount("amount_usd", "USD", lambda charge: charge.amount_usd),
    ]
    if made.currency:
        figures.append(_amount(amount_key(made.currency), made.currency.code, lambda charge: charge.amount_in_currency))
    payer = Column[Charge](by, lambda charge: charge.payer, link=lambda charge: view.link(name=charge.payer))
    lines: list[Column[Charge]] = [
        Column("provider", lambda charge: charge.provider),
        Column("model", lambda charge: charge.model),
        *figures,
    ]
    menus = [
        option_chooser(view, "Month", "period", month, {each: each for each in dict.fromkeys([*months, month])}),
        chooser("By", by, {payer: (label_of(payer), view.link(by=payer, name=None)) for payer in PAYERS}),
        name and html.A(f"{name} ×", href=view.link(name=None), className="chip", title="Show everyone"),
    ]
    rows = made.lines if name else sorted(made.payers, key=lambda charge: -charge.amount_usd)
    adjustments = table(view, "Adjustments", [payer, *lines], made.adjustments, nothing="Nothing has changed since.")
    return [
        html.Div(menus, className="menus"),
        _summary(view, made),
        card(
            f"Statement for {name or f'every {by}'}, {month}",
            table(view, "Statement", lines if name else [payer, *figures], rows),
            note(f"The lines add up to the total, to the cent. The month is cut in {made.timezone}."),
            action=_downloads(month, by, name),
        ),
        card("Adjustments since closing", adjustments) if made.closed_at else _closing(view, month),
    ]


def _count(name: str, value: Callable[[Charge], int]) -> Column[Charge]:
    metric = METRICS[name]
    return Column(name, value, metric.label, metric.unit, metric.help)


def _amount(name: str, currency: str, value: Callable[[Charge], Decimal]) -> Column[Charge]:
    return Column(name, value, f"Amount, {currency}", "number", show=lambda charge: f"{value(charge):,}")


def _summary(view: View, made: Statement) -> Node:
    status = (
        f"Closed by {made.closed_by}, {when(view, made.closed_at)}" if made.closed_at else "Open: it can still change"
    )
    shown = [tile("Total", f"${made.total.amount_usd:,.2f}", status)]
    if currency := made.currency:
        rate = f"1 USD = {currency.per_usd} {currency.code}" + (f" ({currency.source})" if currency.source else "")
        shown.append(tile(f"Total in {currency.code}", f"{made.total.amount_in_currency:,}", rate))
    if made.closed_at:
        shown.append(tile("Adjustments", f"{made.adjustments_usd:+,.2f} USD", "Not in the total"))
    sums = made.total.sums
    for name, count in (("unpriced_calls", sums.unpriced_calls), ("unknown_usage_calls", sums.unknown_usage_calls)):
        shown.append(tile(METRICS[name].label, f"{count:,}", "Not in the total", METRICS[name].help))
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
