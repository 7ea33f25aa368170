"""Billed against measured, for each account, provider day and model, and the likely cause of each gap."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from thinkmeter.pricing import to_usd
from thinkmeter_analysis.bills.imports import stored_lines_sql
from thinkmeter_analysis.bills.lines import model_key
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.answers import read, totals
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.times import microseconds, started_between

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
_CALL_TOLERANCE_PICO = 10**6
_MAX_LISTED_CALLS = 1000


class _Place(NamedTuple):
    provider: str
    account: str
    day: str
    model: str


@dataclass(frozen=True)
class Reconciliation:
    accounts: list[Row]
    rows: list[Row]
    gaps: list[Row]
    calls: list[Row]
    """OpenRouter calls that are missing on one side or differ."""


def reconcile(workspace: Workspace, first: date, last: date) -> Reconciliation:
    """Over the UTC days from `first` to `last` for which there is a bill."""
    names: dict[str, str] = {}
    billed, extras = _billed(workspace.store, first, last, names)
    measured = _measured(workspace, billed, names)
    ratios: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for place, sums in measured.items():
        if sums["cost"] and place in billed:
            ratios[place.provider, place.account, place.model].append(billed[place] / sums["cost"])
    calls = _calls_that_differ(workspace.store, first, last) if any(p.provider == "openrouter" for p in billed) else []
    by_call = {_Place("openrouter", "", row["day"], model_key(row["model"] or "")): row["cause"] for row in calls[::-1]}
    rows: list[Row] = []
    for place in sorted(billed.keys() | measured.keys()):
        sums = measured.get(place, Counter())
        cause = _cause(billed.get(place), sums, ratios[place.provider, place.account, place.model])
        rows.append(
            place._asdict()
            | {"account": place.account or None, "model": names.get(place.model, place.model) or None}
            | _amounts(billed.get(place, 0), sums["cost"])
            | {"calls": sums["calls"], "unpriced_calls": sums["unpriced"], "unknown_usage_calls": sums["unknown_usage"]}
            | {"cause": cause and by_call.get(place._replace(account=""), cause)}
        )
    gaps: list[Row] = [row | {"advice": CAUSES[row["cause"]]} for row in rows if row["cause"]]
    gaps.sort(key=lambda row: -abs(row["gap_usd"]))
    return Reconciliation(_accounts(billed, measured, extras), rows, gaps, calls)


def _amounts(billed: int, measured: int) -> Row:
    return {"billed_usd": to_usd(billed), "measured_usd": to_usd(measured), "gap_usd": to_usd(billed - measured)}


def _billed(
    store: Store, first: date, last: date, names: dict[str, str]
) -> tuple[dict[_Place, int], dict[_Place, int]]:
    """Charges, and tax and credits. Where files overlap the larger figure stands, as an export may end in mid-day."""
    lines = stored_lines_sql(store, first, last)
    rows = read(
        store,
        "SELECT import_id, provider, account, day, kind, model, "
        f"amount_pico FROM ({lines}) WHERE call_id = '' UNION ALL "
        "SELECT '', provider, account, day, kind, model, sum(amount) FROM ("
        "SELECT provider, max(account) AS account, min(day) AS day, any(kind) AS kind, any(model) AS model, "
        f"max(amount_pico) AS amount FROM ({lines}) WHERE call_id != '' GROUP BY provider, call_id) GROUP BY ALL",
    )
    files: dict[_Place, Counter[str]] = defaultdict(Counter)
    for import_id, provider, account, day, kind, model, amount in rows:
        key = {"usage": model_key(model) or _ALL, "fee": _FEES}.get(kind, kind)
        names.setdefault(key, model or key)
        files[_Place(provider, account, day, key)][import_id] += amount
    extras = {
        place: max(files.pop(place).values(), key=abs) for place in list(files) if place.model in ("tax", "credit")
    }
    _drop_coarser_repeats(files)
    return {place: max(amounts.values()) for place, amounts in files.items() if amounts}, extras


def _drop_coarser_repeats(files: dict[_Place, Counter[str]]) -> None:
    """One file may have as a day's total what another has by model or by project."""
    by_model: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    by_project: dict[tuple[str, str], set[str]] = defaultdict(set)
    for place, amounts in files.items():
        if place.model != _ALL:
            by_model[place[:3]].update(amounts)
        if place.account:
            by_project[place.provider, place.day].update(amounts)
    for place, amounts in files.items():
        finer = by_model[place[:3]] if place.model == _ALL else set()
        finer = finer or (set() if place.account else by_project[place.provider, place.day])
        for import_id in amounts.keys() - finer if finer else ():
            del amounts[import_id]


def _measured(workspace: Workspace, billed: dict[_Place, int], names: dict[str, str]) -> dict[_Place, Counter[str]]:
    """Our figures, at the grain that the bills have."""
    periods: dict[tuple[str, str], list[str]] = defaultdict(list)
    for place in sorted(billed):
        periods[place.provider, place.account].append(place.day)
    itemised = {place[:3] for place in billed if place.model not in (_ALL, _FEES)}
    aliases = {alias.name: alias.model for alias in workspace.settings.aliases}
    measured: dict[_Place, Counter[str]] = defaultdict(Counter)
    for day in _days_of(periods):
        start = datetime.combine(day, time(), UTC)
        by = ("provider", "account", "model", "cost_source")
        query = Query(group_by=by, start=start, end=start + timedelta(1), with_replay=True)
        found = totals(workspace.store, query, "calls", ("cost", "fee_cost", "unpriced", "unknown_usage"))
        for (provider, account, model, source), sums in found.items():
            open_accounts = [
                key[1] for key, days in periods.items() if key[0] == provider and days[0] <= str(day) <= days[-1]
            ]
            if provider is None or (billed_to := _billed_to(account or "", open_accounts)) is None:
                continue
            key = model_key(aliases.get((model or "").lower(), model or ""))
            names.setdefault(key, model or "")
            place = _Place(provider, billed_to, str(day), key)
            if place[:3] not in itemised and place._replace(model=_ALL) in billed:
                place = place._replace(model=_ALL)
            measured[place].update(sums | {source or "": sums["calls"]})
            if (fees := place._replace(model=_FEES)) in billed:
                measured[place]["cost"] -= sums["fee_cost"]
                measured[fees].update(cost=sums["fee_cost"])
    return measured


def _days_of(periods: dict[tuple[str, str], list[str]]) -> list[date]:
    spans = [(date.fromisoformat(days[0]), date.fromisoformat(days[-1])) for days in periods.values()]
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


def _accounts(billed: dict[_Place, int], measured: dict[_Place, Counter[str]], extras: dict[_Place, int]) -> list[Row]:
    accounts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for place, amount in billed.items():
        accounts[place[:2]]["billed"] += amount
    for place, amount in extras.items():
        accounts[place[:2]][place.model] += amount
    for place, sums in measured.items():
        accounts[place[:2]]["measured"] += sums["cost"]
    return [
        {"provider": provider or None, "account": account or None}
        | _amounts(sums["billed"], sums["measured"])
        | {"tax_usd": to_usd(sums["tax"]), "credits_usd": to_usd(sums["credit"])}
        | {"invoice_usd": to_usd(sums["billed"] + sums["tax"] + sums["credit"])}
        for (provider, account), sums in sorted(accounts.items())
    ]


def _calls_that_differ(store: Store, first: date, last: date) -> list[Row]:
    """The export's time zone is not documented, so calls are looked for a day to either side."""
    start, end = (datetime.combine(day, time(), UTC) for day in (first - timedelta(1), last + timedelta(2)))
    lines = f"({stored_lines_sql(store, first - timedelta(1), last + timedelta(1))} AND call_id != '')"
    rows = read(
        store,
        f"""SELECT id, min(on_day) AS first_day, max(name),
            maxIf(amount, on_bill) AS billed, sumIf(amount, NOT on_bill) AS ours,
            max(on_bill) AS is_billed, min(on_bill) = 0 AS is_seen
        FROM (
            SELECT call_id AS id, day AS on_day, toString(model) AS name, toNullable(amount_pico) AS amount,
                1 AS on_bill
            FROM {lines}
            UNION ALL
            SELECT response_id, toDate(toDateTime(minute * 60, 'UTC')), toString(model), toInt128(cost_pico), 0
            FROM calls FINAL WHERE {started_between(microseconds(start), microseconds(end))}
                AND provider = 'openrouter' AND response_id != '')
        GROUP BY id HAVING first_day BETWEEN '{first}' AND '{last}'
            AND (is_billed OR first_day IN (SELECT day FROM {lines}))
            AND (NOT is_billed OR ours IS NULL OR abs(billed - ours) > {_CALL_TOLERANCE_PICO})
        ORDER BY abs(ifNull(billed, 0) - ifNull(ours, 0)) DESC, id LIMIT {_MAX_LISTED_CALLS}""",
    )
    return [
        {"call_id": call_id, "day": day, "model": model or None}
        | {
            name: None if pico is None else to_usd(pico)
            for name, pico in (("billed_usd", billed), ("measured_usd", ours))
        }
        | {"cause": _call_cause(is_billed, is_seen, ours)}
        for call_id, day, model, billed, ours, is_billed, is_seen in rows
    ]


def _call_cause(is_billed: bool, is_seen: bool, ours: int | None) -> str:
    if not (is_billed and is_seen):
        return "not on the bill" if is_seen else "traffic we did not see"
    return "usage unknown" if ours is None else "different rate"
