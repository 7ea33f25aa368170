"""A question as a value. Pages, the API, the command line, alerts and exports all ask through it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal, Self
from zoneinfo import ZoneInfo

from thinkmeter.providers import provider_name
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.dimensions import TIME_DIMENSIONS, check_dimension, unknown
from thinkmeter_schema.query.metrics import IMPLIED_GROUPS, METRICS
from thinkmeter_schema.times import (
    EARLIEST,
    LATEST,
    microseconds,
    midnight,
    month_range,
    parse_time,
    started_between,
)

OTHERS = "\t"
"""No stored name has a control character."""


@dataclass(frozen=True)
class Query:
    metrics: Sequence[str] = ()
    group_by: Sequence[str] = ()
    filters: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """A row must have one of the values of each dimension. The empty string stands for unknown."""
    start: datetime = EARLIEST
    end: datetime = LATEST
    time: Literal["started", "ended"] = "started"
    with_replay: bool = False
    """Replay traffic counts in cost reviews. Elsewhere it takes a filter or a grouping by environment to see it."""
    sliding_s: tuple[int, int] | None = None
    """A step and a length. `minute` is then the end of each such window that fits in the range, and windows overlap."""
    apart: Sequence[Sequence[str | None]] = ()
    """If given, only these groups stay apart, and all others are added up as OTHERS. They leave out time."""

    def __post_init__(self) -> None:
        for name in self.metrics:
            if name not in METRICS:
                raise unknown("metric", name, METRICS)
        implied = [name for metric in self.metrics for name in IMPLIED_GROUPS.get(metric, ("", ()))[1]]
        object.__setattr__(self, "group_by", tuple(dict.fromkeys([*self.group_by, *implied])))
        for name in (*self.group_by, *self.filters):
            check_dimension(name)
        if timed := self.filters.keys() & TIME_DIMENSIONS:
            raise Invalid(f"Select time with a range, not with a filter on {min(timed)}")
        if self.start > self.end:
            raise Invalid("from must not be after to")
        if self.time not in ("started", "ended"):
            raise Invalid(f"time must be started or ended, not {self.time!r}")

    def ask(self, *metrics: str, by: Iterable[str] = ()) -> Self:
        """Another question about the same calls."""
        return replace(self, metrics=metrics, group_by=tuple(by))

    def where(self, values: Mapping[str, str | None]) -> Self:
        return replace(self, filters={**self.filters, **{name: [value or ""] for name, value in values.items()}})

    def among(self, by: Sequence[str], groups: Collection[Sequence[str | None]]) -> Self:
        """Narrowed to the values that these groups have. Other combinations of those values pass too."""
        values = {name: sorted({group[place] or "" for group in groups}) for place, name in enumerate(by)}
        return replace(self, filters={**self.filters, **values})

    def between(self, start: datetime, end: datetime) -> Self:
        return replace(self, start=start, end=end)

    def range_sql(self) -> str:
        start_us, end_us = microseconds(self.start), microseconds(self.end)
        if self.time == "ended":
            return f"(ended_us >= {start_us} AND ended_us < {end_us})"
        return started_between(start_us, end_us)


def parse_query(parameters: Iterable[tuple[str, str]], zone: ZoneInfo) -> Query:
    """From a URL's parameters: `metrics`, `group_by`, `from`, `to`, `time`, `replay`, and filters by any other name."""
    given: dict[str, list[str]] = {}
    for name, value in parameters:
        given.setdefault(name, []).append(value)

    def names(key: str) -> list[str]:
        return [name.strip() for value in given.pop(key, ()) for name in value.split(",") if name.strip()]

    def moment(key: str, default: datetime) -> datetime:
        text = given.pop(key, [""])[-1]
        return parse_time(key, text, zone) if text else default

    metrics, group_by, time = names("metrics"), names("group_by"), given.pop("time", [""])[-1] or "started"
    start, end = moment("from", EARLIEST), moment("to", LATEST)
    for unit in TIME_DIMENSIONS:
        if values := given.pop(unit, None):
            if len(values) > 1:
                raise Invalid(f"Give one {unit}, or a range with from and to")
            first, last = _period(unit, values[0], zone)
            start = max(start, first)
            end = max(start, min(end, last))
    if "provider" in given:
        given["provider"] = [provider_name(value) for value in given["provider"]]
    with_replay = given.pop("replay", [""])[-1].lower() in ("true", "1")
    return Query(metrics, group_by, given, start, end, time, with_replay)  # type: ignore[arg-type]


def _period(unit: str, text: str, zone: ZoneInfo) -> tuple[datetime, datetime]:
    if unit == "month":
        return month_range(text, zone)
    start = parse_time(unit, text, zone)
    if unit == "day":
        day = start.astimezone(zone).date()
        return midnight(day, zone), midnight(day + timedelta(1), zone)
    return start, start + timedelta(minutes=60 if unit == "hour" else 1)
