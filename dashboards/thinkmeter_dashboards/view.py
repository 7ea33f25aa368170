"""What a URL asks to see. The range and the filters live in the URL, so a link shares the view."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from urllib.parse import parse_qsl, urlencode

from thinkmeter_analysis.finance.periods import Periods, compare
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.dimensions import TIME_DIMENSIONS, is_dimension, unknown
from thinkmeter_schema.query.metrics import Row, with_left_out
from thinkmeter_schema.query.query import Query, parse_query
from thinkmeter_schema.reads.groups import busiest_groups
from thinkmeter_schema.reads.paging import Slice
from thinkmeter_schema.times import EARLIEST, LATEST, midnight, month_range, next_month, parse_time

ROOT = "/ui/"
RANGES = {
    "1h": "Last hour",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
    "14d": "Last 14 days",
    "30d": "Last 30 days",
    "90d": "Last 90 days",
    "month": "This month",
    "last_month": "Last month",
    "all": "All time",
}
_PERIOD_KEYS = ("from", "to", *TIME_DIMENSIONS)
_RANGE_KEYS = ("range", *_PERIOD_KEYS)
_SHARED_KEYS = (*_RANGE_KEYS, "time", "replay")
_STEPS = {"minute": timedelta(minutes=1), "hour": timedelta(hours=1)}


def address(page: str, parameters: Mapping[str, object] | Iterable[tuple[str, object]] = ()) -> str:
    """A page with these parameters alone. One that is None is left out, and one that is a list is repeated."""
    pairs = parameters.items() if isinstance(parameters, Mapping) else parameters
    search = urlencode([(name, value) for name, value in pairs if value is not None], doseq=True)
    return f"{ROOT}{page}?{search}".removesuffix("?")


class Redirect(Exception):
    """A page raises it to have the browser open another in its place."""

    def __init__(self, href: str) -> None:
        self.href = href


def _is_filter(name: str) -> bool:
    return is_dimension(name) and name not in TIME_DIMENSIONS


def _is_shared(name: str) -> bool:
    return is_dimension(name) or name in _SHARED_KEYS


class View:
    def __init__(self, workspace: Workspace, page: str, search: str, now: datetime | None = None) -> None:
        # A page shows what remains after retention, and says so with `expiry`.
        self.workspace, self.page = workspace.for_request(allow_partial=True), page
        self.reader, self.zone = self.workspace.reader, workspace.reader.zone
        self.now = now or datetime.now(UTC)
        self.today = self.now.astimezone(self.zone).date()
        self._given = parse_qsl(search.lstrip("?"), keep_blank_values=True)
        self.options = {name: value for name, value in self._given if not _is_filter(name)}
        self.downloads: dict[str, Callable[[], Iterator[bytes]]] = {}
        """Each table that has been drawn, as a file."""

    @cached_property
    def filters(self) -> list[tuple[str, str]]:
        """Spaces around a value are a slip of the hand, unless a stored name has them too."""
        found = []
        for name, value in self._given:
            if not _is_filter(name):
                continue
            if value == value.strip() or self._is_stored(name, value):
                found.append((name, value))
            elif value.strip():
                found.append((name, value.strip()))
        return list(dict.fromkeys(found))

    def _is_stored(self, name: str, value: str) -> bool:
        query = Query(group_by=[name], with_replay=True).where({name: value})
        return bool(busiest_groups(self.reader, query, Slice(0, 1))[0])

    @cached_property
    def _pairs(self) -> list[tuple[str, str]]:
        return [*self.options.items(), *self.filters]

    @cached_property
    def range_name(self) -> str:
        if any(map(self.options.get, _PERIOD_KEYS)):
            return "custom"
        name = self.options.get("range") or self._fitting_range()
        if name not in RANGES:
            raise unknown("range", name, RANGES)
        return name

    @cached_property
    def _daily_counts(self) -> list[Row]:
        return self.workspace.rows(Query(("calls", "tasks"), ("day",), with_replay=True))

    @cached_property
    def days_with_data(self) -> list[date]:
        return [date.fromisoformat(row["day"]) for row in self._daily_counts]

    @property
    def months_with_data(self) -> list[str]:
        """The latest first."""
        return sorted({f"{day:%Y-%m}" for day in self.days_with_data}, reverse=True)

    @property
    def has_calls(self) -> bool:
        """At any time, whatever the filters."""
        return any(row["calls"] for row in self._daily_counts)

    def _fitting_range(self) -> str:
        """A first call should not be a lone dot on a month's chart, nor a backfill out of sight."""
        days = self.days_with_data
        if days and days[0] >= self.today:
            return "24h"
        if days and days[-1] <= self.today - timedelta(14):
            return "all"
        # Where it can, a range with a whole period before it to compare with.
        return "14d" if days and 28 <= (self.today - days[0]).days < 60 else "30d"

    @cached_property
    def ever(self) -> Query:
        """The filters with no range."""
        return parse_query([*self.filters, ("replay", self.options.get("replay", ""))], self.zone)

    @cached_property
    def query(self) -> Query:
        given = {name: value for name, value in self.options.items() if value and name in _SHARED_KEYS[1:]}
        ends = [parse_time(name, given[name], self.zone) for name in ("from", "to") if name in given]
        if ends != sorted(ends):
            raise Invalid("From is later than To. Choose other dates, or another range.")
        query = parse_query([*self.filters, *given.items()], self.zone)
        start, end = self._preset(self.range_name if self.range_name != "custom" else "all")
        if self.range_name == "custom":
            start, end = (
                (start if query.start == EARLIEST else query.start),
                (end if query.end == LATEST else query.end),
            )
        return query.between(min(start, end), end)

    def _preset(self, name: str) -> tuple[datetime, datetime]:
        """Long ranges are whole local days, which come from the rollups alone."""
        if name.endswith("h") and name[0].isdigit():
            end = self.now.replace(second=0, microsecond=0) + timedelta(minutes=1)
            return end - timedelta(hours=int(name[:-1])), end
        if name == "last_month":
            return month_range(f"{self.today.replace(day=1) - timedelta(1):%Y-%m}", self.zone)
        if name == "all":
            days = [*self.days_with_data, self.today]
            return midnight(min(days), self.zone), midnight(max(days) + timedelta(1), self.zone)
        first = self.today.replace(day=1) if name == "month" else self.today - timedelta(int(name[:-1]) - 1)
        return midnight(first, self.zone), midnight(self.today + timedelta(1), self.zone)

    @cached_property
    def periods(self) -> Periods:
        is_rolling = self.range_name not in ("month", "last_month", "custom")
        return compare(self.workspace, self.query, self.now, is_rolling=is_rolling)

    @property
    def previous(self) -> Query:
        return self.periods.before

    @cached_property
    def bucket(self) -> str:
        length = self.query.end - self.query.start
        if length <= timedelta(days=3) and not self.reader.has_expired(self.query.start):
            return "minute" if length <= timedelta(hours=3) else "hour"
        return "day" if length <= timedelta(days=400) else "month"

    @cached_property
    def buckets(self) -> dict[str, tuple[datetime, datetime]]:
        """Each step of the time axis, as queries name it, with its range."""
        found, start = {}, self.query.start.astimezone(self.zone)
        if self.bucket in _STEPS:
            moment = start.replace(second=0, microsecond=0, minute=start.minute * (self.bucket == "minute")).astimezone(
                UTC
            )
            while moment < self.query.end:
                found[moment.astimezone(self.zone).isoformat()] = moment, moment + _STEPS[self.bucket]
                moment += _STEPS[self.bucket]
            return found
        day = start.date() if self.bucket == "day" else start.date().replace(day=1)
        while midnight(day, self.zone) < self.query.end:
            following = day + timedelta(1) if self.bucket == "day" else next_month(day)
            found[str(day) if self.bucket == "day" else f"{day:%Y-%m}"] = (
                midnight(day, self.zone),
                midnight(following, self.zone),
            )
            day = following
        return found

    def rows(self, *metrics: str, by: Iterable[str] = ()) -> list[Row]:
        return self.workspace.rows(self.query.ask(*with_left_out(metrics), by=by))

    def including_replay(self) -> None:
        self.query = replace(self.query, with_replay=True)

    def link(self, page: str | None = None, changes: Mapping[str, object] | None = None, **options: object) -> str:
        """This view on `page`, with some parameters changed. None removes one.

        A page's own options stay on it, and its tables go back to their first rows.
        """
        changed = {**(changes or {}), **options}
        dropped = {*changed, *(_RANGE_KEYS if changed.keys() & set(_RANGE_KEYS) else ())}
        stays = page in (None, self.page)
        pairs = [
            (name, value)
            for name, value in self._pairs
            if name not in dropped and (_is_shared(name) or (stays and not name.endswith("cursor")))
        ]
        added = [(name, self._text(value)) for name, value in changed.items()]
        return address(self.page if page is None else page, [*pairs, *added])

    @property
    def shared(self) -> str:
        """The part of the address that goes from page to page: the range and the filters."""
        return urlencode([(name, value) for name, value in self._pairs if _is_shared(name)])

    def with_options(self, changes: Mapping[str, str | None], page: str | None = None) -> str:
        """Unlike `link`, it changes nothing else."""
        kept = [(name, value) for name, value in self._pairs if name not in changes]
        return address(self.page if page is None else page, [*kept, *changes.items()])

    def narrowed(self, row: Row, dimensions: Iterable[str], page: str | None = None, **options: object) -> str:
        """A link to what a row stands for."""
        return self.link(page, {name: row[name] or "" for name in dimensions}, **options)

    def _text(self, value: object) -> object:
        return value.astimezone(self.zone).isoformat(timespec="seconds") if isinstance(value, datetime) else value
