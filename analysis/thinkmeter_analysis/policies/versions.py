"""The versions of each policy in order, with what each one changed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

import msgspec

from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.dimensions import version_order
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.paging import Slice, slice_at
from thinkmeter_schema.reads.policies import (
    BatchedUse,
    FoundUse,
    PolicyUse,
    first_uses_us,
    found_uses,
    policy_uses,
    uses_around,
)
from thinkmeter_schema.reads.sources import Part, Wanted
from thinkmeter_schema.reads.sql_source import part_at
from thinkmeter_schema.times import from_microseconds

_EVERY_VERSION = Slice(0, 2**32)


class Change(NamedTuple):
    before: Any
    after: Any


@dataclass(frozen=True)
class PolicyVersion:
    policy: str
    policy_version: str
    definition: dict[str, Any]
    first_used_at: datetime
    last_used_at: datetime
    changes: dict[str, Change] | None
    """From the policy's content before. None for its first."""
    conflict: bool
    """The same version was used with another content too."""


@dataclass(frozen=True)
class VersionList:
    rows: list[PolicyVersion]
    total: int
    next: str | None
    """The cursor of the next page, if there is one."""
    left_out: str | None


def in_order(versions_by_first_use: Sequence[str]) -> list[str]:
    """Oldest first. Numbered versions go by their numbers, in the places that their series has by first use."""
    orders = {version: version_order(version) for version in versions_by_first_use}
    waiting = defaultdict(list)
    for version in sorted(orders, key=orders.__getitem__):
        waiting[orders[version].series].append(version)
    remaining = {series: iter(versions) for series, versions in waiting.items()}
    ordered = [next(remaining[order.series]) for order in orders.values()]
    # Work with no version is taken to be from before the policy had any.
    return sorted(ordered, key=bool)


def ordered_versions(reader: Reader, policy: str, versions: Iterable[str], *, near: str | None = None) -> list[str]:
    """Oldest first. It reads the times of first use only if the names do not settle the order.

    Versions that began on one day cost a read of that day's tasks. With `near`, that is done only for the neighbours of
    that version, or of the latest if there is no such version.
    """
    orders = {version: version_order(version) for version in versions}
    if len({order.series for version, order in orders.items() if version}) <= 1:
        return sorted(orders, key=orders.__getitem__)
    first_us = first_uses_us(reader, policy, orders, exact_on=())
    first_days = {name: from_microseconds(at_us).astimezone(reader.zone).date() for name, at_us in first_us.items()}
    if tied_days := _tied_days(first_days, near):
        first_us = first_uses_us(reader, policy, orders, exact_on=tied_days)
    return in_order(sorted(orders, key=lambda version: (first_us.get(version, 0), version)))


def _tied_days(first_days: Mapping[str, date], near: str | None) -> list[date]:
    begun = Counter(day for version, day in first_days.items() if version)
    days = sorted(begun)
    if near is not None:
        place = days.index(first_days[near]) if near and near in first_days else len(days) - 1
        days = days[max(0, place - 1) : place + 2]
    return [day for day in days if begun[day] > 1]


def policy_versions(workspace: Workspace, query: Query, part: Slice) -> VersionList:
    """Each content that a version was used with, latest first, and how it differs from the one before."""
    # One more, since the last row shows how it differs from the next.
    uses = policy_uses(workspace.reader, query, Slice(part.offset, part.limit + 1))
    if not uses:
        return VersionList([], 0, None, None)
    start, total = part.offset - uses[0].before_batch, uses[0].total
    rows = [_described(*pair) for pair in _with_earlier(uses)[start : start + part.limit]]
    left_out = (
        f"This shows {part.offset + 1:,} to {part.offset + len(rows):,} of {total:,} versions, from the policies "
        "that changed last. For the rest, go to the next page or filter by policy or task type."
    )
    return VersionList(rows, total, part.next_cursor(total), left_out if len(rows) < total else None)


@dataclass(frozen=True)
class VersionSource:
    """The same versions for a table. Whatever the order, each is set against the one that it followed."""

    workspace: Workspace
    query: Query

    def part(self, wanted: Wanted) -> Part[PolicyVersion]:
        reader, asked = self.workspace.reader, slice_at(wanted.cursor, wanted.limit)
        if not wanted.order and not wanted.search and (own := policy_versions(self.workspace, self.query, asked)).rows:
            return part_at(asked, own.rows, own.total)
        found = found_uses(reader, self.query).part(wanted)
        rows = _picked(found.rows, uses_around(reader, self.query, found.rows))
        return part_at(Slice(found.skipped, wanted.limit), rows, found.total)

    def chunks(self, wanted: Wanted) -> Iterator[Sequence[PolicyVersion]]:
        reader = self.workspace.reader
        if not wanted.order and not wanted.search:
            yield policy_versions(self.workspace, self.query, _EVERY_VERSION).rows
            return
        uses = policy_uses(reader, self.query, _EVERY_VERSION)
        yield from (_picked(found, uses) for found in found_uses(reader, self.query).chunks(wanted))


class _Listed(NamedTuple):
    use: PolicyUse
    conflict: bool


def _with_earlier(uses: Sequence[BatchedUse]) -> list[tuple[_Listed, PolicyUse | None]]:
    """Each batch's uses, latest first, each with the next in the list."""
    listed = [one for _, batch in groupby(uses, lambda use: (use.policy, use.batch)) for one in _latest_first(batch)]
    return list(zip_longest(listed, (one.use for one in listed[1:])))


def _picked(found: Sequence[FoundUse], uses: Sequence[BatchedUse]) -> list[PolicyVersion]:
    def key(use: FoundUse | PolicyUse) -> tuple[str, str, str]:
        return use.policy, use.version, use.definition

    pairs = {key(listed.use): (listed, earlier) for listed, earlier in _with_earlier(uses)}
    # One may have been erased between the two reads.
    return [_described(*pairs[key(use)]) for use in found if key(use) in pairs]


def _latest_first(uses_by_first_use: Iterable[PolicyUse]) -> Iterator[_Listed]:
    by_version = defaultdict(list)
    for use in uses_by_first_use:
        by_version[use.version].append(use)
    for version in reversed(in_order(list(by_version))):
        conflict = have_other_contents(by_version[version])
        yield from (_Listed(use, conflict) for use in reversed(by_version[version]))


def have_other_contents(uses: Sequence[PolicyUse]) -> bool:
    """Two senders may write one content with its keys in another order."""
    return any(_parsed(use.definition) != _parsed(uses[0].definition) for use in uses[1:])


def _described(listed: _Listed, earlier: PolicyUse | None) -> PolicyVersion:
    use, definition = listed.use, _parsed(listed.use.definition)
    return PolicyVersion(
        policy=use.policy,
        policy_version=use.version,
        definition=definition,
        first_used_at=from_microseconds(use.first_us),
        last_used_at=from_microseconds(use.last_us),
        changes=_changes(_parsed(earlier.definition), definition) if earlier and earlier.policy == use.policy else None,
        conflict=listed.conflict,
    )


def _changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Change]:
    names = sorted(before.keys() | after.keys())
    return {name: Change(before.get(name), after.get(name)) for name in names if before.get(name) != after.get(name)}


def _parsed(text: str) -> dict[str, Any]:
    """Any language can send a definition, so it may be anything."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (ValueError, RecursionError):
        return {"text": text}
