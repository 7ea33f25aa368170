"""The UTC days that a line of a bill is for."""

from collections.abc import Iterable
from datetime import date, timedelta
from typing import NamedTuple

from thinkmeter_analysis.words import days_from_to, listed
from thinkmeter_schema.times import next_month

_DAY = timedelta(1)


class Period(NamedTuple):
    """Both ends are included."""

    first: date
    last: date

    def days(self) -> list[date]:
        return [self.first + timedelta(ahead) for ahead in range((self.last - self.first).days + 1)]

    def overlaps(self, other: "Period") -> bool:
        return self.first <= other.last and other.first <= self.last


def month_of(day: date) -> Period:
    return Period(day.replace(day=1), next_month(day) - _DAY)


def joined(periods: Iterable[Period], *, within_days: int = 0) -> list[Period]:
    """In order. One that starts at most so many days after another ends is made one with it."""
    made: list[Period] = []
    for period in sorted(set(periods)):
        if made and (period.first - made[-1].last).days <= within_days:
            made[-1] = Period(made[-1].first, max(made[-1].last, period.last))
        else:
            made.append(period)
    return made


def days_in_words(days: Iterable[date]) -> str:
    runs = joined((Period(day, day) for day in days), within_days=1)
    return listed([days_from_to(*run) for run in runs], most=4)
