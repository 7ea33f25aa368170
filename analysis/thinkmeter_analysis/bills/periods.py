"""The UTC days that a line of a bill is for."""

from collections.abc import Iterable
from datetime import date, timedelta
from typing import NamedTuple

from thinkmeter_schema.times import next_month

_DAY = timedelta(1)
_MOST_NAMED = 4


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


def joined(periods: Iterable[Period], *, touching: bool = False) -> list[Period]:
    """In order, with those that overlap made one. With `touching`, also those that follow each other."""
    made: list[Period] = []
    for period in sorted(set(periods)):
        if made and (period.first - made[-1].last).days <= touching:
            made[-1] = Period(made[-1].first, max(made[-1].last, period.last))
        else:
            made.append(period)
    return made


def runs_of(days: Iterable[date]) -> list[Period]:
    return joined((Period(day, day) for day in days), touching=True)


def days_in_words(days: Iterable[date]) -> str:
    runs = runs_of(days)
    named = [in_words(run) for run in runs[:_MOST_NAMED]]
    if rest := sum(len(run.days()) for run in runs[_MOST_NAMED:]):
        named.append(f"{rest:,} more {'day' if rest == 1 else 'days'}")
    return " and ".join(filter(None, [", ".join(named[:-1]), named[-1]]))


def in_words(period: Period) -> str:
    first, last = period
    end = f"{last.day} {last:%b %Y}"
    if first == last:
        return end
    return f"{first.day} to {end}" if month_of(first) == month_of(last) else f"{first.day} {first:%b %Y} to {end}"
