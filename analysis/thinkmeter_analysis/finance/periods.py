"""The earlier period that a range is compared with, and the words that name both."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from thinkmeter_analysis.finance.cost_gaps import UNCOSTED, CostGaps
from thinkmeter_analysis.words import day_in_words, days_from_to
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.metrics import METRICS, Row
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.times import EARLIEST, midnight

_DAY, _MINUTE = timedelta(days=1), timedelta(minutes=1)
_OPEN_ENDED = timedelta(days=366)
# A change is shown in whole percent.
_VISIBLE_SHARE = 0.01


@dataclass(frozen=True)
class Periods:
    before: Query
    after: Query
    before_days: str
    """Such as "1 to 31 Oct 2026"."""
    after_days: str
    has_earlier: bool
    """Whether anything was being recorded in the earlier period."""
    recorded_from: date | None
    """The first day with any data, if that is later than the earlier period's first."""

    is_cut_at_midnight: bool
    """Only whole days are left of the earlier period, so it cannot end at the same time of day."""

    @property
    def sentence(self) -> str:
        if not self.has_earlier:
            return f"There is no earlier data to compare with {self.after_days}."
        late_start = f", which has data only from {day_in_words(self.recorded_from)}" if self.recorded_from else ""
        cut = " That is cut at midnight, because its single calls have expired." if self.is_cut_at_midnight else ""
        return f"This compares {self.after_days} with {self.before_days}{late_start}.{cut}"

    def change(self, metric: str, before: Row, after: Row) -> str:
        """For a cost, the rows also have `calls` and UNCOSTED. One that is empty stands for no calls."""
        old, new, unit = before.get(metric), after.get(metric), METRICS[metric].unit
        if new is None:
            return "not known"
        if old is None and unit == "usd" and _uncosted(before):
            return "earlier cost unknown"
        if old is None or not self.has_earlier:
            return "no earlier figure"
        words = _difference(float(old), float(new), unit)
        if self.recorded_from and METRICS[metric].is_sum:
            return f"{words} (earlier period partial)"
        if unit == "usd" and abs(_uncosted_share(before) - _uncosted_share(after)) >= _VISIBLE_SHARE:
            return f"{words} (known costs only)"
        return words


def compare(
    workspace: Workspace, query: Query, now: datetime, *, before: Query | None = None, is_rolling: bool = False
) -> Periods:
    """A rolling range, such as the last 7 days, is not taken for a month when it happens to start on the 1st."""
    zone, is_cut_at_midnight = workspace.reader.zone, False
    if before is None:
        start, end = previous_range(query.start, query.end, now, zone, is_rolling=is_rolling)
        is_cut_at_midnight = start < end < query.start and query.end > now - _DAY and workspace.reader.has_expired(end)
        if is_cut_at_midnight:
            end = max(start, min(query.start, midnight((end + _DAY / 2).astimezone(zone).date(), zone)))
        before = query.between(start, end)
    days = workspace.rows(Query(("calls", "tasks"), ("day",), with_replay=True))
    first_day = date.fromisoformat(days[0]["day"]) if days else now.astimezone(zone).date()
    first_at = midnight(first_day, zone)
    return Periods(
        before=before,
        after=query,
        before_days=name_range(before.start, before.end, zone),
        after_days=_name_so_far(
            min(first_at, query.end) if query.start == EARLIEST else query.start, query.end, now, zone
        ),
        has_earlier=max(before.start, first_at) < before.end,
        recorded_from=first_day if before.start < first_at < before.end else None,
        is_cut_at_midnight=is_cut_at_midnight,
    )


def previous_range(
    start: datetime, end: datetime, now: datetime, zone: ZoneInfo, *, is_rolling: bool = False
) -> tuple[datetime, datetime]:
    """As many months, days or hours, just before. While the range is running, that is cut at the same point."""
    if now <= start or end <= start or start == EARLIEST:
        return start, start
    today = now.astimezone(zone).date()
    if end > now + _OPEN_ENDED:
        end = midnight(today + _DAY, zone)
    first, last = start.astimezone(zone).date(), (end - timedelta.resolution).astimezone(zone).date()
    # In a date picker, people end a day at 23:59.
    ends_a_day = midnight(last + _DAY, zone) - end <= _MINUTE
    has_ended = ends_a_day and end <= now
    reached = min(end, now).astimezone(zone)
    months = 12 * (last.year - first.year) + last.month - first.month + 1
    is_whole_months = ends_a_day and (last + _DAY).day == 1
    is_month_to_date = months == 1 and last >= today
    # Python does arithmetic on a local time by the wall clock, and on one in UTC by the time that passes.
    if start != midnight(first, zone):
        before, until = start - (end - start), min(end, now) - (end - start)
    elif first.day == 1 and not is_rolling and (is_whole_months or is_month_to_date):
        before = midnight(_months_before(first, months), zone)
        until = start if has_ended else _same_point_months_before(reached, months)
    else:
        days = last + _DAY - first
        before, until = midnight(first - days, zone), start if has_ended else reached - days
    return max(before, EARLIEST), max(min(until.astimezone(UTC), start), before, EARLIEST)


def _months_before(day: date, months: int) -> date:
    """The first day of that month."""
    year, month = divmod(12 * day.year + day.month - 1 - months, 12)
    return date(year, month + 1, 1)


def _same_point_months_before(local: datetime, months: int) -> datetime:
    """Or that month's end, if it has no such day."""
    day = _months_before(local.date(), months) + timedelta(local.day - 1)
    if day.day != local.day:
        return datetime(day.year, day.month, 1, tzinfo=local.tzinfo)
    return datetime.combine(day, local.timetz())


def name_range(start: datetime, end: datetime, zone: ZoneInfo) -> str:
    """Whole days by the first and the last of them, and any other range by its two times."""
    since, until = start.astimezone(zone), end.astimezone(zone)
    if start == end or (start, end) != (midnight(since.date(), zone), midnight(until.date(), zone)):
        until_day = "" if until.date() == since.date() else f"{day_in_words(until)} "
        return f"{day_in_words(since)} {since:%H:%M} to {until_day}{until:%H:%M}"
    return days_from_to(since.date(), until.date() - _DAY)


def _name_so_far(start: datetime, end: datetime, now: datetime, zone: ZoneInfo) -> str:
    if not start < now < end:
        return name_range(start, end, zone)
    tonight = midnight(now.astimezone(zone).date() + _DAY, zone)
    return f"{name_range(start, min(end, tonight), zone)} so far"


def left_out(days: str, row: Row) -> str:
    """Empty if every call of the row has a cost."""
    calls = CostGaps(0, row["unpriced_calls"], row["unknown_usage_calls"]).calls_in_words()
    return f"The cost of {days} leaves out {calls}." if calls else ""


def _difference(old: float, new: float, unit: str) -> str:
    if unit == "ratio":
        size = f"{abs(new - old) * 100:.1f} points"
    else:
        size = f"{abs((new - old) / old):.0%}" if old else "from 0"
    return "no change" if new == old or size in ("0.0 points", "0%") else f"{'▲' if new > old else '▼'} {size}"


def _uncosted(row: Row) -> int:
    return sum(row.get(name, 0) for name in UNCOSTED)


def _uncosted_share(row: Row) -> float:
    return _uncosted(row) / (row.get("calls") or 1)
