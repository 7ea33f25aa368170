"""Set the lines of bills beside the calls that they are for, at the finest level that both sides have."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import cache, partial
from typing import NamedTuple

from thinkmeter_analysis.bills.models import billed_as, model_key
from thinkmeter_analysis.bills.periods import Period, joined
from thinkmeter_analysis.bills.standing import Account, Standing
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.reads.bills import Spend, billed_amounts, has_total, spend_by_day

ANY_MODEL, FEES = "(all models)", "(tools and fees)"
Pool = frozenset[Account]
"""Accounts of one provider that are compared as one. Nearly always it is one account."""
Pools = dict[Account, Pool]


class Place(NamedTuple):
    pool: Pool
    period: Period
    model: str
    """A model's key, ANY_MODEL or FEES."""


@dataclass(slots=True)
class Measured:
    calls: int = 0
    cost_pico: int = 0
    unpriced_calls: int = 0
    unknown_usage_calls: int = 0
    partial_calls: int = 0
    estimated_pico: int = 0

    def add(self, spend: Spend) -> None:
        self.calls += spend.calls
        self.cost_pico += spend.cost
        self.unpriced_calls += spend.unpriced
        self.unknown_usage_calls += spend.unknown_usage
        self.partial_calls += spend.calls if spend.cost_source == "partial" else 0
        self.estimated_pico += spend.cost if spend.cost_source == "estimate" else 0


@dataclass
class Matches:
    billed_pico: dict[Place, int] = field(default_factory=lambda: defaultdict(int))
    measured: dict[Place, Measured] = field(default_factory=lambda: defaultdict(Measured))
    extras_pico: dict[Pool, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """Tax and credits, by kind."""
    covered: dict[Pool, dict[date, Period]] = field(default_factory=dict)
    """The period that each day is compared in."""
    unbilled: dict[Account, list[Spend]] = field(default_factory=lambda: defaultdict(list))
    """Spend that no bill covers, by the calls' own account."""
    expired_days: set[date] = field(default_factory=set)
    """Billed days that cannot be compared, because their calls have expired."""
    expired_pico: int = 0
    model_names: dict[str, str] = field(default_factory=dict)


def match(workspace: Workspace, standing: Standing, days: Period) -> Matches:
    """A line for several days is taken whole if one of them is asked for."""
    reader, names = workspace.reader, standing.names
    (whole,) = (one for one in joined([days, *(cover.period for cover in standing.covers)]) if one.overlaps(days))
    covers = [cover for cover in standing.covers if cover.period.overlaps(whole)]
    billed_on: dict[tuple[str, date], dict[str, Account]] = defaultdict(dict)
    for cover in covers:
        for day in cover.period.days():
            billed_on[cover.account.provider, day][cover.account.name] = cover.account

    found = Matches()
    payers: dict[tuple[Account, date], Pool] = {}
    spent: list[tuple[Spend, Pool]] = []
    for spend in spend_by_day(reader, whole.first, whole.last):
        provider = names.provider(spend.provider)
        own = Account(provider, names.account(provider, spend.account))
        if (own, spend.day) not in payers:
            payers[own, spend.day] = _payers(own.name, billed_on[provider, spend.day], names.of_calls.get(provider, ()))
        if payers[own, spend.day]:
            spent.append((spend, payers[own, spend.day]))
        elif days.first <= spend.day <= days.last and (spend.cost or spend.unpriced or spend.unknown_usage):
            found.unbilled[own].append(spend)

    # A call that failed often names no account. It has no amount, so the accounts can still be compared apart.
    shared = {among for spend, among in spent if spend.cost or spend.unpriced}
    pools = _pools({cover.account for cover in covers}, shared)
    by_pool: dict[Pool, list[Period]] = defaultdict(list)
    for cover in covers:
        by_pool[pools[cover.account]].append(cover.period)
    is_known = cache(partial(has_total, reader))
    for pool, periods in by_pool.items():
        for period in filter(days.overlaps, joined(periods)):
            if all(map(is_known, period.days())):
                found.covered.setdefault(pool, {}).update(dict.fromkeys(period.days(), period))
            else:
                found.expired_days.update(period.days())
    _add_billed(found, workspace, standing, pools, whole)
    for account, day, kind, amount_pico in standing.extras:
        pool = pools.get(account, Pool([account]))
        if day in found.covered.get(pool, ()) or (days.first <= day <= days.last and day not in found.expired_days):
            found.extras_pico[pool][kind] += amount_pico
    _add_measured(found, workspace, spent, pools)
    return found


def _payers(account: str, billed: dict[str, Account], of_calls: Collection[str]) -> Pool:
    """The accounts, of those with a bill for the day, whose bill may have a call of this account in it."""
    if account and account in billed:
        return Pool([billed[account]])
    possible = [one for one in billed.values() if one.may_have(account)]
    if account:
        return Pool([one for one in possible if one.is_wide] or possible)
    # A bill that names no account has the calls that name none, and so may one whose account no call names.
    return Pool(one for one in possible if not ("" in billed and one.name and one.name in of_calls))


def _pools(accounts: Iterable[Account], shared: Iterable[Pool]) -> Pools:
    """Accounts between which a call cannot be placed are compared together."""
    pools = {account: Pool([account]) for account in accounts}
    for among in shared:
        pool = Pool().union(*{pools[account] for account in among})
        pools.update(dict.fromkeys(pool, pool))
    return pools


def _add_billed(found: Matches, workspace: Workspace, standing: Standing, pools: Pools, days: Period) -> None:
    counted = {(cover.import_id, cover.account, cover.period.first) for cover in standing.covers}
    import_ids = {import_id for import_id, _, _ in counted}
    for line in billed_amounts(workspace.reader, import_ids, standing.call_lists, days.first, days.last):
        account = standing.accounts[line.import_id][line.provider, line.account]
        if (line.import_id, account, line.day) not in counted:
            continue
        if period := found.covered.get(pools[account], {}).get(line.day):
            key = FEES if line.kind == "fee" else model_key(line.model) or ANY_MODEL
            found.model_names.setdefault(key, line.model or key)
            found.billed_pico[Place(pools[account], period, key)] += line.amount_pico
        elif line.day in found.expired_days:
            found.expired_pico += line.amount_pico


def _add_measured(found: Matches, workspace: Workspace, spent: list[tuple[Spend, Pool]], pools: Pools) -> None:
    lines: dict[tuple[Pool, Period], set[str]] = defaultdict(set)
    for place in found.billed_pico:
        lines[place.pool, place.period].add(place.model)
    distinct = {among: {pools[account] for account in among} for among in {among for _, among in spent}}
    for spend, among in spent:
        model = workspace.prices.model_behind(spend.provider, spend.model) or spend.model
        places = []
        for pool in distinct[among]:
            if period := found.covered.get(pool, {}).get(spend.day):
                keys = lines[pool, period]
                key = (
                    billed_as(spend.model, keys) or billed_as(model, keys) or (ANY_MODEL if ANY_MODEL in keys else None)
                )
                places.append(Place(pool, period, key or model_key(model)))
        if not places:
            continue
        # Only a call with no amount can still be in several. It is likeliest on the largest line for its model.
        place = max(places, key=lambda one: (found.billed_pico.get(one, 0), min(one.pool)))
        found.model_names.setdefault(place.model, spend.model)
        found.measured[place].add(spend)
        if (fees := place._replace(model=FEES)) in found.billed_pico:
            found.measured[place].cost_pico -= spend.fee_cost
            found.measured[fees].cost_pico += spend.fee_cost
