"""Where the month will end, and how that stands against each budget."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Literal

from thinkmeter_analysis.workspace import Workspace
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
    spent_usd: Decimal
    unpriced_calls: int
    forecast_usd: Decimal | None
    forecast_low_usd: Decimal | None
    forecast_high_usd: Decimal | None


BudgetState = Literal["over", "heading over", "on track", "too early to tell"]


@dataclass(frozen=True)
class BudgetOutlook(Outlook):
    budget: str
    scope: dict[str, str]
    monthly_usd: Decimal
    used: float
    status: BudgetState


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
    today = now.astimezone(zone).date()
    start, tomorrow = midnight(today, zone), midnight(today + timedelta(1), zone)
    since = midnight(today - timedelta(HISTORY_DAYS + 3), zone)
    # In the present nothing has started later than now, and whole days come from the rollups alone.
    until = tomorrow if datetime.now(zone) - now < timedelta(minutes=1) else now
    history = Query(
        ("cost_usd", "unpriced_calls"), ("day",), query.filters, since, until, with_replay=query.with_replay
    )
    rows = workspace.rows(history)
    daily = {date.fromisoformat(row["day"]): row["cost_usd"] or Decimal() for row in rows}
    ending = forecast(daily, today, (now - start) / (tomorrow - start))
    month = [row for row in rows if row["day"].startswith(f"{today:%Y-%m}")]
    month_start, month_end = midnight(today.replace(day=1), zone), midnight(next_month(today), zone)
    return Outlook(
        month=f"{today:%Y-%m}",
        month_elapsed=(now - month_start) / (month_end - month_start),
        spent_usd=sum((row["cost_usd"] or Decimal() for row in month), Decimal()),
        unpriced_calls=sum(row["unpriced_calls"] for row in month),
        forecast_usd=ending.expected_usd if ending else None,
        forecast_low_usd=ending.low_usd if ending else None,
        forecast_high_usd=ending.high_usd if ending else None,
    )


def budgets(workspace: Workspace, now: datetime, *, with_replay: bool = True) -> list[BudgetOutlook]:
    found = []
    for budget in workspace.settings.budgets:
        outlook = month_outlook(workspace, Query(with_replay=with_replay).where(budget.scope), now)
        found.append(
            BudgetOutlook(
                **vars(outlook),
                budget=budget.name,
                scope=budget.scope,
                monthly_usd=budget.monthly_usd,
                used=float(outlook.spent_usd / budget.monthly_usd),
                status=_state(outlook, budget.monthly_usd),
            )
        )
    return found


def _state(outlook: Outlook, monthly_usd: Decimal) -> BudgetState:
    if outlook.spent_usd > monthly_usd:
        return "over"
    if outlook.forecast_usd is None:
        return "too early to tell"
    return "heading over" if outlook.forecast_usd > monthly_usd else "on track"
