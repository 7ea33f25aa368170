"""Billed against measured, for each account, provider day and model, and the likely cause of each gap."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple

from thinkmeter.pricing import to_usd
from thinkmeter_analysis.bills.imports import imports
from thinkmeter_analysis.bills.lines import model_key
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.answers import partial_metrics, totals
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.bills import BilledAmount, CallMismatch, billed_amounts, openrouter_mismatches

CAUSES = {
    "unpriced": "We saw calls that have no price. Add [[prices]] or [[aliases]].",
    "usage unknown": "We saw calls without token counts, such as timeouts and abandoned streams.",
    "traffic we did not see": "Something uses this account without reporting to Thinkmeter.",
    "different rate": "The provider's rate differs from ours. Correct [[prices]], then reprice.",
    "not on the bill": "We measured calls that this bill does not have. They may be another account's.",
}
_ALL, _FEES = "(all models)", "(tools and fees)"
# Some exports round each row to the cent.
_TOLERANCE_PICO, _TOLERANCE_SHARE = 2 * 10**10, 0.005


class _Place(NamedTuple):
    provider: str
    account: str
    day: date
    model: str

    @property
    def whole_day(self) -> "_Place":
        return self._replace(model=_ALL)


@dataclass(frozen=True)
class AccountTotal:
    provider: str | None
    account: str | None
    billed_usd: Decimal
    measured_usd: Decimal
    gap_usd: Decimal
    tax_usd: Decimal
    credits_usd: Decimal
    invoice_usd: Decimal


@dataclass(frozen=True)
class ReconciledDay:
    """One model on one UTC day of one account."""

    provider: str
    account: str | None
    day: date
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
    accounts: list[AccountTotal]
    rows: list[ReconciledDay]
    gaps: list[BillGap]
    calls: list[DifferingCall]
    calls_compared_from: date | None
    """Set if OpenRouter billed earlier calls, which have expired here and so are compared only by the day."""


def reconcile(workspace: Workspace, first: date, last: date) -> Reconciliation:
    """Over the UTC days from `first` to `last` for which there is a bill, and for which we still have a total."""
    reader, import_ids = workspace.reader, list(imports(workspace.store).all())
    amounts = billed_amounts(reader, import_ids, first, last)
    if expired := {day for day in {amount.day for amount in amounts} if _has_no_total(reader, day)}:
        reader.accept_partial_sum()
        amounts = [amount for amount in amounts if amount.day not in expired]
    names: dict[str, str] = {}
    billed, extras = _billed(amounts, names)
    measured = _measured(workspace, billed, names)
    ratios: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for place, sums in measured.items():
        if sums["cost"] and place in billed:
            ratios[place.provider, place.account, place.model].append(billed[place] / sums["cost"])
    calls, calls_compared_from = [], None
    if days := [place.day for place in billed if place.provider == "openrouter"]:
        first_whole = _first_day_with_calls(reader)
        calls_compared_from = first_whole if min(days) < first_whole else None
        calls = _calls_that_differ(reader, import_ids, max(first, first_whole, min(days) - timedelta(1)), max(days))
    # Of a day's calls, the one that differs most gives the cause.
    by_call = {_Place("openrouter", "", call.day, model_key(call.model or "")): call.cause for call in reversed(calls)}
    rows = []
    for place in sorted(billed.keys() | measured.keys()):
        sums = measured.get(place, Counter())
        cause = _cause(billed.get(place), sums, ratios[place.provider, place.account, place.model])
        rows.append(
            ReconciledDay(
                provider=place.provider,
                account=place.account or None,
                day=place.day,
                model=names.get(place.model, place.model) or None,
                billed_usd=to_usd(billed.get(place, 0)),
                measured_usd=to_usd(sums["cost"]),
                gap_usd=to_usd(billed.get(place, 0) - sums["cost"]),
                calls=sums["calls"],
                unpriced_calls=sums["unpriced"],
                unknown_usage_calls=sums["unknown_usage"],
                cause=cause and by_call.get(place._replace(account=""), cause),
            )
        )
    gaps = [BillGap(**vars(row), advice=CAUSES[row.cause]) for row in rows if row.cause]
    gaps.sort(key=lambda gap: -abs(gap.gap_usd))
    return Reconciliation(_accounts(billed, measured, extras), rows, gaps, calls, calls_compared_from)


def _spend_on(day: date) -> Query:
    start, by = datetime.combine(day, time(), UTC), ("provider", "account", "model", "cost_source")
    return Query(("cost_usd",), by, start=start, end=start + timedelta(1), with_replay=True)


def _has_no_total(reader: Reader, day: date) -> bool:
    """Daily totals are of local days, so in most time zones a UTC day needs its single calls."""
    return bool(partial_metrics(reader, _spend_on(day)))


def _billed(amounts: list[BilledAmount], names: dict[str, str]) -> tuple[dict[_Place, int], dict[_Place, int]]:
    """Charges, and tax and credits. Where files overlap the larger figure stands, as an export may end in mid-day."""
    files: dict[_Place, Counter[str]] = defaultdict(Counter)
    for line in amounts:
        key = {"usage": model_key(line.model) or _ALL, "fee": _FEES}.get(line.kind, line.kind)
        names.setdefault(key, line.model or key)
        files[_Place(line.provider, line.account, line.day, key)][line.import_id] += line.amount_pico
    extras = {
        place: max(files.pop(place).values(), key=abs) for place in list(files) if place.model in ("tax", "credit")
    }
    _drop_coarser_repeats(files)
    return {place: max(by_file.values()) for place, by_file in files.items() if by_file}, extras


def _drop_coarser_repeats(files: dict[_Place, Counter[str]]) -> None:
    """One file may have as a day's total what another has by model or by project."""
    by_model: dict[_Place, set[str]] = defaultdict(set)
    by_project: dict[tuple[str, date], set[str]] = defaultdict(set)
    for place, amounts in files.items():
        if place.model != _ALL:
            by_model[place.whole_day].update(amounts)
        if place.account:
            by_project[place.provider, place.day].update(amounts)
    for place, amounts in files.items():
        finer = by_model[place.whole_day] if place.model == _ALL else set()
        finer = finer or (set() if place.account else by_project[place.provider, place.day])
        for import_id in amounts.keys() - finer if finer else ():
            del amounts[import_id]


def _measured(workspace: Workspace, billed: dict[_Place, int], names: dict[str, str]) -> dict[_Place, Counter[str]]:
    """Our figures, at the grain that the bills have."""
    periods: dict[tuple[str, str], list[date]] = defaultdict(list)
    for place in sorted(billed):
        periods[place.provider, place.account].append(place.day)
    itemised = {place.whole_day for place in billed if place.model not in (_ALL, _FEES)}
    aliases = {alias.name: alias.model for alias in workspace.settings.aliases}
    measured: dict[_Place, Counter[str]] = defaultdict(Counter)
    for day in _days_of(periods):
        if _has_no_total(workspace.reader, day):
            continue
        found = totals(workspace.reader, _spend_on(day), "calls", ("cost", "fee_cost", "unpriced", "unknown_usage"))
        for (provider, account, model, source), sums in found.items():
            open_accounts = [
                billed_account
                for (billed_by, billed_account), days in periods.items()
                if billed_by == provider and days[0] <= day <= days[-1]
            ]
            if provider is None or (billed_to := _billed_to(account or "", open_accounts)) is None:
                continue
            key = model_key(aliases.get((model or "").lower(), model or ""))
            names.setdefault(key, model or "")
            place = _Place(provider, billed_to, day, key)
            if place.whole_day not in itemised and place.whole_day in billed:
                place = place.whole_day
            measured[place].update(sums | {source or "": sums["calls"]})
            if (fees := place._replace(model=_FEES)) in billed:
                measured[place]["cost"] -= sums["fee_cost"]
                measured[fees].update(cost=sums["fee_cost"])
    return measured


def _days_of(periods: dict[tuple[str, str], list[date]]) -> list[date]:
    spans = [(days[0], days[-1]) for days in periods.values()]
    return sorted({first + timedelta(day) for first, last in spans for day in range((last - first).days + 1)})


def _billed_to(account: str, billed_accounts: list[str]) -> str | None:
    """A bill that names no account takes all that no other names; a call that names none goes to the only bill."""
    if account in billed_accounts:
        return account
    if "" in billed_accounts:
        return ""
    if account or not billed_accounts:
        return None
    return billed_accounts[0] if len(billed_accounts) == 1 else ""


def _cause(billed: int | None, sums: Counter[str], daily_ratios: list[float]) -> str | None:
    gap = (billed or 0) - sums["cost"]
    if abs(gap) <= max(_TOLERANCE_PICO, _TOLERANCE_SHARE * (billed or 0)):
        return None
    if billed is None:
        return "not on the bill"
    if gap > 0 and sums["unpriced"]:
        return "unpriced"
    ratio = billed / sums["cost"] if sums["cost"] else 0
    # A wrong rate is wrong by the same factor every day. Missing calls are not.
    if gap < 0 or sum(abs(other - ratio) <= 0.002 * ratio for other in daily_ratios) >= 3 or sums["estimate"]:
        return "different rate"
    unknown = sums["unknown_usage"] + sums["partial"]
    known = sums["calls"] - unknown
    if unknown and (not known or gap <= unknown * 10 * sums["cost"] / known):
        return "usage unknown"
    same_every_day = len(daily_ratios) > 1 and max(daily_ratios) - min(daily_ratios) <= 0.002 * ratio
    return "different rate" if same_every_day else "traffic we did not see"


def _accounts(
    billed: dict[_Place, int], measured: dict[_Place, Counter[str]], extras: dict[_Place, int]
) -> list[AccountTotal]:
    accounts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for place, amount in billed.items():
        accounts[place.provider, place.account]["billed"] += amount
    for place, amount in extras.items():
        accounts[place.provider, place.account][place.model] += amount
    for place, sums in measured.items():
        accounts[place.provider, place.account]["measured"] += sums["cost"]
    return [
        AccountTotal(
            provider=provider or None,
            account=account or None,
            billed_usd=to_usd(sums["billed"]),
            measured_usd=to_usd(sums["measured"]),
            gap_usd=to_usd(sums["billed"] - sums["measured"]),
            tax_usd=to_usd(sums["tax"]),
            credits_usd=to_usd(sums["credit"]),
            invoice_usd=to_usd(sums["billed"] + sums["tax"] + sums["credit"]),
        )
        for (provider, account), sums in sorted(accounts.items())
    ]


def _first_day_with_calls(reader: Reader) -> date:
    """A call that has expired would look like traffic that we did not see, and its day on the bill may be one off."""
    if reader.detail_since is None:
        return date.min
    last_expired = (reader.detail_since - timedelta(microseconds=1)).astimezone(UTC).date()
    return last_expired + timedelta(2)


def _calls_that_differ(reader: Reader, import_ids: list[str], first: date, last: date) -> list[DifferingCall]:
    return [
        DifferingCall(
            call_id=call.call_id,
            day=call.first_day,
            model=call.model_name or None,
            billed_usd=None if call.billed_pico is None else to_usd(call.billed_pico),
            measured_usd=None if call.measured_pico is None else to_usd(call.measured_pico),
            cause=_call_cause(call),
        )
        for call in (openrouter_mismatches(reader, import_ids, first, last) if first <= last else ())
    ]


def _call_cause(call: CallMismatch) -> str:
    if not call.is_billed:
        return "not on the bill"
    if not call.is_seen:
        return "traffic we did not see"
    return "usage unknown" if call.measured_pico is None else "different rate"
