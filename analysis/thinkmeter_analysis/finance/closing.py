"""Closing a month: show what would be frozen, and then freeze exactly that, once."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from thinkmeter.pricing import to_usd
from thinkmeter_analysis.finance.charges import Charge, Charges, Exchange
from thinkmeter_analysis.finance.daily_usage import DailyUsage, closed_usage, present_usage
from thinkmeter_analysis.finance.pricing import pricing_in_progress, unfinished_reprices
from thinkmeter_analysis.finance.statements import (
    PAYERS,
    Closing,
    Statement,
    closings,
    present_currency,
    present_lines,
)
from thinkmeter_analysis.words import counted, listed, named
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.errors import Invalid, Unavailable
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.statements import Line
from thinkmeter_schema.settle.progress import Progress
from thinkmeter_schema.store.lock import locked
from thinkmeter_schema.store.records import audit_changes, commit
from thinkmeter_schema.times import month_range

_READ_ATTEMPTS = 5


@dataclass(frozen=True)
class ClosingPreview:
    month: str
    total: Charge
    currency: Exchange | None
    pending_spans: int
    set_aside_spans: int
    summary: str
    warnings: list[str]
    """What the total leaves out."""
    digest: str
    """Changes with any line of any statement."""
    is_pricing: bool
    """Some of the month's calls are being priced, so it cannot be closed yet."""


def preview_closing(workspace: Workspace, month: str, shown: Statement | None = None) -> ClosingPreview:
    """The lines of a statement that has just been made for everyone are not read again."""
    _require_closable(workspace, month)
    progress, currency = workspace.reader.progress(), present_currency(workspace)
    period = month_range(month, workspace.reader.zone)
    is_pricing = bool(pricing_in_progress(workspace, *period))
    known = {shown.by: shown.charges.unrounded} if shown and shown.only_payer is None else {}
    lines = {by: known[by] if by in known else present_lines(workspace, month, by) for by in PAYERS}
    total = Charges(lines["team"], currency).total
    converted = f" ({total.amount_in_currency:,} {currency.code})" if currency else ""
    amount = f"${total.amount_usd:,.2f}{converted}, for {counted(total.sums.calls, 'call')}"
    return ClosingPreview(
        month=month,
        total=total,
        currency=currency,
        pending_spans=progress.pending_spans,
        set_aside_spans=progress.set_aside_spans,
        summary=f"{_still_pricing(month)}." if is_pricing else f"{month} closes at {amount}.",
        warnings=[]
        if is_pricing
        else [*_warnings(total, lines["team"], progress), *unfinished_reprices(workspace, *period)],
        digest=_digest(lines, currency),
        is_pricing=is_pricing,
    )


def close_month(workspace: Workspace, month: str, who: str, shown_digest: str | None = None) -> None:
    """With the digest of a preview, only if nothing has changed since."""
    _require_closable(workspace, month)
    _require_priced(workspace, month)
    store, currency = workspace.store, present_currency(workspace)
    lines, usage = _read_at_one_moment(workspace, month)
    total = Charges(lines["team"], currency).total
    if shown_digest is not None and shown_digest != _digest(lines, currency):
        raise Invalid(
            f"{month} has changed since it was shown, and is still open. It is now ${total.amount_usd:,.2f}, for "
            f"{counted(total.sums.calls, 'call')}. Look at it again, and then close it"
        )
    now = datetime.now(UTC)
    frozen = {f"{month}/{by}": Closing(now, who, store.zone.key, currency, lines[by]) for by in PAYERS}
    changes = closings(store).changes(frozen) + closed_usage(store).changes({month: usage})
    changes += audit_changes(
        store,
        who,
        "close month",
        month=month,
        total_usd=to_usd(total.sums.cost_pico),
        unpriced_calls=total.sums.unpriced_calls,
        unknown_usage_calls=total.sums.unknown_usage_calls,
    )
    with locked(store, f"close {month}"):
        _require_closable(workspace, month)
        _require_priced(workspace, month)
        commit(store, changes)


def _require_closable(workspace: Workspace, month: str) -> None:
    zone = workspace.reader.zone
    if month_range(month, zone)[1] > datetime.now(UTC):
        raise Invalid(f"{month} has not ended yet")
    if closed := closings(workspace.store).get(f"{month}/team"):
        raise Invalid(f"{month} was closed on {closed.closed_at.astimezone(zone):%Y-%m-%d} by {closed.closed_by}")


def _require_priced(workspace: Workspace, month: str) -> None:
    if pricing_in_progress(workspace, *month_range(month, workspace.reader.zone)):
        raise Unavailable(_still_pricing(month))


def _still_pricing(month: str) -> str:
    return f"Calls of {month} are being priced, so its total is still changing. It can be closed when that has ended"


def _read_at_one_moment(workspace: Workspace, month: str) -> tuple[dict[str, list[Line]], list[DailyUsage]]:
    """All must have the same total, so they are read again if late spans settled in between."""
    for _ in range(_READ_ATTEMPTS):
        workspace.reader.exact()
        by_team = present_lines(workspace, month, "team")
        by_tenant = present_lines(workspace, month, "tenant")
        usage = present_usage(workspace, month, Query())
        if present_lines(workspace, month, "team") == by_team:
            return {"team": by_team, "tenant": by_tenant}, usage
    raise Unavailable(f"The calls of {month} are still changing. Close it when imports and reprices have ended")


def _digest(lines: Mapping[str, Sequence[Line]], currency: Exchange | None) -> str:
    return hashlib.sha256(msgspec.json.encode([lines["team"], lines["tenant"], currency])).hexdigest()[:16]


def _warnings(total: Charge, lines: Sequence[Line], progress: Progress) -> list[str]:
    warnings = []
    if unpriced := total.sums.unpriced_calls:
        models = sorted({named(line.model) for line in lines if line.sums.unpriced_calls})
        warnings.append(
            f"The total leaves out {counted(unpriced, 'unpriced call')} (models: {listed(models, most=5)}). "
            "The Cost page has the lines that give them a price. After closing, their cost is an adjustment."
        )
    if unknown := total.sums.unknown_usage_calls:
        warnings.append(f"The total leaves out {counted(unknown, 'call')} with unknown usage, which may be billed.")
    if progress.set_aside_spans:
        warnings.append(
            f"Set aside, and in no total: {counted(progress.set_aside_spans, 'span')}, of this month or another. "
            "The Data quality page says why."
        )
    if progress.pending_spans:
        warnings.append(
            f"Waiting to be counted: {counted(progress.pending_spans, 'span')}. "
            "If that changes this month, it stays open."
        )
    return warnings
