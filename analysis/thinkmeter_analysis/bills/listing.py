"""An imported bill as people see it: whose it is, what it replaced, and how much of it still counts."""

from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal

import msgspec

from thinkmeter.pricing import to_usd
from thinkmeter_analysis.bills.names import accounts_in_words
from thinkmeter_analysis.bills.periods import days_in_words
from thinkmeter_analysis.bills.records import Import
from thinkmeter_analysis.bills.standing import Replacement, Standing, unmatched
from thinkmeter_analysis.words import days_from_to, dollars, listed


class ReplacedPart(msgspec.Struct):
    """Days that two imports both cover. The amount is the earlier one's, which no longer counts."""

    id: str
    name: str
    first_day: date
    last_day: date
    amount_usd: Decimal


class ListedBill(msgspec.Struct):
    id: str
    name: str
    format: str
    providers: list[str]
    accounts: list[str]
    first_day: date
    last_day: date
    lines: int
    total_usd: Decimal
    imported_at: datetime
    imported_by: str
    replaces: list[ReplacedPart]
    replaced_by: list[ReplacedPart]
    notes: list[str]
    month: str
    """The one to look at first: the latest that has much of the bill."""
    summary: str
    """What the bill is. In the answer to an import, also what else that did."""


def listed_bills(standing: Standing) -> list[ListedBill]:
    """The latest first."""
    return [listed_bill(standing, import_id) for import_id in standing.bills]


def listed_bill(standing: Standing, import_id: str, *first_notes: str) -> ListedBill:
    bill, accounts = standing.bills[import_id], standing.accounts[import_id].values()
    replaces, replaced_by = standing.replaces[import_id], standing.replaced_by.get(import_id, {})
    notes = list(first_notes)
    if days := {day for line in bill.long_lines for day in line.period.days()}:
        notes.append(f"Its amounts for {days_in_words(days)} are totals, and are compared with all of those days.")
    if bill.unread_columns:
        notes.append(f"These columns were not read: {listed(bill.unread_columns)}.")
    if extras := standing.extras_pico[import_id]:
        parts = [f"{dollars(to_usd(amount_pico))} as {kind}" for kind, amount_pico in sorted(extras.items())]
        notes.append(f"It has {listed(parts)}, which is not compared with calls.")
    for other, part in replaces.items():
        notes.append(f"It replaces {_in_words(part)} of {standing.bills[other].name}.")
    if replaces:
        notes.append("If it is another account's bill, import it again and name that account.")
    if others := [standing.bills[other].name for other in standing.shares_calls_with(import_id)]:
        notes.append(f"It shares days with {listed(others)}. A call in both counts once, as the later import has it.")
    for other, part in replaced_by.items():
        notes.append(f"{standing.bills[other].name} replaces {_in_words(part)} of it.")
    providers = sorted({account.provider for account in accounts} - {""})
    account_names = sorted({account.name for account in accounts} - {""})
    return ListedBill(
        id=bill.id,
        name=bill.name,
        format=bill.format,
        providers=providers,
        accounts=account_names,
        first_day=bill.first_day,
        last_day=bill.last_day,
        lines=bill.lines,
        total_usd=bill.total_usd,
        imported_at=bill.imported_at,
        imported_by=bill.imported_by,
        replaces=[_part(standing, *item) for item in replaces.items()],
        replaced_by=[_part(standing, *item) for item in replaced_by.items()],
        notes=[*notes, *_beside(standing, import_id), *unmatched(standing.names, accounts)],
        month=_main_month(standing.days[import_id] or {bill.last_day}),
        summary=" ".join([_summary(bill, providers, account_names), *first_notes]),
    )


def _main_month(days: set[date]) -> str:
    """An export of November may end on 1 December."""
    sizes = Counter(f"{day:%Y-%m}" for day in days)
    most = max(sizes.values())
    return max(month for month, size in sizes.items() if 2 * size >= most)


def _summary(bill: Import, providers: list[str], accounts: list[str]) -> str:
    whose = f" from {listed(providers)}" if providers else ""
    whose += f" for {accounts_in_words(accounts)}" if accounts else ""
    return (
        f"{bill.name} is imported: {dollars(bill.total_usd)}{whose}, for {days_from_to(bill.first_day, bill.last_day)}."
    )


def _in_words(part: Replacement) -> str:
    return f"{days_in_words(part.days)} ({dollars(to_usd(part.amount_pico))})"


def _part(standing: Standing, other: str, part: Replacement) -> ReplacedPart:
    return ReplacedPart(other, standing.bills[other].name, min(part.days), max(part.days), to_usd(part.amount_pico))


def _beside(standing: Standing, import_id: str) -> Iterator[str]:
    """A bill that names no account, beside one that does, may be the same cost twice."""
    if others := sorted(standing.bills[other].name for other in standing.beside_unnamed[import_id]):
        yield (
            f"It is added to {listed(others)}, as another account's bill for the same days. "
            "If they are one account's, remove one."
        )
