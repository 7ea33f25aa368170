"""The Bills page's month: what was billed against what was measured."""

from datetime import date
from decimal import Decimal
from typing import TypeVar

from dash import html

from thinkmeter_analysis.bills.periods import month_of
from thinkmeter_analysis.bills.reconcile import (
    AccountTotal,
    BillGap,
    DifferingCall,
    ReconciledDay,
    Reconciliation,
    reconcile,
)
from thinkmeter_analysis.bills.standing import Standing
from thinkmeter_analysis.words import days_from_to, month_in_words
from thinkmeter_dashboards.columns import Column
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, badge, card, notice

_MEASURED_HELP = "The cost of the calls that Thinkmeter has for the same account and days."
_DIFFERENCE_HELP = "The billed amount minus the measured amount."
_BADGES = {"matches": ("matches", "good"), "gaps": ("differences", "bad")}
Day = TypeVar("Day", bound=ReconciledDay)
Amounts = TypeVar("Amounts", bound=ReconciledDay | AccountTotal)


@notes_expiry
def reconciliation(view: View, standing: Standing, month: str) -> list[Node]:
    found = reconcile(view.workspace, standing, *month_of(date.fromisoformat(f"{month}-01")))
    accounts: list[Column[AccountTotal]] = [
        Column("provider", lambda row: row.provider),
        Column("account", lambda row: row.account),
        *_amount_columns(AccountTotal),
        Column("tax_usd", lambda row: row.tax_usd, "Tax", "usd"),
        Column("credits_usd", lambda row: row.credits_usd, "Credits", "usd"),
        Column("invoice_usd", lambda row: row.invoice_usd, "With tax and credits", "usd"),
    ]
    cards = [
        card(
            f"Billed against measured, {month_in_words(month)}",
            html.P([badge(*_BADGES.get(found.status, (found.status, ""))), " ", found.summary[0]]),
            html.Ul([html.Li(sentence) for sentence in found.summary[1:]], className="sentences"),
            table(view, "Accounts", accounts, found.accounts) if found.accounts else None,
            help="By UTC day, as providers bill. It matches only if bills cover every day and every call.",
        )
    ]
    if found.gaps:
        columns = [*_day_columns(BillGap), Column[BillGap]("advice", lambda gap: gap.advice, "What it means")]
        about = "Those above 2 cents and 0.5%, and unpriced calls. The largest is first."
        cards.append(card("Differences", table(view, "Differences", columns, found.gaps), help=about))
    if found.calls or found.calls_compared_from:
        cards.append(_calls(view, found))
    if found.rows:
        every_day = table(view, "Reconciliation", _day_columns(ReconciledDay), found.rows, page_rows=10)
        cards.append(card("Every day and model", every_day))
    return cards


def _amount_columns(row_type: type[Amounts]) -> list[Column[Amounts]]:
    def left_out(row: Amounts) -> int:
        return row.unpriced_calls + row.unknown_usage_calls

    def measured(row: Amounts) -> Decimal | None:
        return None if left_out(row) and not row.measured_usd else row.measured_usd

    def difference(row: Amounts) -> Decimal | None:
        return None if measured(row) is None else row.gap_usd

    return [
        Column("billed_usd", lambda row: row.billed_usd, "Billed", "usd", "Without tax and credits."),
        Column("measured_usd", measured, "Measured", "usd", _MEASURED_HELP, left_out=left_out),
        Column("gap_usd", difference, "Difference", "usd", _DIFFERENCE_HELP, pinned=True),
    ]


def _day_columns(row_type: type[Day]) -> list[Column[Day]]:
    return [
        Column("day", lambda row: row.day, "Days (UTC)", show=lambda row: days_from_to(row.day, row.last_day)),
        Column("model", lambda row: row.model),
        Column("provider", lambda row: row.provider),
        Column("account", lambda row: row.account),
        *_amount_columns(row_type),
        Column("cause", _verdict, "Likely cause", show=_verdict_badge),
    ]


def _verdict(row: ReconciledDay) -> str:
    return row.cause or ("no difference, but some usage is unknown" if row.unknown_usage_calls else "matches")


def _verdict_badge(row: ReconciledDay) -> Node:
    return badge(_verdict(row), "bad" if row.cause else "" if row.unknown_usage_calls else "good")


def _calls(view: View, found: Reconciliation) -> Node:
    columns: list[Column[DifferingCall]] = [
        Column("call_id", lambda call: call.call_id, "Generation", help="OpenRouter's id of the call."),
        Column("day", lambda call: call.day),
        Column("model", lambda call: call.model),
        Column("billed_usd", lambda call: call.billed_usd, "Billed", "usd"),
        Column("measured_usd", lambda call: call.measured_usd, "Measured", "usd"),
        Column(
            "cause", lambda call: call.cause, "Likely cause", show=lambda call: badge(call.cause, "bad"), pinned=True
        ),
    ]
    since = found.calls_compared_from
    return card(
        "OpenRouter calls that differ",
        since and notice(f"Earlier calls have expired, so single calls are compared only from {since}."),
        table(view, "Calls that differ", columns, found.calls, nothing="None is known to differ."),
    )
