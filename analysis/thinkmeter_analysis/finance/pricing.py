"""Whether costs are changing because prices have. It goes by records, so every replica gives the same answer."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Literal

import msgspec

from thinkmeter_analysis.finance.periods import name_range
from thinkmeter_analysis.finance.price_lists import prices_version, pricing_due
from thinkmeter_analysis.words import counted
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.records import Records, commit, time_key
from thinkmeter_schema.times import EARLIEST, LATEST

RECENT_REPRICES = 50
BEING_PRICED = "Prices have changed, and are being tried on these calls. Look again in a minute."


class Difference(msgspec.Struct):
    provider: str
    model: str
    calls: int = 0
    newly_priced_calls: int = 0
    before_usd: Decimal = Decimal()
    after_usd: Decimal = Decimal()


class Reprice(msgspec.Struct):
    id: str
    start: datetime
    end: datetime
    by: str
    prices_version: str
    days: list[date]
    state: Literal["counting", "previewed", "applying", "done", "stale"] = "counting"
    days_done: int = 0
    differences: list[Difference] = []
    is_applied: bool = False
    """Whether applying it has begun."""


@dataclass(frozen=True)
class Pricing:
    """Work that is changing costs now."""

    kind: Literal["new prices", "reprice"]
    summary: str


def reprices(store: Store) -> Records[Reprice]:
    return Records(store, "reprice", Reprice)


def note_prices(workspace: Workspace) -> None:
    """If these are not the prices that were last noted, the unpriced calls are due to be looked at."""
    store, version = workspace.store, prices_version(workspace.store, workspace.settings)
    noted = Records(store, "prices_version", str)
    if noted.get("last") == version:
        return
    changes = noted.changes({"last": version})
    if workspace.reader.progress().pending_spans or _unpriced_calls(workspace, EARLIEST, LATEST):
        changes += pricing_due(store).changes({time_key(datetime.now(UTC)): True})
    commit(store, changes)


def has_new_prices(workspace: Workspace) -> bool:
    """While this is so, an unpriced call may have a price already, and no one should be asked to add one."""
    return bool(pricing_due(workspace.store).all(last=1))


def pricing_in_progress(workspace: Workspace, start: datetime = EARLIEST, end: datetime = LATEST) -> list[Pricing]:
    """What may change the cost of calls in this range. When nothing does, it takes two small reads."""
    found = []
    if has_new_prices(workspace) and (calls := _unpriced_calls(workspace, start, end)):
        summary = f"Prices have changed, and are being tried on {counted(calls, 'unpriced call')}."
        found.append(Pricing("new prices", summary))
    for reprice in _reprices_of(workspace, start, end):
        if reprice.state == "applying":
            found.append(Pricing("reprice", f"A reprice of {_days(workspace, reprice)} has done {_share(reprice)}."))
    return found


def unfinished_reprices(workspace: Workspace, start: datetime, end: datetime) -> list[str]:
    """A sentence on each that stopped half way, unless a later one has done its part of this range."""
    recent = _reprices_of(workspace, start, end)

    def is_redone(stopped: Reprice) -> bool:
        first, last = max(start, stopped.start), min(end, stopped.end)
        return any(
            later.id > stopped.id and _has_nothing_left(later) and later.start <= first and last <= later.end
            for later in recent
        )

    return [
        f"A reprice of {_days(workspace, reprice)} stopped after {_share(reprice)}, because prices changed again. "
        "Some calls still have their old cost. Run it again."
        for reprice in recent
        if reprice.is_applied and reprice.state == "stale" and not is_redone(reprice)
    ]


def _has_nothing_left(reprice: Reprice) -> bool:
    return reprice.state == "done" or (reprice.state == "previewed" and not reprice.differences)


def _reprices_of(workspace: Workspace, start: datetime, end: datetime) -> list[Reprice]:
    recent = reprices(workspace.store).all(last=RECENT_REPRICES).values()
    return [reprice for reprice in recent if reprice.start < end and start < reprice.end]


def _unpriced_calls(workspace: Workspace, start: datetime, end: datetime) -> int:
    return int(workspace.total(Query(start=start, end=end, with_replay=True), "unpriced_calls")["unpriced_calls"])


def _days(workspace: Workspace, reprice: Reprice) -> str:
    return name_range(reprice.start, reprice.end, workspace.reader.zone)


def _share(reprice: Reprice) -> str:
    return f"{reprice.days_done:,} of {counted(len(reprice.days), 'day')}"
