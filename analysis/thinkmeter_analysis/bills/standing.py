"""Which parts of the imported bills count. A later import replaces the days that it covers, account by account."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import NamedTuple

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
        """Whether its bill has the other's spend in it. A name that a person chose is always an account apart."""
        if self.is_organisation:
            return other.is_project and other.organisation in ("", self.name)
        return not self.name and (other.is_project or other.is_organisation)

    def may_have(self, call_account: str) -> bool:
        """Whether its bill may have a call that names this account."""
        if not self.name or call_account in ("", self.name, self.organisation):
            return True
        if self.is_organisation:
            return not call_account.startswith("org-")
        # Where OpenAI's answer names no project, it names the organisation, by a name that is on no bill.
        return self._has_id("proj_") and not call_account.startswith(("proj_", "org-"))

    def is_among(self, call_accounts: Collection[str]) -> bool:
        return self.name in call_accounts or any(map(self.may_have, call_accounts))

    def _has_id(self, prefix: str) -> bool:
        return self.provider == "openai" and self.name.startswith(prefix)


class Cover(NamedTuple):
    """A bill says what an account was charged in a period, even if that is nothing."""

    import_id: str
    account: Account
    period: Period


@dataclass
class Replacement:
    days: set[date] = field(default_factory=set)
    amount_pico: int = 0


class _Claims:
    """Which import has each account's day."""

    def __init__(self) -> None:
        self._all: dict[tuple[str, date], dict[Account, str]] = defaultdict(dict)
        self._wide: dict[tuple[str, date], dict[Account, str]] = defaultdict(dict)

    def add(self, cover: Cover) -> None:
        for day in cover.period.days():
            for claims in (self._all, self._wide) if cover.account.is_wide else (self._all,):
                claims[cover.account.provider, day][cover.account] = cover.import_id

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
        self.covers: list[Cover] = []
        """Those that count."""
        self.replacements: dict[tuple[str, str], Replacement] = defaultdict(Replacement)
        """By the ids of the earlier import and the later."""
        self.call_lists: dict[str, set[date]] = {}
        """The days that count, of each import that lists single calls. The latest is first."""
        self.replaced_extras: set[tuple[str, Account, date]] = set()
        """The import, account and day of the tax and credits that do not count."""
        self._totals, self._calls, self._extras = _Claims(), _Claims(), _Claims()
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

    def _add(self, bill: Import, days: list[BilledDay]) -> None:
        """What later imports have left of it."""
        self.accounts[bill.id] = {
            stored: self._account(bill, *stored) for stored in sorted({(one.provider, one.account) for one in days})
        }
        amounts: Counter[tuple[Account, date, bool]] = Counter()
        for one in days:
            amounts[self.accounts[bill.id][one.provider, one.account], one.day, one.is_charge] += one.amount_pico
        # An export of single calls may begin or end in mid-day. Its calls have ids, so two such exports add up.
        lists_calls = any(one.lists_calls for one in days)
        kept: list[Cover] = []
        lost: dict[tuple[Account, date], str] = {}
        for cover in _covers(bill, {(account, day) for account, day, is_charge in amounts if is_charge}):
            later = self._totals.holder(cover.account, cover.period)
            if later := later or (None if lists_calls else self._calls.holder(cover.account, cover.period)):
                self.replacements[bill.id, later].days.update(cover.period.days())
                lost |= {(cover.account, day): later for day in cover.period.days()}
            else:
                kept.append(cover)
        extras = []
        for (account, day, is_charge), amount_pico in amounts.items():
            # A sheet with only tax or a credit leaves the day's charges alone.
            later = lost.get((account, day)) or (None if is_charge else self._extras.holder(account, Period(day, day)))
            if later:
                if not is_charge:
                    self.replaced_extras.add((bill.id, account, day))
                self.replacements[bill.id, later].days.add(day)
                self.replacements[bill.id, later].amount_pico += amount_pico
            elif not is_charge:
                extras.append(Cover(bill.id, account, Period(day, day)))
        for cover in extras:
            self._extras.add(cover)
        for cover in kept:
            (self._calls if lists_calls else self._totals).add(cover)
        self.covers += kept
        if lists_calls:
            self.call_lists[bill.id] = {cover.period.first for cover in kept}

    def _account(self, bill: Import, stored_provider: str, stored_account: str) -> Account:
        provider = self.names.provider(stored_provider)
        organisation = self.names.account(provider, bill.organisations.get(stored_account, ""))
        return Account(provider, self.names.account(provider, stored_account), organisation)


def _covers(bill: Import, charged: set[tuple[Account, date]]) -> Iterable[Cover]:
    """All the accounts of one provider are covered for the same days."""
    longer = {day: period for period in bill.periods for day in period.days()}
    empty = {day for period in bill.empty_days for day in period.days()}
    accounts: dict[str, set[Account]] = defaultdict(set)
    listed: dict[str, set[date]] = defaultdict(lambda: set(empty))
    for account, day in charged:
        accounts[account.provider].add(account)
        listed[account.provider].update(longer[day].days() if day in longer else [day])
    for provider, days in listed.items():
        periods = sorted({longer.get(day, Period(day, day)) for day in _with_days_between(days)})
        for account in sorted(accounts[provider]):
            yield from (Cover(bill.id, account, period) for period in periods)


def _with_days_between(days: set[date]) -> list[date]:
    """A day with no line cost nothing. A whole month with none is left out, or a mistyped year would replace twelve."""
    first, last = min(days), max(days)
    return [day for month in set(map(month_of, days)) for day in month.days() if first <= day <= last]
