"""Import and remove bills."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Literal, NamedTuple

import msgspec

from thinkmeter.pricing import to_pico, to_usd
from thinkmeter_analysis.bills.lines import BillLine
from thinkmeter_analysis.bills.listing import ListedBill, listed_bill
from thinkmeter_analysis.bills.names import Names
from thinkmeter_analysis.bills.periods import Period, joined
from thinkmeter_analysis.bills.reading import read_bill
from thinkmeter_analysis.bills.records import Import, LongLine, imports
from thinkmeter_analysis.bills.sheets import find_months, name_providers
from thinkmeter_analysis.bills.standing import Standing
from thinkmeter_analysis.tabular.cells import DateOrder, Separator
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.errors import Invalid, NotFound
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.lock import locked
from thinkmeter_schema.store.records import audit, audit_changes, commit

MAX_ACCOUNT_DAYS = 1_000_000
"""A bill's accounts times its days, each of which is compared whether it has a line or not."""
_LOCK = "bills"


@dataclass(frozen=True)
class Options:
    """What the file itself may not say."""

    provider: str = ""
    account: str = ""
    period: Literal["day", "month"] | None = None
    date_order: DateOrder | None = None
    decimal: Separator | None = None


class _Key(NamedTuple):
    """The columns that tell one stored line from another."""

    provider: str
    account: str
    day: date
    kind: str
    model: str
    call_id: str


def import_bill(workspace: Workspace, content: bytes, name: str, by: str, options: Options) -> ListedBill:
    bill, names, now = read_bill(content, options.date_order, options.decimal), Names(workspace), datetime.now(UTC)
    lines, account = bill.lines, options.account.strip()
    if not bill.format.provider:
        name_providers(workspace, names, lines, options.provider.strip())
        for line in lines:
            line.account = names.account(line.provider, line.account)
        find_months(workspace, names, lines, account, options.period)
    empty_days = joined((period for period in bill.empty_days if period.last <= now.date()), within_days=1)
    days = joined([*(line.period for line in lines), *empty_days])
    if len({line.account for line in lines}) * (days[-1].last - days[0].first).days > MAX_ACCOUNT_DAYS:
        raise Invalid(f"This bill's accounts times its days is more than {MAX_ACCOUNT_DAYS:,}. Split the file")
    amounts = _amounts(lines, account)
    made = Import(
        id=_id_of(amounts),
        name=name[:200],
        format=bill.format.name,
        first_day=days[0].first,
        last_day=days[-1].last,
        lines=len(amounts),
        total_usd=to_usd(amounts.total()),
        imported_at=now,
        imported_by=by,
        account=account,
        id_without_account=_id_of(_amounts(lines, "")) if account else "",
        long_lines=_long_lines(lines, account),
        empty_days=empty_days,
        organisations={} if account else {line.account: line.organisation for line in lines if line.organisation},
        unread_columns=bill.unread_columns,
    )
    if imports(workspace.store).get(made.id) is None:
        columns = ("import_id", *_Key._fields, "amount_pico")
        workspace.store.insert("bill_lines", columns, ((made.id, *key, amount) for key, amount in amounts.items()))
    with locked(workspace.store, _LOCK):
        return _count_in(workspace, names, lines, made)


def _count_in(workspace: Workspace, names: Names, lines: list[BillLine], made: Import) -> ListedBill:
    """Its lines are stored, and count from now on."""
    store, before = workspace.store, Standing(workspace)
    if _adds_nothing(before, made):
        return listed_bill(before, made.id, "It was imported before, so nothing has changed.")
    moved = [earlier for earlier in before.bills.values() if _is_renamed(names, lines, earlier, made)]
    imports(store).put_all({earlier.id: None for earlier in moved} | {made.id: made})
    notes = [f"It is the same file as {one.name}, so that import is removed and it counts once." for one in moved]
    listed = listed_bill(Standing(workspace), made.id, *notes)
    replaces = [part.id for part in listed.replaces] + [earlier.id for earlier in moved]
    audit(
        store, made.imported_by, "import bill", id=made.id, name=made.name, total_usd=made.total_usd, replaces=replaces
    )
    return listed


def remove_import(store: Store, import_id: str, by: str) -> None:
    """What it had replaced counts again."""
    with locked(store, _LOCK):
        if (known := imports(store).get(import_id)) is None:
            raise NotFound(f"No bill has the id {import_id!r}. It may have been removed already")
        entry = audit_changes(store, by, "remove bill", id=import_id, name=known.name)
        commit(store, imports(store).changes({import_id: None}) + entry)


def _long_lines(lines: list[BillLine], account: str) -> list[LongLine]:
    """An account's charges whose days overlap can only be compared together."""
    periods: dict[tuple[str, str], set[Period]] = defaultdict(set)
    for line in lines:
        if line.is_charge:
            periods[line.provider, account or line.account].add(line.period)
    return [
        LongLine(*payer, one) for payer in sorted(periods) for one in joined(periods[payer]) if one.first < one.last
    ]


def _amounts(lines: list[BillLine], account: str) -> Counter[_Key]:
    first_days = {
        (one.provider, one.account, day): one.period.first
        for one in _long_lines(lines, account)
        for day in one.period.days()
    }
    amounts: Counter[_Key] = Counter()
    for line in lines:
        payer = line.provider, account or line.account
        day = first_days.get((*payer, line.period.first), line.period.first)
        key = _Key(*payer, day, line.kind, line.model, line.call_id)
        # Rows for the parts of a day add up, but a call that is listed twice was billed once.
        amounts[key] = to_pico(line.amount_usd) + (0 if line.call_id else amounts[key])
    return amounts


def _id_of(amounts: Counter[_Key]) -> str:
    """Of what the file says, so the same bill saved another way is the same import."""
    rows = sorted((*key, amount) for key, amount in amounts.items())
    return hashlib.sha256(msgspec.json.encode(rows)).hexdigest()[:16]


def _adds_nothing(standing: Standing, bill: Import) -> bool:
    """To import a replaced bill again makes it the later one."""
    known = standing.bills.get(bill.id)
    if known is None or standing.replaced_by.get(bill.id):
        return False
    if any(standing.bills[other].imported_at > known.imported_at for other in standing.shares_calls_with(bill.id)):
        return False
    return (known.long_lines, known.empty_days) == (bill.long_lines, bill.empty_days)


def _is_renamed(names: Names, lines: list[BillLine], earlier: Import, later: Import) -> bool:
    """The same file again, to give it an account, to take that away, or to put a mistyped one right."""
    if earlier.id == later.id or len({bill.id_without_account or bill.id for bill in (earlier, later)}) > 1:
        return False
    was_known, is_known = (names.has_calls(lines[0].provider, bill.account) for bill in (earlier, later))
    return not earlier.account or not later.account or (is_known and not was_known)
