"""A month's chargeback by team or tenant."""

from collections.abc import Callable
from decimal import Decimal
from urllib.parse import urlencode

from dash import html

from thinkmeter.pricing import to_usd
from thinkmeter_analysis.finance.closing import preview_closing
from thinkmeter_analysis.finance.statement_forms import amount_key
from thinkmeter_analysis.finance.statements import PAYERS, Charge, Part, Statement, statement
from thinkmeter_dashboards.columns import Column
from thinkmeter_dashboards.controls import chooser, dialog_button, form, option_chooser
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, card, empty, label_of, note, tile, tile_row, when
from thinkmeter_schema.query.metrics import METRICS
from thinkmeter_schema.times import month_range


def render(view: View) -> list[Node]:
    months = sorted({f"{day:%Y-%m}" for day in view.days_with_data}, reverse=True)
    ended = [month for month in months if month < f"{view.today:%Y-%m}"]
    month, by = view.options.get("period") or (ended or months)[0], view.options.get("by") or "team"
    made = statement(view.workspace, month, by, view.options.get("name"))
    name = None if made.only_payer is None else made.name_of(made.only_payer)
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
    payer = Column[Charge](
        by, lambda charge: made.name_of(charge.payer), link=lambda charge: view.link(name=charge.payer)
    )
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
    return [
        html.Div(menus, className="menus"),
        _summary(view, made),
        card(
            f"Statement for {name or f'every {by}'}, {month}",
            table(view, "Statement", lines if name else [payer, *figures], rows),
            note(
                f"The lines add up to the total, to the cent, and so do the files. {_unrounded(made.total)} "
                f"The month is cut in {made.timezone}."
            ),
            action=_menu(_files(made, "charges") | ({} if made.adjustments else _every_call(view, made))),
        ),
        *(_adjustments(view, made, [payer, *lines]) if made.closed_at else [_closing(view, month)]),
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
        shown.append(tile("Adjustments", f"{made.total_adjustments.amount_usd:+,.2f} USD", "Not in the total"))
    if made.adjustments:
        shown.append(
            tile("With adjustments", f"${made.total_with_adjustments.amount_usd:,.2f}", "The month as it is now")
        )
    sums = made.total.sums
    for name, count in (("unpriced_calls", sums.unpriced_calls), ("unknown_usage_calls", sums.unknown_usage_calls)):
        shown.append(tile(METRICS[name].label, f"{count:,}", "Not in the total", METRICS[name].help))
    return tile_row(*shown)


def _adjustments(view: View, made: Statement, columns: list[Column[Charge]]) -> list[Node]:
    title = "Adjustments since closing"
    if not made.adjustments:
        return [card(title, empty("Nothing has changed since."))]
    now = made.total_with_adjustments
    return [
        card(
            title,
            table(view, "Adjustments", columns, made.adjustments),
            note(
                f"These lines and files add up to {made.total_adjustments.amount_usd:+,.2f} USD. "
                + _unrounded(made.total_adjustments)
            ),
            action=_menu({f"Adjustments as {label}": href for label, href in _files(made, "adjustments").items()}),
        ),
        card(
            "The month with its adjustments",
            note(
                f"Single calls are not frozen, so their list adds up to ${now.amount_usd:,.2f} and not to the "
                f"closed total. {_unrounded(now)}"
            ),
            action=_menu(_every_call(view, made)),
        ),
    ]


def _unrounded(total: Charge) -> str:
    return f"Before rounding, as in FOCUS and single calls, that is {to_usd(total.sums.cost_pico):,f} USD."


def _only(made: Statement, key: str) -> dict[str, str]:
    return {} if made.only_payer is None else {key: made.only_payer}


def _files(made: Statement, part: Part) -> dict[str, str]:
    chosen = {"by": made.by} | _only(made, "name") | {"part": part}
    links = {
        label: f"/api/v1/statements/{made.month}?{urlencode(chosen | {'format': label.lower()})}"
        for label in ("CSV", "XLSX", "Parquet")
    }
    return links | {"FOCUS": f"/api/v1/exports/focus/{made.month}?{urlencode(_only(made, made.by) | {'part': part})}"}


def _every_call(view: View, made: Statement) -> dict[str, str]:
    has_expired = view.reader.has_expired(month_range(made.month, view.zone)[0])
    chosen = _only(made, made.by) | {"month": made.month, "replay": "true"}
    return {
        "Calls that have not expired" if has_expired else "Every call": f"/api/v1/exports/calls?{urlencode(chosen)}"
    }


def _menu(links: dict[str, str]) -> Node:
    return html.Div(
        [html.A(label, href=href, className="button") for label, href in links.items()], className="actions"
    )


def _closing(view: View, month: str) -> Node:
    if month_range(month, view.zone)[1] > view.now:
        return None
    preview = preview_closing(view.workspace, month)
    button = form(
        f"Close {month}",
        [],
        post=f"/api/v1/statements/{month}/close?digest={preview.digest}",
        done=f"{month} is closed.",
    )
    return card(
        "Close the month",
        html.P(html.Strong(preview.summary)),
        *(html.P(warning, className="notice warning") for warning in preview.warnings),
        note("This freezes the statements of every team and tenant. Later changes appear as adjustments."),
        dialog_button(f"Close {month}", f"Close {month}", html.P("This cannot be undone."), button),
    )
