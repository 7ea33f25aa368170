"""Where the month will end."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from thinkmeter_analysis.finance.cost_gaps import GAP_METRICS, CostGaps
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.times import midnight, next_month

HISTORY_DAYS = 28
_LEAST_DAYS = 3
# Chosen so that nine back-tested months in ten end inside the range. Normal theory's 1.645 gave eight.
_Z = 2.3


@dataclass(frozen=True)
class Forecast:
    low_usd: Decimal
    expected_usd: Decimal
    high_usd: Decimal


@dataclass(frozen=True)
class Outlook:
    month: str
    month_elapsed: float
    spent_usd: Decimal | None
    """Null if none of the month's cost is known."""
    unpriced_calls: int
    unknown_usage_calls: int
    forecast_usd: Decimal | None
    forecast_low_usd: Decimal | None
    forecast_high_usd: Decimal | None
    is_lower_bound: bool
    """Whether so much cost is unknown that the true figures may be well above these."""
    note: str
    """What the figures leave out."""


def forecast(daily_usd: Mapping[date, Decimal], today: date, day_elapsed: float) -> Forecast | None:
    """The last week's level, shaped by each weekday's usual share. None with under three whole days to go by.

    The range allows for day-to-day noise, for the level being misjudged, and for it drifting as it lately has.
    """
    # The first day with any spend was probably not a whole one.
    first = min((day for day, amount in daily_usd.items() if amount), default=today) + timedelta(1)
    days = [day for back in range(HISTORY_DAYS, 0, -1) if (day := today - timedelta(back)) >= first]
    if len(days) < _LEAST_DAYS:
        return None
    spend = {day: float(daily_usd.get(day, 0)) for day in days}
    shape = [1.0] * 7
    if len(days) >= 14 and any(spend.values()):
        means = [statistics.fmean(spend[day] for day in days if day.weekday() == weekday) for weekday in range(7)]
        shape = [mean / statistics.fmean(means) for mean in means]

    def level(of: list[date]) -> float:
        return sum(spend[day] for day in of) / sum(shape[day.weekday()] for day in of)

    recent = level(days[-7:])
    # Each weekday's share was fitted to these same days, which hides some of their noise.
    freedom = len(days) - (7 if len(days) >= 14 else 1)
    noise = sum((spend[day] - level(days) * shape[day.weekday()]) ** 2 for day in days) / freedom
    left = (next_month(today) - today).days
    weights = [shape[(today + timedelta(ahead)).weekday()] * (1 if ahead else 1 - day_elapsed) for ahead in range(left)]
    weight = sum(weights)
    drift = (recent - level(days)) * left / 21
    spread = _Z * math.sqrt(weight * noise + weight**2 * (noise / min(7, len(days)) + drift**2))
    spent = sum((amount for day, amount in daily_usd.items() if today.replace(day=1) <= day <= today), Decimal())
    rest = (max(0, recent * weight - spread), recent * weight, recent * weight + spread)
    return Forecast(*(round(spent + Decimal(amount), 2) for amount in rest))


def month_outlook(workspace: Workspace, query: Query, now: datetime) -> Outlook:
    """For the query's filters, in the month that holds `now`."""
    zone = workspace.reader.zone
    return outlook_from(workspace.rows(history_query(query, now, zone)), now, zone)


def history_query(query: Query, now: datetime, zone: ZoneInfo) -> Query:
    """The days that an outlook needs, with the query's filters."""
    today = now.astimezone(zone).date()
    since = midnight(today - timedelta(HISTORY_DAYS + 3), zone)
    # In the present nothing has started later than now, and whole days come from the rollups alone.
    until = midnight(today + timedelta(1), zone) if datetime.now(zone) - now < timedelta(minutes=1) else now
    return replace(query.ask("cost_usd", *GAP_METRICS, by=["day"]), start=since, end=until, time="started")


def outlook_from(days: Sequence[Row], now: datetime, zone: ZoneInfo) -> Outlook:
    today = now.astimezone(zone).date()
    start, tomorrow = midnight(today, zone), midnight(today + timedelta(1), zone)
    month_start, month_end = midnight(today.replace(day=1), zone), midnight(next_month(today), zone)
    rows = {date.fromisoformat(row["day"]): row for row in days}
    daily_usd = {day: row["cost_usd"] or Decimal() for day, row in rows.items()}
    month = [day for day in rows if day >= today.replace(day=1)]
    # The forecast continues the last week, which may have begun in the month before.
    week = [day for day in rows if day >= today - timedelta(7)]
    gaps, week_gaps = CostGaps.of(rows[day] for day in month), CostGaps.of(rows[day] for day in week)
    spent_usd = sum((daily_usd[day] for day in month), Decimal())
    is_spend_unknown = gaps.put_cost_in_doubt and not spent_usd
    is_pace_unknown = week_gaps.put_cost_in_doubt and not any(daily_usd[day] for day in week)
    ending = None
    if not (is_spend_unknown or is_pace_unknown):
        ending = forecast(daily_usd, today, (now - start) / (tomorrow - start))
    week_note = "The forecast rests on a week whose cost is not all known." if week_gaps.put_cost_in_doubt else ""
    return Outlook(
        month=f"{today:%Y-%m}",
        month_elapsed=(now - month_start) / (month_end - month_start),
        spent_usd=None if is_spend_unknown else spent_usd,
        unpriced_calls=gaps.unpriced_calls,
        unknown_usage_calls=gaps.unknown_usage_calls,
        forecast_usd=ending.expected_usd if ending else None,
        forecast_low_usd=ending.low_usd if ending else None,
        forecast_high_usd=ending.high_usd if ending else None,
        is_lower_bound=gaps.put_cost_in_doubt or week_gaps.put_cost_in_doubt,
        note=gaps.in_words() or week_note,
    )
