"""Moments, local days and months, and the SQL that selects rows by them."""

import re
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from thinkmeter_schema.errors import Invalid

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Outside these, no span is accepted. Open ranges end here too.
EARLIEST = datetime(2015, 1, 1, tzinfo=UTC)
LATEST = datetime(2100, 1, 1, tzinfo=UTC)
MAX_DURATION = LATEST - EARLIEST
MINUTE_US, HOUR_US = 60_000_000, 3_600_000_000
DAY_US = 24 * HOUR_US
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 604_800),
}
_DURATION_PART = re.compile(r"\s*(\d{1,6}(?:\.\d+)?)\s*([a-z]+)")


def microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta.resolution


def from_microseconds(time_us: int) -> datetime:
    return EPOCH + timedelta(microseconds=time_us)


def midnight(day: date, zone: ZoneInfo) -> datetime:
    """In UTC, because Python compares and subtracts two times of one zone by the wall clock."""
    return datetime.combine(day, time(), zone).astimezone(UTC)


def next_month(day: date) -> date:
    return (day.replace(day=1) + timedelta(days=32)).replace(day=1)


def month_range(month: str, zone: ZoneInfo) -> tuple[datetime, datetime]:
    if not re.fullmatch(r"20[0-9]{2}-(0[1-9]|1[0-2])", month):
        raise Invalid(f"A month is written YYYY-MM, such as 2026-03, not {month!r}")
    first = date.fromisoformat(f"{month}-01")
    return midnight(first, zone), midnight(next_month(first), zone)


def parse_time(name: str, text: str, zone: ZoneInfo) -> datetime:
    """ISO 8601. Without an offset it is local time."""
    try:
        # A + that was not escaped in a URL arrives as a space.
        moment = datetime.fromisoformat(re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text.strip()))
    except ValueError:
        raise Invalid(f"{name} must be an ISO 8601 time, such as 2026-03-01T09:30:00Z, not {text!r}") from None
    return min(max(moment if moment.tzinfo else moment.replace(tzinfo=zone), EARLIEST), LATEST).astimezone(UTC)


def parse_duration(text: str) -> timedelta:
    typed = text.strip().lower()
    parts = _DURATION_PART.findall(typed) if re.fullmatch(f"(?:{_DURATION_PART.pattern})+", typed) else []
    may_mean_months = re.search(r"\d\s*M(?![a-zA-Z])", text)
    if not parts or may_mean_months or any(unit not in _UNITS for _, unit in parts):
        raise Invalid(f"a duration is a number with s, m, h, d or w, such as 10m, 1h30m or 3 days, not {text!r}")
    seconds = sum(float(count) * _UNITS[unit] for count, unit in parts)
    if seconds > MAX_DURATION.total_seconds():
        raise Invalid(f"a duration may be at most {MAX_DURATION.days:,} days")
    return timedelta(seconds=seconds)


def started_between(start_us: int, end_us: int) -> str:
    """Rows of `calls` or `tasks` by their start. The hour and the minute are there for the indexes."""
    return (
        f"(hour BETWEEN {start_us // 3_600_000_000} AND {(end_us - 1) // 3_600_000_000} "
        f"AND minute BETWEEN {start_us // 60_000_000} AND {(end_us - 1) // 60_000_000} "
        f"AND started_us >= {start_us} AND started_us < {end_us})"
    )
