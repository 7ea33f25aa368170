"""Import providers' bills, list them and remove them."""

from collections.abc import Iterable

import dash_mantine_components as dmc
from dash import html

from thinkmeter_analysis.bills.listing import ListedBill, listed_bills
from thinkmeter_analysis.bills.names import Names
from thinkmeter_analysis.bills.standing import Standing
from thinkmeter_analysis.words import days_from_to, dollars, listed
from thinkmeter_dashboards.columns import Column
from thinkmeter_dashboards.controls import dialog_button, form, select, upload_form
from thinkmeter_dashboards.pages.months import chosen_month, month_chooser
from thinkmeter_dashboards.pages.reconciliation import reconciliation
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View, address
from thinkmeter_dashboards.widgets import Node, card, empty, note, notice

_MOST_SUGGESTED = 500
_FILES = (
    "It can be OpenAI's or Anthropic's cost export (CSV or saved API pages), OpenRouter's activity CSV, or a sheet "
    "with date, model and amount."
)


def render(view: View) -> list[Node]:
    standing = Standing(view.workspace)
    if not (bills := listed_bills(standing)):
        about = note(f"Import one to see where it differs from what was measured. {_FILES}")
        nothing = empty("No bill has been imported, so nothing is compared.")
        return [card("Imported bills", nothing, about, action=_import_button(standing.names))]
    month = chosen_month(view, bills[0].month)
    months = {*standing.months(), *view.months_with_data}
    menus = [
        month_chooser(view, month, months, lambda other: address("bills", {"period": other})),
        _import_button(standing.names),
    ]
    just_imported = [bill for bill in bills if bill.id == view.options.get("imported")]
    return [
        html.Div(menus, className="menus"),
        *(notice(" ".join([bill.summary, *bill.notes])) for bill in just_imported),
        *reconciliation(view, standing, month),
        card(
            "Imported bills", _bills(view, bills), help="Of all months. A later bill replaces the days that it covers."
        ),
    ]


def _bills(view: View, bills: list[ListedBill]) -> Node:
    account_help = "A bill that names none is compared with all of the provider's calls that no other bill has."
    columns: list[Column[ListedBill]] = [
        Column("name", lambda bill: bill.name, "File", link=lambda bill: address("bills", {"period": bill.month})),
        Column("provider", lambda bill: listed(bill.providers)),
        Column("account", lambda bill: listed(bill.accounts) or "none named", help=account_help),
        Column("first_day", lambda bill: bill.first_day),
        Column("last_day", lambda bill: bill.last_day),
        Column("total_usd", lambda bill: bill.total_usd, "Total", "usd", "With tax and credits.", pinned=True),
        Column("imported_at", lambda bill: bill.imported_at, "Imported"),
        Column("imported_by", lambda bill: bill.imported_by, "By"),
        Column("action", show=_remove_button, pinned=True),
        Column("format", lambda bill: bill.format),
        Column("notes", lambda bill: " ".join(bill.notes)),
    ]
    return table(view, "Bills", columns, bills, order="imported_at")


def _remove_button(bill: ListedBill) -> Node:
    days = days_from_to(bill.first_day, bill.last_day)
    effect = f"{bill.name}, with {dollars(bill.total_usd)} for {days}, will no longer be compared with calls."
    if earlier := listed([part.name for part in bill.replaces]):
        effect += f" What it replaced of {earlier} will count again."
    remove = form(
        "Remove the bill",
        [],
        post=f"/api/v1/bills/{bill.id}/remove",
        done=f"{bill.name} is removed." + (f" What it replaced of {earlier} counts again." if earlier else ""),
        then=address("bills"),
    )
    return dialog_button("Remove", "Remove this bill?", html.P(effect), note("You can import it again."), remove)


def _import_button(names: Names) -> Node:
    accounts = {account for own in names.of_calls.values() for account in own}
    options = [
        _suggesting("Account (optional)", "account", accounts),
        _suggesting("Provider (for a plain sheet)", "provider", names.of_calls),
        select("Each date is", "period", {"": "Tell from the file", "day": "One day", "month": "Its whole month"}),
        select("Dates", "date_order", {"": "Tell from the file", "dmy": "Day first", "mdy": "Month first"}),
        select("Decimal mark", "decimal", {"": "Tell from the file", ".": "Point", ",": "Comma"}),
    ]
    upload = upload_form(
        options, post="/api/v1/bills", done="{summary}", then=address("bills") + "?period={month}&imported={id}"
    )
    about = note(f"{_FILES} A bill replaces earlier ones for its days. To add another account's, name it.")
    return dialog_button("Import a bill", "Import a bill", about, upload)


def _suggesting(label: str, name: str, known: Iterable[str]) -> Node:
    return dmc.Autocomplete(label=label, name=name, data=sorted(filter(None, known))[:_MOST_SUGGESTED])
