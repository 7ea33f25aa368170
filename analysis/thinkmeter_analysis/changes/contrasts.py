"""What a figure changed between: a part of the range and its rest, or the range and an earlier period."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from thinkmeter_analysis.changes.evidence import is_clearly_worse, latency_shift, worst_run
from thinkmeter_analysis.changes.results import Against
from thinkmeter_analysis.changes.series import Series, Spread, counts_of, merged, size_of
from thinkmeter_schema.query.query import Query, parse_query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.changes import Counts

LEAST_CALLS = 30
_LEAST_FACTOR = 1.2
# Traffic differs from hour to hour and from week to week. A comparison that we went looking for has to show more.
_LEAST_FACTOR_IF_PICKED = 1.5
_UNITS = {"minute": timedelta(hours=3), "hour": timedelta(days=3)}


class Step(NamedTuple):
    start: datetime
    end: datetime
    spread: Spread


class Contrast(NamedTuple):
    usual: Spread
    changed: Spread
    against: Against = "period before"
    usual_parts: Sequence[Query] = ()
    changed_part: Query = Query()

    @property
    def has_enough_calls(self) -> bool:
        return min(size_of(self.usual), size_of(self.changed)) >= LEAST_CALLS

    def is_rise(self, series: Series) -> bool:
        return _value(series, self.changed) >= _value(series, self.usual)

    def last_good_bin(self, series: Series) -> int:
        return series.last_good_bin(self.usual if self.is_rise(series) else self.changed)

    def is_clear(self, series: Series) -> bool:
        low, high = self._low_and_high(series)
        is_picked = self.against != "period before"
        factor = _LEAST_FACTOR_IF_PICKED if is_picked else _LEAST_FACTOR
        least, most = sorted(_value(series, spread) for spread in (self.usual, self.changed))
        # Few calls are beyond a high percentile, so it is evidence too that the mass of calls has moved with it.
        shift = latency_shift(low, high) if series.percent and not is_picked else None
        has_evidence = is_clearly_worse(high, low) or (shift is not None and shift.is_rise())
        return size_of(self.usual) >= LEAST_CALLS and most >= factor * least and has_evidence

    def moved_calls(self, series: Series) -> float:
        """How many calls the change is about."""
        low, high = self._low_and_high(series)
        return (high.bad_share - low.bad_share) * size_of(self.changed)

    def _low_and_high(self, series: Series) -> tuple[Counts, Counts]:
        usual, changed = (counts_of(spread, self.last_good_bin(series)) for spread in (self.usual, self.changed))
        return (usual, changed) if self.is_rise(series) else (changed, usual)


def _value(series: Series, spread: Spread) -> float:
    figure = series.figure(spread)
    return figure.value if figure else 0


def find_contrast(reader: Reader, series: Series, query: Query, before: Query) -> Contrast:
    """A change inside the range says more, unless it is a small part of the change from the period before."""
    steps = _steps(reader, series, query)
    whole = merged(step.spread for step in steps)

    def compared_with(earlier: Query, against: Against) -> Contrast:
        return Contrast(series.read(reader, earlier.ask()).get((), {}), whole, against, [earlier], query)

    between, within = compared_with(before, "period before"), _within(reader, series, query, steps)
    if between.is_clear(series):
        return within if within and 2 * within.moved_calls(series) >= between.moved_calls(series) else between
    if within:
        return within
    # In the middle of an incident, the period before is just as bad.
    start, end = (moment.astimezone(reader.zone) - timedelta(weeks=1) for moment in (query.start, query.end))
    if query.end - query.start <= timedelta(days=1) and start < end and not reader.has_expired(start):
        last_week = compared_with(query.between(start, end), "week before")
        if last_week.is_clear(series) and last_week.is_rise(series):
            return last_week
    return between


def _within(reader: Reader, series: Series, query: Query, steps: Sequence[Step]) -> Contrast | None:
    found = _worst_part(series, query, steps)
    if found and _unit(reader, part := found.changed_part) != _unit(reader, query):
        # The days are known, and reading just those tells the hours.
        earlier = [step for step in steps if step.end <= part.start]
        later = [step for step in steps if step.start >= part.end]
        found = _worst_part(series, query, [*earlier, *_steps(reader, series, part), *later]) or found
    return found if found and found.is_clear(series) and found.is_rise(series) else None


def _worst_part(series: Series, query: Query, steps: Sequence[Step]) -> Contrast | None:
    if not steps:
        return None
    # The percentile of the whole range can be that of the slow calls themselves, so that of a good step is tried too.
    of_steps = sorted(series.last_good_bin(step.spread) for step in steps)
    found = []
    for last_good_bin in sorted({series.last_good_bin(merged(one.spread for one in steps)), of_steps[len(steps) // 4]}):
        if run := worst_run([counts_of(step.spread, last_good_bin) for step in steps]):
            rest = merged(step.spread for place, step in enumerate(steps) if place not in run)
            inside = merged(steps[place].spread for place in run)
            start, end = steps[run[0]].start, steps[run[-1]].end
            around = [query.between(*ends) for ends in ((query.start, start), (end, query.end)) if ends[0] < ends[1]]
            found.append(Contrast(rest, inside, "rest of range", around, query.between(start, end)))
    return max(found, key=lambda one: (one.is_clear(series), one.moved_calls(series)), default=None)


def _unit(reader: Reader, query: Query) -> str:
    fitting = [unit for unit, longest in _UNITS.items() if query.end - query.start <= longest]
    return fitting[0] if fitting and not reader.has_expired(query.start) else "day"


def _steps(reader: Reader, series: Series, query: Query) -> list[Step]:
    unit, steps = _unit(reader, query), []
    for (name,), spread in series.read(reader, query.ask(by=[unit])).items():
        period = parse_query([(unit, name or "")], reader.zone)
        steps.append(Step(max(period.start, query.start), min(period.end, query.end), spread))
    return sorted(steps, key=lambda step: step.start)
