"""How much traffic a group has in a month, and whether it still has any."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from statistics import median
from typing import Literal, Protocol

from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.usage import Sample, Traffic
from thinkmeter_schema.times import EARLIEST, HOUR_US, LATEST

LEAST_HOURS = 12
MOST_WITHOUT_COST = 0.01
"""Above this share of calls or tasks with an unknown cost, there is no monthly figure."""
_DAY_US = 24 * HOUR_US
_MONTH_HOURS = 30 * 24
# Traffic is counted this far on each side of the range, so that a busy afternoon does not stand for a whole month.
_AROUND_RANGE = timedelta(days=7)
# Above this many calls, only every so many hours are read. No stride shares a factor with a day or a week.
_MOST_CALLS = 1_200_000
_STRIDES = (1, 5, 11, 25, 47, 95, 191, 383)


def sample_of(workspace: Workspace, query: Query) -> Sample:
    calls = workspace.total(query, "calls")["calls"]
    return Sample(query, next((stride for stride in _STRIDES if calls / stride <= _MOST_CALLS), _STRIDES[-1]))


@dataclass(frozen=True)
class Pace:
    count: int = 0
    hours: float = 0


@dataclass(frozen=True)
class Monthly:
    change_usd: Decimal | None = None
    unknown_because: Literal["cost_unknown", "too_little_traffic"] | None = None
    traffic_hours: float | None = None


def monthly(change_each_usd: float | None, pace: Pace) -> Monthly:
    if change_each_usd is None:
        return Monthly(unknown_because="cost_unknown")
    if pace.hours < LEAST_HOURS:
        return Monthly(unknown_because="too_little_traffic", traffic_hours=pace.hours)
    change_usd = round(Decimal(change_each_usd * pace.count * _MONTH_HOURS / pace.hours), 2)
    # Adding zero turns -0.00 into 0.00.
    return Monthly(change_usd + 0, traffic_hours=pace.hours)


def read_paces(
    workspace: Workspace,
    query: Query,
    read: Callable[[Reader, Sample, Collection[int]], list[Traffic]],
    keys: Collection[int],
) -> dict[int, Pace]:
    """By the key of each group."""
    paces: dict[int, Pace] = defaultdict(Pace)
    if keys:
        start = max(query.start - _AROUND_RANGE, workspace.reader.detail_since or EARLIEST)
        sample = sample_of(workspace, query.between(start, min(query.end + _AROUND_RANGE, LATEST)))
        for traffic in read(workspace.reader, sample, keys):
            paces[traffic.key] = Pace(traffic.count * sample.every_hours, covered_us(traffic) / HOUR_US)
    return paces


def covered_us(traffic: Traffic) -> float:
    """From the first start to the last, and the pause that would follow: seven nightly jobs cover seven days."""
    span_us = traffic.last_us - traffic.first_us
    long_pauses_us = [pause_us for pause_us in traffic.pauses_us if pause_us > _DAY_US]
    if len(long_pauses_us) > 1 and sum(long_pauses_us) > span_us / 2:
        return span_us + median(long_pauses_us)
    # One long pause, such as an outage, is not a rhythm.
    whole_days_us = (span_us // _DAY_US + 1) * _DAY_US
    return min(span_us + max(traffic.pauses_us, default=0), whole_days_us)


class Period(Protocol):
    @property
    def first_us(self) -> int: ...
    @property
    def last_us(self) -> int: ...


def was_replaced(own: Period, count: int, others: Iterable[Period]) -> bool:
    """Whether another went on after this one for too long for the two to be running side by side."""
    usual_gap_us = (own.last_us - own.first_us) / count
    for other in others:
        together_us = own.last_us - max(own.first_us, other.first_us)
        if other.last_us - own.last_us > max(HOUR_US, 10 * usual_gap_us, min(together_us, 7 * _DAY_US)):
            return True
    return False
