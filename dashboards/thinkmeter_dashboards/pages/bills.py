"""Import providers' bills, and see where they differ from what was measured."""

from datetime import date, timedelta
from typing import TypeVar

from dash import dcc, html

from thinkmeter_analysis.bills.imports import Import, imports
from thinkmeter_analysis.bills.reconcile import AccountTotal, BillGap, DifferingCall, ReconciledDay, reconcile
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.tables import Column, table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, badge, card, data, field, form, note, option_chooser, select
from thinkmeter_schema.reads.presenting import to_json
from thinkmeter_schema.store.records import AuditEntry, audit_trail
from thinkmeter_schema.times import month_range, next_month

_GAP_HELP = "The billed amount minus the measured amount."
Day = TypeVar("Day", bound=ReconciledDay)


def render(view: View) -> list[Node]:
    bills = sorted(imports(view.workspace.store).all().values(), key=lambda bill: bill.imported_at, reverse=True)
    columns: list[Column[Import]] = [
        Column("name", lambda bill: bill.name),
        Column("format", lambda bill: bill.format),
        Column("first_day", lambda bill: bill.first_day),
        Column("last_day", lambda bill: bill.last_day),
        Column("total_usd", lambda bill: bill.total_usd, "Total", "usd"),
        Column("imported_by", lambda bill: bill.imported_by),
        Column(
            "action",
            show=lambda bill: form("Remove", [], post=f"/api/v1/bills/{bill.id}/remove", confirm="Remove this bill?"),
        ),
    ]
    listed = table(view, "Bills", columns, bills, nothing="No bill has been imported yet.")
    found = []
    if bills:
        months = {
            f"{bill.first_day + timedelta(day):%Y-%m}"
            for bill in bills
            for day in range((bill.last_day - bill.first_day).days + 1)
        }
        found = _reconciliation(
            view, view.options.get("period") or f"{bills[0].last_day:%Y-%m}", sorted(months, reverse=True)
        )
    return [_upload(), *found, card("Imported bills", listed), _audit_trail(view)]


def _upload() -> Node:
    options = [
        field("Account (optional)", "account"),
        field("Provider (for a plain sheet)", "provider"),
        select("Dates", "date_order", {"": "Tell from the file", "dmy": "Day first", "mdy": "Month first"}),
        select("Decimal mark", "decimal", {"": "Tell from the file", ".": "Point", ",": "Comma"}),
        html.Span(className="status", role="alert"),
    ]
    return card(
        "Import a bill",
        note(
            "OpenAI's or Anthropic's cost export (CSV or saved API pages), OpenRouter's activity CSV, "
            "or a sheet with date, model and amount. Importing the same days again changes nothing."
        ),
        html.Form(options, className="actions", **data(upload="/api/v1/bills")),
        dcc.Upload(
            html.Button("Choose a file, or drop one here", type="button"), id={"upload": "bill"}, className="drop"
        ),
    )


def _cause_badge(cause: str | None) -> Node:
    return badge(cause or "matches", "bad" if cause else "good")


def _day_columns(row_type: type[Day]) -> list[Column[Day]]:
    return [
        Column("provider", lambda row: row.provider),
        Column("account", lambda row: row.account),
        Column("day", lambda row: row.day, "Day (UTC)"),
        Column("model", lambda row: row.model),
        Column("billed_usd", lambda row: row.billed_usd, "Billed", "usd"),
        Column("measured_usd", lambda row: row.measured_usd, "Measured", "usd"),
        Column("gap_usd", lambda row: row.gap_usd, "Gap", "usd", _GAP_HELP),
        Column("cause", lambda row: row.cause, "Likely cause", show=lambda row: _cause_badge(row.cause)),
    ]


@notes_expiry
def _reconciliation(view: View, month: str, months: list[str]) -> list[Node]:
    first: date = month_range(month, view.zone)[0].astimezone(view.zone).date()
    found = reconcile(view.workspace, first, next_month(first) - timedelta(1))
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
        Column("cause", lambda call: call.cause, "Likely cause", show=lambda call: _cause_badge(call.cause)),
    ]
    by_call = None
    if since := found.calls_compared_from:
        words = f"Earlier calls have expired, so single calls are compared only from {since}."
        listed = table(view, "Calls that differ", calls, found.calls, nothing="None is known to differ.")
        by_call = card("OpenRouter calls that differ", html.P(words, className="notice"), listed)
    elif found.calls:
        by_call = card("OpenRouter calls that differ", table(view, "Calls that differ", calls, found.calls))
    return [
        card(
            "Billed against measured",
            table(view, "Accounts", accounts, found.accounts),
            action=option_chooser(view, "Month", "period", month, {each: each for each in months}),
        ),
        card(
            "Gaps",
            table(
                view,
                "Gaps",
                gaps,
                found.gaps,
                nothing="Every day and model matches." if found.rows else "There is nothing to compare.",
            ),
            help="Differences above 2 cents and 0.5%.",
        ),
        by_call,
        card(
            "Every day and model", table(view, "Reconciliation", _day_columns(ReconciledDay), found.rows, shown_rows=10)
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
        "Audit trail", table(view, "Audit trail", columns, rows, nothing="Nothing has been done yet.", shown_rows=10)
    )
