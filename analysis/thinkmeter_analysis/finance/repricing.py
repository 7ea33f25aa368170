"""Work stored calls out again at today's prices. A new cost is one more fact; the old one stays on record."""

import threading
import time
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta

from thinkmeter.fields import Span
from thinkmeter.pricing import Cost, to_usd
from thinkmeter.pricing.cards import rates_for
from thinkmeter_analysis.finance.price_lists import prices_version
from thinkmeter_analysis.finance.pricing import RECENT_REPRICES, Difference, Reprice, reprices
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.errors import Invalid, NotFound
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.pricing import PricedBy, priceable_calls, rate_groups
from thinkmeter_schema.rows import MAX_COST_PICO, Call, cost_of, set_cost
from thinkmeter_schema.store.facts import add_spans
from thinkmeter_schema.store.lock import locked
from thinkmeter_schema.store.records import audit, audit_changes, commit, time_key
from thinkmeter_schema.times import midnight


def _with_other_rates(workspace: Workspace, query: Query, only_unpriced: bool) -> set[PricedBy] | None:
    """Most calls still have the rates that they were priced with, and need not be read. None if all must be."""
    if (groups := rate_groups(workspace.reader, query, only_unpriced=only_unpriced)) is None:
        return None
    stale = set()
    for group in groups:
        card, _ = workspace.prices.cards(*group.priced_by, group.period)
        sizes = (group.least_input_tokens, group.most_input_tokens)
        if card and (group.has_parts or {rates_for(card, size).text for size in sizes} != {group.rates}):
            stale.add(group.priced_by)
    return stale


def _changes(workspace: Workspace, query: Query, only_unpriced: bool) -> Iterator[list[tuple[Call, Cost]]]:
    """Calls whose cost would change, with the new cost. A call that no longer has any price keeps the one it had."""
    prices, stale = workspace.prices, _with_other_rates(workspace, query, only_unpriced)
    if stale == set():
        return
    for calls in priceable_calls(workspace.reader, query, stale, only_unpriced=only_unpriced):
        costs = [prices.cost(call, call.started_us / 1e6) for call in calls]
        yield [
            (call, cost)
            for call, cost in zip(calls, costs, strict=True)
            if cost.cost_pico is not None and cost.cost_pico <= MAX_COST_PICO and cost != cost_of(call)
        ]


def _apply(workspace: Workspace, query: Query, only_unpriced: bool = False) -> int:
    changed = 0
    for chunk in _changes(workspace, query, only_unpriced):
        now_us, facts = time.time_ns() // 1000, []
        for call, cost in chunk:
            fact = Span(call.trace_id, call.span_id, started_us=call.started_us, ended_us=now_us, role="price")
            set_cost(fact, cost)
            facts.append(fact)
        add_spans(workspace.store, facts)
        changed += len(facts)
    if changed:
        workspace.reader.exact()
    return changed


def _one_day(workspace: Workspace, day: date, within: Query) -> Query:
    zone = workspace.reader.zone
    start, end = max(within.start, midnight(day, zone)), min(within.end, midnight(day + timedelta(1), zone))
    return workspace.reader.remaining(Query(start=start, end=end, with_replay=True))


def _days_with(workspace: Workspace, metric: str, query: Query) -> list[date]:
    return [date.fromisoformat(row["day"]) for row in workspace.rows(query.ask(metric, by=["day"])) if row[metric]]


def price_unpriced(workspace: Workspace) -> None:
    """Give a cost to each call that had none and for which there now is a price."""
    workspace.reader.exact()
    everything = Query(with_replay=True)
    days = _days_with(workspace, "unpriced_calls", everything)
    if priced := sum(_apply(workspace, _one_day(workspace, day, everything), only_unpriced=True) for day in days):
        audit(workspace.store, "thinkmeter", "price unpriced calls", calls=priced)


class Repricing:
    """Reprices advance a day at a time and note each step, so the leading replica resumes them after a restart."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._records = reprices(workspace.store)

    def preview(self, start: datetime, end: datetime, by: str) -> Reprice:
        self._workspace.reader.exact()
        days = _days_with(self._workspace, "calls", Query(start=start, end=end, with_replay=True))
        reprice = Reprice(time_key(datetime.now(UTC)), start, end, by, self._prices_version(), days)
        self._records.put(reprice.id, reprice)
        return reprice

    def get(self, reprice_id: str) -> Reprice:
        if (reprice := self._records.get(reprice_id)) is None:
            raise NotFound(f"No reprice has the id {reprice_id!r}")
        return reprice

    def apply(self, reprice_id: str, by: str) -> Reprice:
        store = self._workspace.store
        with locked(store, "apply reprice"):
            reprice = self.get(reprice_id)
            if reprice.state != "previewed":
                raise Invalid(f"This reprice is {reprice.state}; only a previewed one can be applied")
            if reprice.prices_version != self._prices_version():
                raise Invalid("Prices have changed since this preview. Start a new reprice")
            reprice.state, reprice.days_done, reprice.by = "applying", 0, by
            reprice.is_applied = True
            period = {"from": reprice.start, "to": reprice.end}
            entry = audit_changes(store, by, "reprice", id=reprice.id, **period, differences=reprice.differences)
            commit(store, self._records.changes({reprice.id: reprice}) + entry)
        return reprice

    def advance(self, stopping: threading.Event | None = None) -> None:
        for reprice in reversed(self._records.all(last=RECENT_REPRICES).values()):
            while reprice.state in ("counting", "applying") and not (stopping and stopping.is_set()):
                self._step(reprice)
                self._records.put(reprice.id, reprice)

    def _step(self, reprice: Reprice) -> None:
        self._workspace.reader.exact()
        if reprice.prices_version != self._prices_version():
            reprice.state = "stale"
        elif reprice.days_done == len(reprice.days):
            reprice.state = "previewed" if reprice.state == "counting" else "done"
        else:
            day = _one_day(
                self._workspace, reprice.days[reprice.days_done], Query(start=reprice.start, end=reprice.end)
            )
            if reprice.state == "counting":
                self._count(reprice, day)
            else:
                _apply(self._workspace, day)
            reprice.days_done += 1

    def _count(self, reprice: Reprice, day: Query) -> None:
        differences = {(found.provider, found.model): found for found in reprice.differences}
        for chunk in _changes(self._workspace, day, only_unpriced=False):
            for call, cost in chunk:
                found = differences.setdefault((call.provider, call.model), Difference(call.provider, call.model))
                found.calls += 1
                found.newly_priced_calls += call.cost_pico is None
                found.before_usd += to_usd(call.cost_pico or 0)
                found.after_usd += to_usd(cost.cost_pico or 0)
        reprice.differences = list(differences.values())

    def _prices_version(self) -> str:
        return prices_version(self._workspace.store, self._workspace.settings)
