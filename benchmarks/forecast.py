"""The month-end forecast's error on synthetic months, with weekends, growth, noise and an occasional step."""

import random
import statistics
from datetime import date, timedelta
from decimal import Decimal

from benchmarks.common import report
from thinkmeter_analysis.finance.forecast import forecast


def _days(draw: random.Random, first: date) -> dict[date, Decimal]:
    """A month and the 40 days before it."""
    level, growth = draw.uniform(10, 5000), draw.gauss(0.002, 0.005)
    weekend, noise = draw.uniform(0.2, 1), draw.uniform(0.05, 0.3)
    days = {}
    for offset in range(-40, 31):
        day = first + timedelta(offset)
        level *= (1 + growth) * (draw.uniform(0.7, 1.5) if draw.random() < 0.01 else 1)
        days[day] = Decimal(level * (weekend if day.weekday() > 4 else 1) * draw.lognormvariate(0, noise))
    return days


def backtest(months: int, seed: int) -> dict[str, dict[str, float]]:
    draw = random.Random(seed)
    found: dict[int, list[tuple[float, bool]]] = {5: [], 10: [], 20: []}
    for _ in range(months):
        first = date(2026, draw.randint(1, 12), 1)
        days = _days(draw, first)
        actual = sum(amount for day, amount in days.items() if day.month == first.month)
        for number, results in found.items():
            today = first.replace(day=number)
            made = forecast({day: amount for day, amount in days.items() if day < today}, today, 0)
            assert made is not None
            results.append((float(abs(made.expected_usd / actual - 1)), made.low_usd <= actual <= made.high_usd))
    return {
        f"day {number}": {
            "mean_error": round(statistics.fmean(error for error, _ in results), 3),
            "inside_range": round(statistics.fmean(inside for _, inside in results), 3),
        }
        for number, results in found.items()
    }


if __name__ == "__main__":
    report(**backtest(months=2000, seed=1))
