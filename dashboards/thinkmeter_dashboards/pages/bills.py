"""Import providers' bills, and see where they differ from what was measured."""

from datetime import date, timedelta

import msgspec
from dash import dcc, html

from thinkmeter_analysis.bills.imports import imports
from thinkmeter_analysis.bills.reconcile import reconcile
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import (
    Column,
    Node,
    badge,
    card,
    data,
    field,
    form,
    note,
    option_chooser,
    select,
    table,
)
from thinkmeter_schema.reads.presenting import to_json
from thinkmeter_schema.store.records import audit_trail
from thinkmeter_schema.times import month_range, next_month

_AMOUNTS = [Column("billed_usd", "Billed", "usd"), Column("measured_usd", "Measured", "usd")]
_GAP = Column("gap_usd", "Gap", "usd", "Billed less measured.")
_CAUSE = Column(
    "cause", "Likely cause", show=lambda row: badge(row["cause"] or "matches", "bad" if row["cause"] else "good")
)
_ACCOUNT = [Column("provider"), Column("account")]


def render(view: View) -> list[Node]:
    bills = sorted(imports(view.workspace.store).all().values(), key=lambda bill: bill.imported_at, reverse=True)
    columns = [
        *map(Column, ("name", "format", "first_day", "last_day")),
        Column("total_usd", "Total", "usd"),
        Column("imported_by"),
        Column(
            "",
            "Action",
            show=lambda row: form("Remove", [], post=f"/api/v1/bills/{row['id']}/remove", confirm="Remove this bill?"),
        ),
    ]
    listed = table(
        view,
        "Bills",
        columns,
        [msgspec.structs.asdict(bill) for bill in bills],
        nothing="No bill has been imported yet.",
    )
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


def _reconciliation(view: View, month: str, months: list[str]) -> list[Node]:
    first: date = month_range(month, view.zone)[0].astimezone(view.zone).date()
    found = reconcile(view.workspace, first, next_month(first) - timedelta(1))
    extras = [
        Column("tax_usd", "Tax", "usd"),
        Column("credits_usd", "Credits", "usd"),
        Column("invoice_usd", "With tax and credits", "usd"),
    ]
    place = [*_ACCOUNT, Column("day", "Day (UTC)"), Column("model"), *_AMOUNTS, _GAP, _CAUSE]
    calls = [Column("call_id", "Generation"), Column("day"), Column("model"), *_AMOUNTS, _CAUSE]
    return [
        card(
            "Billed against measured",
            table(view, "Accounts", [*_ACCOUNT, *_AMOUNTS, _GAP, *extras], found.accounts),
            action=option_chooser(view, "Month", "period", month, {each: each for each in months}),
        ),
        card(
            "Gaps",
            table(
                view,
                "Gaps",
                [*place, Column("advice", "What it means")],
                found.gaps,
                nothing="Every day and model matches.",
            ),
            help="Differences above 2 cents and 0.5%.",
        ),
        (found.calls and card("OpenRouter calls that differ", table(view, "Calls that differ", calls, found.calls)))
        or None,
        card("Every day and model", table(view, "Reconciliation", place, found.rows, shown_rows=10)),
    ]


def _audit_trail(view: View) -> Node:
    rows = [msgspec.structs.asdict(entry) for entry in audit_trail(view.workspace.store)]
    details = Column("details", show=lambda row: to_json(row["details"]).decode()[:300])
    columns = [Column("at", "When"), Column("by", "Who"), Column("action"), details]
    return card(
        "Audit trail", table(view, "Audit trail", columns, rows, nothing="Nothing has been done yet.", shown_rows=10)
    )
