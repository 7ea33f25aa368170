"""Import providers' bills, and see where they differ from what was measured."""

from collections.abc import Iterable
from typing import TypeVar

from dash import html

from thinkmeter_analysis.bills.listing import ListedBill, listed_bills
from thinkmeter_analysis.bills.names import Names
from thinkmeter_analysis.bills.periods import month_of
from thinkmeter_analysis.bills.reconcile import AccountTotal, BillGap, DifferingCall, ReconciledDay, reconcile
from thinkmeter_analysis.bills.standing import Standing
from thinkmeter_analysis.words import days_from_to, listed
from thinkmeter_dashboards.columns import Column
from thinkmeter_dashboards.controls import dialog_button, field, form, option_chooser, select, upload_form
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, badge, card, note
from thinkmeter_schema.reads.presenting import to_json
from thinkmeter_schema.store.records import AuditEntry, audit_trail
from thinkmeter_schema.times import month_range

_MOST_SUGGESTED = 500
_GAP_HELP = "The billed amount minus the measured amount."
_GAPS_HELP = "Differences above 2 cents and 0.5%, and calls that have no price."
_TONES = {"matches": "good", "gaps": "bad"}
Day = TypeVar("Day", bound=ReconciledDay)


def render(view: View) -> list[Node]:
    standing = Standing(view.workspace)
    bills = listed_bills(standing)
    columns: list[Column[ListedBill]] = [
        Column("name", lambda bill: bill.name),
        Column("format", lambda bill: bill.format),
        Column("provider", lambda bill: listed(bill.providers)),
        Column("account", lambda bill: listed(bill.accounts)),
        Column("first_day", lambda bill: bill.first_day),
        Column("last_day", lambda bill: bill.last_day),
        Column("total_usd", lambda bill: bill.total_usd, "Total", "usd"),
        Column("imported_by", lambda bill: bill.imported_by),
        Column("notes", lambda bill: " ".join(bill.notes)),
        Column(
            "action",
            show=lambda bill: form("Remove", [], post=f"/api/v1/bills/{bill.id}/remove", done="Removed."),
        ),
    ]
    imported = table(view, "Bills", columns, bills, nothing="No bill has been imported yet.")
    found = _reconciliation(view, standing) if bills else []
    return [_upload(standing.names, bills), *found, card("Imported bills", imported), _audit_trail(view)]


def _upload(names: Names, bills: list[ListedBill]) -> Node:
    accounts = {account for own in names.of_calls.values() for account in own} - {""}
    options = [
        field("Account (optional)", "account"),
        field("Provider (for a plain sheet)", "provider"),
        _suggestions("known-accounts", accounts),
        _suggestions("known-providers", names.of_calls),
        select("Each date is", "period", {"": "Tell from the file", "day": "One day", "month": "Its whole month"}),
        select("Dates", "date_order", {"": "Tell from the file", "dmy": "Day first", "mdy": "Month first"}),
        select("Decimal mark", "decimal", {"": "Tell from the file", ".": "Point", ",": "Comma"}),
    ]
    latest = [f"The last import was {bill.name}. {' '.join(bill.notes)}" for bill in bills[:1] if bill.notes]
    return card(
        "Import a bill",
        note(
            "OpenAI's or Anthropic's cost export (CSV or saved API pages), OpenRouter's activity CSV, or a sheet with "
            "date, model and amount. A bill replaces earlier ones for its days. To add another account's, name it."
        ),
        dialog_button("Import a bill", "Import a bill", upload_form(options, post="/api/v1/bills", done="Imported.")),
        *(html.P(words, className="notice", role="status") for words in latest),
    )


def _suggestions(list_id: str, names: Iterable[str]) -> Node:
    return html.Datalist([html.Option(value=name) for name in sorted(names)[:_MOST_SUGGESTED]], id=list_id)


def _cause_badge(row: ReconciledDay) -> Node:
    if row.cause:
        return badge(row.cause, "bad")
    return badge("no gap, but some usage is unknown") if row.unknown_usage_calls else badge("matches", "good")


def _day_columns(row_type: type[Day]) -> list[Column[Day]]:
    return [
        Column("provider", lambda row: row.provider),
        Column("account", lambda row: row.account),
        Column("day", lambda row: row.day, "Days (UTC)", show=lambda row: days_from_to(row.day, row.last_day)),
        Column("model", lambda row: row.model),
        Column("billed_usd", lambda row: row.billed_usd, "Billed", "usd"),
        Column("measured_usd", lambda row: row.measured_usd, "Measured", "usd"),
        Column("gap_usd", lambda row: row.gap_usd, "Gap", "usd", _GAP_HELP),
        Column("cause", lambda row: row.cause, "Likely cause", show=_cause_badge),
    ]


@notes_expiry
def _reconciliation(view: View, standing: Standing) -> list[Node]:
    month = view.options.get("period") or f"{next(iter(standing.bills.values())).last_day:%Y-%m}"
    months = sorted({month, *standing.months()}, reverse=True)
    days = month_of(month_range(month, view.zone)[0].astimezone(view.zone).date())
    found = reconcile(view.workspace, standing, days.first, days.last)
    accounts: list[Column[AccountTotal]] = [
        Column("provider", lambda row: row.provider),
        Column("account", lambda row: row.account),
        Column("billed_usd", lambda row: row.billed_usd, "Billed", "usd"),
        Column("measured_usd", lambda row: row.measured_usd, "Measured", "usd"),
        Column("gap_usd", lambda row: row.gap_usd, "Gap", "usd", _GAP_HELP),
        Column("tax_usd", lambda row: row.tax_usd, "Tax", "usd"),
        Column("credits_usd", lambda row: row.credits_usd, "Credits", "usd"),
        Column("invoice_usd", lambda row: row.invoice_usd, "With tax and credits", "usd"),
    ]
    gaps: list[Column[BillGap]] = [*_day_columns(BillGap), Column("advice", lambda gap: gap.advice, "What it means")]
    calls: list[Column[DifferingCall]] = [
        Column("call_id", lambda call: call.call_id, "Generation"),
        Column("day", lambda call: call.day),
        Column("model", lambda call: call.model),
        Column("billed_usd", lambda call: call.billed_usd, "Billed", "usd"),
        Column("measured_usd", lambda call: call.measured_usd, "Measured", "usd"),
        Column("cause", lambda call: call.cause, "Likely cause", show=lambda call: badge(call.cause, "bad")),
    ]
    by_call = None
    if since := found.calls_compared_from:
        words = f"Earlier calls have expired, so single calls are compared only from {since}."
        differing = table(view, "Calls that differ", calls, found.calls, nothing="None is known to differ.")
        by_call = card("OpenRouter calls that differ", html.P(words, className="notice"), differing)
    elif found.calls:
        by_call = card("OpenRouter calls that differ", table(view, "Calls that differ", calls, found.calls))
    return [
        card(
            "Billed against measured",
            html.P([badge(found.status, _TONES.get(found.status, "")), " ", found.summary[0]]),
            html.Ul([html.Li(sentence) for sentence in found.summary[1:]], className="sentences"),
            table(view, "Accounts", accounts, found.accounts) if found.accounts else None,
            action=option_chooser(view, "Month", "period", month, {each: each for each in months}),
        ),
        card("Gaps", table(view, "Gaps", gaps, found.gaps), help=_GAPS_HELP) if found.gaps else None,
        by_call,
        card(
            "Every day and model", table(view, "Reconciliation", _day_columns(ReconciledDay), found.rows, page_rows=10)
        ),
    ]


def _audit_trail(view: View) -> Node:
    rows = audit_trail(view.workspace.store)
    columns: list[Column[AuditEntry]] = [
        Column("at", lambda entry: entry.at, "When"),
        Column("by", lambda entry: entry.by, "Who"),
        Column("action", lambda entry: entry.action),
        Column("details", lambda entry: entry.details, show=lambda entry: to_json(entry.details).decode()[:300]),
    ]
    return card(
        "Audit trail", table(view, "Audit trail", columns, rows, nothing="Nothing has been done yet.", page_rows=10)
    )
