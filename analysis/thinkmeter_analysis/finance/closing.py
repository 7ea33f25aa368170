"""Closing a month: show what would be frozen, and then freeze exactly that, once."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from thinkmeter.pricing import to_usd
from thinkmeter_analysis.finance.daily_usage import DailyUsage, closed_usage, present_usage
from thinkmeter_analysis.finance.statements import (
    PAYERS,
    Charge,
    Closing,
    Exchange,
    Line,
    closings,
    present_currency,
    present_lines,
    total_of,
)
from thinkmeter_analysis.words import counted, listed, named
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.errors import Invalid, Unavailable
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.settle.progress import Progress
from thinkmeter_schema.store.lock import locked
from thinkmeter_schema.store.records import audit_changes, commit
from thinkmeter_schema.times import month_range

_READ_ATTEMPTS = 5
_LinesByPayer = dict[str, list[Line]]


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


def preview_closing(workspace: Workspace, month: str) -> ClosingPreview:
    _require_closable(workspace, month)
    progress, currency = workspace.reader.progress(), present_currency(workspace)
    lines = {by: present_lines(workspace, month, by) for by in PAYERS}
    total = total_of(lines["team"], currency)
    converted = f" ({total.amount_in_currency:,} {currency.code})" if currency else ""
    return ClosingPreview(
        month=month,
        total=total,
        currency=currency,
        pending_spans=progress.pending_spans,
        set_aside_spans=progress.set_aside_spans,
        summary=f"{month} closes at ${total.amount_usd:,.2f}{converted}, for {counted(total.sums.calls, 'call')}.",
        warnings=_warnings(total, lines["team"], progress),
        digest=_digest(lines, currency),
    )


def close_month(workspace: Workspace, month: str, who: str, shown_digest: str | None = None) -> None:
    """With the digest of a preview, only if nothing has changed since."""
    _require_closable(workspace, month)
    store, currency = workspace.store, present_currency(workspace)
    lines, usage = _read_at_one_moment(workspace, month)
    total = total_of(lines["team"], currency)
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
        commit(store, changes)


def _require_closable(workspace: Workspace, month: str) -> None:
    zone = workspace.reader.zone
    if month_range(month, zone)[1] > datetime.now(UTC):
        raise Invalid(f"{month} has not ended yet")
    if closed := closings(workspace.store).get(f"{month}/team"):
        raise Invalid(f"{month} was closed on {closed.closed_at.astimezone(zone):%Y-%m-%d} by {closed.closed_by}")


def _read_at_one_moment(workspace: Workspace, month: str) -> tuple[_LinesByPayer, list[DailyUsage]]:
    """All must have the same total, so they are read again if late spans settled in between."""
    for _ in range(_READ_ATTEMPTS):
        workspace.reader.exact()
        by_team = present_lines(workspace, month, "team")
        by_tenant = present_lines(workspace, month, "tenant")
        usage = present_usage(workspace, month, Query())
        if present_lines(workspace, month, "team") == by_team:
            return {"team": by_team, "tenant": by_tenant}, usage
    raise Unavailable(f"The calls of {month} are still changing. Close it when imports and reprices have ended")


def _digest(lines: _LinesByPayer, currency: Exchange | None) -> str:
    return hashlib.sha256(msgspec.json.encode([lines["team"], lines["tenant"], currency])).hexdigest()[:16]


def _warnings(total: Charge, lines: list[Line], progress: Progress) -> list[str]:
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
