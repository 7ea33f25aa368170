"""Billed against measured, for each account, UTC day and model, and the likely cause of each gap."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date, timedelta
from decimal import Decimal

from thinkmeter.pricing import to_usd
from thinkmeter_analysis.bills.causes import CAUSES, causes
from thinkmeter_analysis.bills.matching import Matches, Measured, Place, Pool, match
from thinkmeter_analysis.bills.models import model_key
from thinkmeter_analysis.bills.names import accounts_in_words
from thinkmeter_analysis.bills.periods import Period, month_of
from thinkmeter_analysis.bills.standing import Account, Standing
from thinkmeter_analysis.bills.summary import Status, summarise
from thinkmeter_analysis.finance.pricing import BEING_PRICED, has_new_prices
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.bills import CallMismatch, Spend, openrouter_mismatches


@dataclass(frozen=True)
class AccountTotal:
    provider: str | None
    account: str | None
    """Or several, which the calls do not tell apart."""
    billed_usd: Decimal
    measured_usd: Decimal
    gap_usd: Decimal
    tax_usd: Decimal
    credits_usd: Decimal
    invoice_usd: Decimal
    unpriced_calls: int
    unknown_usage_calls: int


@dataclass(frozen=True)
class ReconciledDay:
    """One model of one account, on one UTC day or over the days that the bill has one amount for."""

    provider: str
    account: str | None
    day: date
    last_day: date
    model: str | None
    billed_usd: Decimal
    measured_usd: Decimal
    gap_usd: Decimal
    calls: int
    unpriced_calls: int
    unknown_usage_calls: int
    cause: str | None


@dataclass(frozen=True)
class BillGap(ReconciledDay):
    advice: str


@dataclass(frozen=True)
class Unbilled:
    """Calls that no imported bill covers."""

    provider: str | None
    account: str | None
    first_day: date
    last_day: date
    days: int
    calls: int
    measured_usd: Decimal | None


@dataclass(frozen=True)
class DifferingCall:
    """An OpenRouter call that is missing on one side or differs."""

    call_id: str
    day: date
    model: str | None
    billed_usd: Decimal | None
    measured_usd: Decimal | None
    cause: str


@dataclass(frozen=True)
class Reconciliation:
    status: Status
    summary: list[str]
    accounts: list[AccountTotal]
    rows: list[ReconciledDay]
    gaps: list[BillGap]
    unbilled: list[Unbilled]
    calls: list[DifferingCall]
    calls_compared_from: date | None
    """Set if OpenRouter billed earlier calls, which have expired here and so are compared only by the day."""


def reconcile(workspace: Workspace, standing: Standing, first: date | None, last: date | None) -> Reconciliation:
    """Over these UTC days. An end that is not given is that of the months which have bills."""
    if first and last and first > last:
        raise Invalid("first_day must not be after last_day")
    if not standing.bills:
        return Reconciliation("not compared", ["No bill has been imported."], [], [], [], [], [], None)
    first = first or month_of(min(last or date.max, *(bill.first_day for bill in standing.bills.values()))).first
    last = last or month_of(max(first, *(bill.last_day for bill in standing.bills.values()))).last
    days = Period(first, last)
    found = match(workspace, standing, days)
    calls, calls_compared_from = _calls_that_differ(workspace.reader, standing, days)
    by_place = causes(found, _may_be_short(standing, found))
    # Of a day's calls, the one that differs most gives the cause.
    by_call = {(call.day, model_key(call.model or "")): call.cause for call in reversed(calls)}
    payers = {pool: _payer(pool) for pool in (*found.covered, *found.extras_pico)}
    rows = []
    for place in sorted(found.billed_pico.keys() | found.measured.keys(), key=lambda at: (payers[at.pool], *at[1:])):
        cause = by_place.get(place)
        if cause and payers[place.pool].provider == "openrouter":
            cause = by_call.get((place.period.first, place.model), cause)
        rows.append(_row(found, place, payers[place.pool], cause))
    advice = CAUSES | ({"unpriced": BEING_PRICED} if has_new_prices(workspace) else {})
    gaps = [BillGap(**vars(row), advice=advice[row.cause]) for row in rows if row.cause]
    status, summary = summarise(found, standing.names, days, list(by_place), len(calls))
    return Reconciliation(
        status=status,
        summary=summary,
        accounts=_accounts(found, payers),
        rows=rows,
        gaps=sorted(gaps, key=lambda gap: -abs(gap.gap_usd)),
        unbilled=[_unbilled(*item) for item in sorted(found.unbilled.items())],
        calls=calls,
        calls_compared_from=calls_compared_from,
    )


def _payer(pool: Pool) -> Account:
    one = min(pool)
    return one if len(pool) == 1 else Account(one.provider, accounts_in_words([account.name for account in pool]))


def _may_be_short(standing: Standing, found: Matches) -> set[tuple[Pool, date]]:
    """The last day of a daily export, and any day that had not ended when its bill was imported."""
    pools = {account: pool for pool in found.covered for account in pool}
    short = set()
    for import_id, account, (first, last) in standing.covers:
        bill = standing.bills[import_id]
        is_end_of_export = bill.first_day < first == last == bill.last_day
        if account in pools and (is_end_of_export or last >= bill.imported_at.astimezone(UTC).date()):
            short.add((pools[account], last))
    return short


def _row(found: Matches, place: Place, payer: Account, cause: str | None) -> ReconciledDay:
    billed_pico, measured = found.billed_pico.get(place, 0), found.measured.get(place) or Measured()
    return ReconciledDay(
        provider=payer.provider,
        account=payer.name or None,
        day=place.period.first,
        last_day=place.period.last,
        model=found.model_names[place.model] or None,
        billed_usd=to_usd(billed_pico),
        measured_usd=to_usd(measured.cost_pico),
        gap_usd=to_usd(billed_pico - measured.cost_pico),
        calls=measured.calls,
        unpriced_calls=measured.unpriced_calls,
        unknown_usage_calls=measured.unknown_usage_calls,
        cause=cause,
    )


def _accounts(found: Matches, payers: dict[Pool, Account]) -> list[AccountTotal]:
    billed: dict[Pool, int] = defaultdict(int)
    measured: dict[Pool, Measured] = defaultdict(Measured)
    for place, amount_pico in found.billed_pico.items():
        billed[place.pool] += amount_pico
    for place, sums in found.measured.items():
        measured[place.pool].cost_pico += sums.cost_pico
        measured[place.pool].unpriced_calls += sums.unpriced_calls
        measured[place.pool].unknown_usage_calls += sums.unknown_usage_calls
    return [
        AccountTotal(
            provider=payers[pool].provider or None,
            account=payers[pool].name or None,
            billed_usd=to_usd(billed[pool]),
            measured_usd=to_usd(measured[pool].cost_pico),
            gap_usd=to_usd(billed[pool] - measured[pool].cost_pico),
            tax_usd=to_usd(found.extras_pico[pool]["tax"]),
            credits_usd=to_usd(found.extras_pico[pool]["credit"]),
            invoice_usd=to_usd(billed[pool] + found.extras_pico[pool].total()),
            unpriced_calls=measured[pool].unpriced_calls,
            unknown_usage_calls=measured[pool].unknown_usage_calls,
        )
        for pool in sorted(payers, key=lambda pool: payers[pool])
    ]


def _unbilled(account: Account, spent: list[Spend]) -> Unbilled:
    days, cost_pico = {spend.day for spend in spent}, sum(spend.cost for spend in spent)
    return Unbilled(
        provider=account.provider or None,
        account=account.name or None,
        first_day=min(days),
        last_day=max(days),
        days=len(days),
        calls=sum(spend.calls for spend in spent),
        measured_usd=to_usd(cost_pico) if cost_pico else None,
    )


def _calls_that_differ(reader: Reader, standing: Standing, days: Period) -> tuple[list[DifferingCall], date | None]:
    """And from when they were looked for, if that is not the first day that lists calls."""
    listing = [day for own in standing.call_lists.values() for day in own if days.first <= day <= days.last]
    if not listing:
        return [], None
    first_whole = _first_day_with_calls(reader)
    first, last = max(days.first, first_whole, min(listing) - timedelta(1)), max(listing)
    calls = [
        DifferingCall(
            call_id=call.call_id,
            day=call.first_day,
            model=call.model_name or None,
            billed_usd=None if call.billed_pico is None else to_usd(call.billed_pico),
            measured_usd=None if call.measured_pico is None else to_usd(call.measured_pico),
            cause=_call_cause(call),
        )
        for call in (openrouter_mismatches(reader, standing.call_lists, first, last) if first <= last else ())
    ]
    return calls, first_whole if min(listing) < first_whole else None


def _first_day_with_calls(reader: Reader) -> date:
    """A call that has expired would look like traffic that we did not see, and its day on the bill may be one off."""
    if reader.detail_since is None:
        return date.min
    last_expired = (reader.detail_since - timedelta(microseconds=1)).astimezone(UTC).date()
    return last_expired + timedelta(2)


def _call_cause(call: CallMismatch) -> str:
    if not call.is_billed:
        return "not on the bill"
    if not call.is_seen:
        return "traffic we did not see"
    return "usage unknown" if call.measured_pico is None else "different rate"
