"""Which parts of the imported bills count. A later import replaces the days that it covers, account by account."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import NamedTuple

from thinkmeter_analysis.bills.formats import PLAIN
from thinkmeter_analysis.bills.names import Names
from thinkmeter_analysis.bills.periods import Period, month_of
from thinkmeter_analysis.bills.records import Import, imports
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.reads.bills import BilledDay, billed_days


@dataclass(frozen=True, order=True)
class Account:
    """Whose bill it is. OpenAI bills at two levels: an organisation, and the projects in it."""

    provider: str
    name: str
    """Empty for a bill that names none."""
    organisation: str = field(default="", compare=False)
    is_chosen: bool = field(default=False, compare=False)
    """Whether a person gave its name, and not a provider's file."""

    @property
    def is_organisation(self) -> bool:
        return bool(self.name) and (self.name == self.organisation or self._has_id("org-"))

    @property
    def is_project(self) -> bool:
        return not self.is_organisation and (bool(self.organisation) or self._has_id("proj_"))

    @property
    def is_wide(self) -> bool:
        """Whether other accounts may be inside it."""
        return not self.name or self.is_organisation

    def holds(self, other: "Account") -> bool:
        """Whether its bill has the other's spend in it. A person who names an account sets it beside an unnamed one."""
        if self.is_organisation:
            return other.is_project and other.organisation in ("", self.name)
        return not self.name and not other.is_chosen and (other.is_project or other.is_organisation)

    def may_have(self, call_account: str) -> bool:
        """Whether its bill may have a call that names this account."""
        if not self.name or call_account in ("", self.name, self.organisation):
            return True
        if self.is_organisation:
            return not call_account.startswith("org-")
        # Where OpenAI's answer names no project, it names the organisation, by a name that is on no bill.
        return self._has_id("proj_") and not call_account.startswith(("proj_", "org-"))

    def _has_id(self, prefix: str) -> bool:
        return self.provider == "openai" and self.name.startswith(prefix)


class Cover(NamedTuple):
    """A bill says what an account was charged in a period, even if that is nothing."""

    import_id: str
    account: Account
    period: Period


class Extra(NamedTuple):
    """Tax or credits, on the nearest day that their bill covers. An invoice is often dated after its last."""

    account: Account
    day: date
    kind: str
    amount_pico: int


@dataclass
class Replacement:
    days: set[date] = field(default_factory=set)
    amount_pico: int = 0


class _Claims:
    """Which import has each account's day. The first to claim it keeps it."""

    def __init__(self) -> None:
        self._all: dict[tuple[str, date], dict[Account, str]] = defaultdict(dict)
        self._wide: dict[tuple[str, date], dict[Account, str]] = defaultdict(dict)

    def add(self, cover: Cover) -> None:
        for day in cover.period.days():
            for claims in (self._all, self._wide) if cover.account.is_wide else (self._all,):
                claims[cover.account.provider, day].setdefault(cover.account, cover.import_id)

    def holder(self, account: Account, period: Period) -> str | None:
        for day in period.days():
            place = account.provider, day
            if account in self._all[place]:
                return self._all[place][account]
            # A bill may have thousands of projects, and only a wide account can hold another.
            for other, import_id in (self._all if account.is_wide else self._wide)[place].items():
                if account.holds(other) or other.holds(account):
                    return import_id
        return None


class Standing:
    def __init__(self, workspace: Workspace) -> None:
        self.names = Names(workspace)
        latest_first = sorted(imports(workspace.store).all().values(), key=lambda bill: bill.imported_at, reverse=True)
        self.bills = {bill.id: bill for bill in latest_first}
        """The latest first."""
        self.accounts: dict[str, dict[tuple[str, str], Account]] = defaultdict(dict)
        """For each import, by the provider and account as they are stored."""
        self.days: dict[str, set[date]] = {}
        """Those that each import covers, whether they count or not."""
        self.covers: list[Cover] = []
        """Those that count."""
        self.extras: list[Extra] = []
        """Those that count."""
        self.extras_pico: dict[str, Counter[str]] = defaultdict(Counter)
        """Of each import by kind, whether they count or not."""
        self.replaced_by: dict[str, dict[str, Replacement]] = defaultdict(lambda: defaultdict(Replacement))
        """By the id of the earlier import, and then of the later."""
        self.call_lists: dict[str, set[date]] = {}
        """The days that count, of each import that lists single calls. The latest is first."""
        self._claims: dict[str, _Claims] = defaultdict(_Claims)
        """Apart for totals, lists of calls, tax and credits."""
        days: dict[str, list[BilledDay]] = defaultdict(list)
        for one in billed_days(workspace.reader, list(self.bills)):
            days[one.import_id].append(one)
        for bill in latest_first:
            self._add(bill, days[bill.id])

    def months(self) -> set[str]:
        """Those that have a line or are covered."""
        days = {day for cover in self.covers for day in cover.period.days()}
        days.update(day for bill in self.bills.values() for day in (bill.first_day, bill.last_day))
        return {f"{day:%Y-%m}" for day in days}

    @cached_property
    def beside_unnamed(self) -> dict[str, set[str]]:
        """For each import, the others that count for the same provider and day, where just one names no account."""
        sharing: dict[tuple[str, date, bool], set[str]] = defaultdict(set)
        for cover in self.covers:
            for day in cover.period.days():
                sharing[cover.account.provider, day, bool(cover.account.name)].add(cover.import_id)
        others: dict[str, set[str]] = defaultdict(set)
        for (provider, day, is_named), import_ids in sharing.items():
            for import_id in import_ids:
                others[import_id] |= sharing.get((provider, day, not is_named), set()) - {import_id}
        return others

    @cached_property
    def replaces(self) -> dict[str, dict[str, Replacement]]:
        """By the id of the later import, and then of the earlier."""
        turned: dict[str, dict[str, Replacement]] = defaultdict(dict)
        for earlier, parts in self.replaced_by.items():
            for later, part in parts.items():
                turned[later][earlier] = part
        return turned

    def shares_calls_with(self, import_id: str) -> list[str]:
        days = self.call_lists.get(import_id, set())
        return [other for other, own in self.call_lists.items() if other != import_id and not own.isdisjoint(days)]

    def _add(self, bill: Import, days: list[BilledDay]) -> None:
        """What later imports have left of it."""
        accounts = self.accounts[bill.id] = {
            stored: self._account(bill, *stored) for stored in sorted({(one.provider, one.account) for one in days})
        }
        covers = list(_covers(bill, accounts, days))
        # An export of single calls may begin or end in mid-day. Its calls have ids, so two such exports add up.
        lists_calls = any(one.lists_calls for one in days)
        layer, rivals = ("calls", ["totals"]) if lists_calls else ("totals", ["totals", "calls"])
        # A total that has lost one of its days counts no more. What it corrected must not come back.
        claimed = [(layer, cover) for cover in covers]
        lost: dict[tuple[Account, date], str] = {}
        for cover in covers:
            if later := self._holder(rivals, cover):
                self.replaced_by[bill.id][later].days.update(cover.period.days())
                lost[cover.account, cover.period.first] = later
            else:
                self.covers.append(cover)
        if lists_calls:
            self.call_lists[bill.id] = {
                one.period.first for one in covers if (one.account, one.period.first) not in lost
            }

        periods = sorted({cover.period for cover in covers})
        self.days[bill.id] = {day for period in periods for day in period.days()}
        for one in days:
            account = accounts[one.provider, one.account]
            if one.extra:
                self.extras_pico[bill.id][one.extra] += one.amount_pico
            period = Period(one.day, one.day)
            if one.extra and periods:
                period = _nearest(periods, one.day)
            elif one.extra == "tax":
                period = month_of(one.day)
            # Tax and credits go with the charges beside them, or give way to later ones of their kind.
            cover = Cover(bill.id, account, period)
            if later := lost.get((account, period.first)) or (one.extra and self._holder([one.extra], cover)):
                self.replaced_by[bill.id][later].days.update(period.days())
                self.replaced_by[bill.id][later].amount_pico += one.amount_pico
            elif one.extra:
                claimed.append((one.extra, cover))
                self.extras.append(Extra(account, period.first, one.extra, one.amount_pico))
        for own_layer, cover in claimed:
            self._claims[own_layer].add(cover)

    def _holder(self, layers: list[str], cover: Cover) -> str | None:
        return next(filter(None, (self._claims[layer].holder(cover.account, cover.period) for layer in layers)), None)

    def _account(self, bill: Import, stored_provider: str, stored_account: str) -> Account:
        provider = self.names.provider(stored_provider)
        organisation = self.names.account(provider, bill.organisations.get(stored_account, ""))
        is_chosen = bool(stored_account and (bill.account or bill.format == PLAIN.name))
        return Account(provider, self.names.account(provider, stored_account), organisation, is_chosen)


def _covers(bill: Import, accounts: dict[tuple[str, str], Account], billed: list[BilledDay]) -> Iterator[Cover]:
    """An export covers all its accounts for the same days. A sheet may correct other days of each."""
    longer = {
        (accounts[line.provider, line.account], day): line.period
        for line in bill.long_lines
        for day in line.period.days()
    }
    listed: dict[Account, set[date]] = defaultdict(set)
    for account, day in [*longer, *((accounts[one.provider, one.account], one.day) for one in billed if not one.extra)]:
        listed[account].add(day)
    of_all = {day for days in listed.values() for day in days}.union(*(period.days() for period in bill.empty_days))
    wide = [account for account in listed if account.is_wide]
    for account in sorted(listed):
        days = set(_with_days_between(listed[account] if bill.format == PLAIN.name else of_all))
        # Where a project has no line and its organisation has one, that is for the project too.
        days -= set().union(*(listed[other] for other in wide if other.holds(account))) - listed[account]
        for period in sorted({longer.get((account, day), Period(day, day)) for day in days}):
            yield Cover(bill.id, account, period)


def _nearest(periods: list[Period], day: date) -> Period:
    """The last that has started by then, or else the first. They are in order."""
    return periods[max(0, bisect_right(periods, day, key=lambda period: period.first) - 1)]


def _with_days_between(days: set[date]) -> list[date]:
    """A day with no line cost nothing. A whole month with none is left out, or a mistyped year would replace twelve."""
    first, last = min(days), max(days)
    return [
        day
        for month in map(month_of, {day.replace(day=1) for day in days})
        for day in month.days()
        if first <= day <= last
    ]


def unmatched(names: Names, accounts: Iterable[Account]) -> list[str]:
    """Sentences on those that no stored call can belong to."""
    by_provider = defaultdict(set)
    for account in accounts:
        known = names.of_calls.get(account.provider, ())
        if account.provider and account.name not in known and not any(map(account.may_have, known)):
            by_provider[account.provider].add(account.name)
    return [names.unmatched(provider, own) for provider, own in sorted(by_provider.items())]
