"""How much traffic a group has now, and whether it still has any."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from statistics import median
from typing import Protocol

from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.usage import BusyHour, Sample
from thinkmeter_schema.times import DAY_US, EARLIEST, HOUR_US, LATEST, from_microseconds, microseconds

_WEEK_US = 7 * DAY_US
# Traffic is read this far on each side of the range, so that a busy afternoon does not stand for a whole month.
_AROUND_RANGE = timedelta(days=7)
_STRAY_SHARE, _GROWTH, _FULL_DAY_SHARE = 0.05, 2, 0.9
_LEAST_FOR_SUCCESSOR = 100
# Above this many calls, only every so many hours are read. No stride shares a factor with a day or a week.
_MOST_CALLS = 1_200_000
_STRIDES = (1, 5, 11, 25, 47, 95, 191, 383)


def sample_of(workspace: Workspace, query: Query) -> Sample:
    calls = workspace.total(query, "calls")["calls"]
    return Sample(query, next((stride for stride in _STRIDES if calls / stride <= _MOST_CALLS), _STRIDES[-1]))


@dataclass(frozen=True)
class Pace:
    count: int
    hours: float
    first_day: date
    last_day: date
    has_stopped: bool
    """Well before the end of the range."""
    is_of_today: bool
    """The range runs up to now."""


def read_paces(
    workspace: Workspace,
    query: Query,
    read: Callable[[Reader, Sample, Collection[int]], list[BusyHour]],
    keys: Collection[int],
) -> dict[int, Pace]:
    """By the key of each group."""
    if not keys:
        return {}
    reader, now = workspace.reader, datetime.now(UTC)
    start = max(query.start - _AROUND_RANGE, reader.detail_since or EARLIEST)
    sample = sample_of(workspace, query.between(start, min(query.end + _AROUND_RANGE, LATEST)))
    by_key: dict[int, list[BusyHour]] = defaultdict(list)
    for hour in reversed(read(reader, sample, keys)):
        by_key[hour.key].append(hour)
    paces, end_us = {}, microseconds(min(query.end, now))
    for key, hours in by_key.items():
        recent, time_us = recent_traffic(hours, end_us, sample.every_hours)
        usual_pause_us = max(DAY_US, sample.every_hours * HOUR_US, *_pauses_us(_without_strays(hours)))
        paces[key] = Pace(
            count=sum(hour.count for hour in recent),
            hours=time_us / HOUR_US,
            first_day=from_microseconds(recent[0].first_us).astimezone(reader.zone).date(),
            last_day=from_microseconds(recent[-1].last_us).astimezone(reader.zone).date(),
            has_stopped=end_us - hours[-1].last_us > 3 * usual_pause_us,
            is_of_today=query.end > now - timedelta(days=1),
        )
    return paces


def recent_traffic(hours: Sequence[BusyHour], end_us: int, every_hours: int = 1) -> tuple[Sequence[BusyHour], float]:
    """The hours that stand for the rate at `end_us`, and the time that they cover. Oldest first, here and below."""
    hours = _without_strays(_filled_in(hours, every_hours))
    # A sample needs more weeks to see each time of day.
    window_us = _WEEK_US * max(1, every_hours // 5)
    hours = [hour for hour in hours if hour.first_us < max(end_us, hours[0].first_us + window_us)]
    if grown_days := _days_since_growth(hours):
        hours = [hour for hour in hours if _days_before(hours[-1], hour) < grown_days]
    before = [hour for hour in hours if hours[-1].last_us - hour.last_us >= window_us]
    return hours[len(before) :], hours[-1].last_us - before[-1].last_us if before else _covered_us(hours)


def _filled_in(hours: Sequence[BusyHour], every_hours: int) -> Sequence[BusyHour]:
    """Each hour of a sample stands for those around it that were not read. One alone may have been a burst."""
    if every_hours == 1 or len(hours) == 1:
        return hours
    first, last, reach = hours[0].first_us // HOUR_US, hours[-1].first_us // HOUR_US, every_hours // 2
    return [
        BusyHour(hour.key, hour.count, number * HOUR_US, (number + 1) * HOUR_US)
        for hour in hours
        for number in range(hour.first_us // HOUR_US - reach, hour.first_us // HOUR_US + reach + 1)
        if first <= number <= last
    ]


def _pauses_us(hours: Sequence[BusyHour]) -> list[int]:
    return [after.first_us - before.last_us for before, after in pairwise(hours)]


def _without_strays(hours: Sequence[BusyHour]) -> Sequence[BusyHour]:
    """A few calls long before or after the rest would stretch the time that the traffic covers."""
    starts = [place + 1 for place, pause_us in enumerate(_pauses_us(hours)) if pause_us > DAY_US]
    runs = {
        (start, end): sum(hour.count for hour in hours[start:end]) for start, end in pairwise([0, *starts, len(hours)])
    }
    least = _STRAY_SHARE * max(runs.values())
    real = [run for run, count in runs.items() if count >= least]
    return hours[real[0][0] : real[-1][1]]


def _days_before(last: BusyHour, hour: BusyHour) -> int:
    return max(0, last.last_us - hour.first_us - 1) // DAY_US


def _days_since_growth(hours: Sequence[BusyHour]) -> int | None:
    """If each of the last few days was far busier than any in the week before. One such day may be a mere spike."""
    by_age = Counter[int]()
    for hour in hours:
        by_age[_days_before(hours[-1], hour)] += hour.count
    counts = [by_age[age] for age in range(max(by_age) + 1)]
    for days in range(min(7, len(counts) - 1), 1, -1):
        if min(counts[:days]) > _GROWTH * max(counts[days : days + 7]):
            # It may have grown in the course of the first of them.
            return days if counts[days - 1] >= _FULL_DAY_SHARE * counts[days - 2] else days - 1
    return None


def _covered_us(hours: Sequence[BusyHour]) -> float:
    """From the first start to the last, and the pause that would follow: seven nightly jobs cover seven days."""
    span_us, pauses_us = hours[-1].last_us - hours[0].first_us, _pauses_us(hours)
    long_pauses_us = [pause_us for pause_us in pauses_us if pause_us > DAY_US]
    if len(long_pauses_us) > 1 and sum(long_pauses_us) > span_us / 2:
        return span_us + median(long_pauses_us)
    # One long pause, such as an outage, is not a rhythm.
    whole_days_us = (span_us // DAY_US + 1) * DAY_US
    return min(span_us + max(pauses_us, default=0), whole_days_us)


class Period(Protocol):
    """Of some calls or tasks."""

    @property
    def first_us(self) -> int: ...
    @property
    def last_us(self) -> int: ...
    @property
    def count(self) -> int: ...


def successor_among(periods: Iterable[Period]) -> Period | None:
    """A few trial calls replace nothing."""
    real = (period for period in periods if period.count >= _LEAST_FOR_SUCCESSOR)
    return max(real, key=lambda period: period.last_us, default=None)


def was_replaced(own: Period, successor: Period | None) -> bool:
    """Whether the successor went on after this one for too long for the two to be running side by side."""
    if successor is None:
        return False
    span_us = own.last_us - own.first_us
    together_us = own.last_us - max(own.first_us, successor.first_us)
    # What ran mostly beside the other may be a daily job.
    least_us = DAY_US if together_us >= span_us / 2 else HOUR_US
    return successor.last_us - own.last_us > max(least_us, 10 * span_us / own.count, min(together_us, _WEEK_US))
