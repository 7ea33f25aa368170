"""What a change would do to the cost of a month."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, NamedTuple

from thinkmeter_analysis.advice.pace import Pace
from thinkmeter_analysis.words import days_from_to, dollars, duration

_MONTH_HOURS, _LEAST_HOURS = 30 * 24, 12
# Traffic that stopped before it had run for most of a day was a single job, and says nothing of the next month.
_ONE_JOB_HOURS = 20

WhyUnknown = Literal["cost_unknown", "too_little_traffic", "traffic_stopped"]


class Change(NamedTuple):
    """For each call or task."""

    usd: float
    """For the same number of usable answers, with reviews."""
    bill_usd: float
    """For the same traffic, in what the provider charges."""


@dataclass(frozen=True)
class Monthly:
    words: str = ""
    change_usd: Decimal | None = None
    bill_change_usd: Decimal | None = None
    unknown_because: WhyUnknown | None = None
    traffic_hours: float | None = None


def monthly(change: Change | None, pace: Pace | None) -> Monthly:
    if change is None:
        return _unknown("cost_unknown", "the cost of the calls or of their output is not known", None)
    if pace is None:
        return _unknown("too_little_traffic", "the hours that were read have none of its traffic", 0)
    length = f"{pace.hours / 24:.1f} days" if pace.hours >= 48 else duration(pace.hours * 3_600_000)
    traffic = f"{length} of traffic ({days_from_to(pace.first_day, pace.last_day)})"
    if pace.hours < _LEAST_HOURS:
        return _unknown("too_little_traffic", f"there is only {traffic}. It takes {_LEAST_HOURS} hours", pace.hours)
    if pace.has_stopped and pace.is_of_today and pace.hours < _ONE_JOB_HOURS:
        return _unknown("traffic_stopped", f"there was only {traffic}, and it has stopped", pace.hours)
    # Adding zero turns -0.00 into 0.00.
    usd, bill_usd = (round(Decimal(each * pace.count * _MONTH_HOURS / pace.hours), 2) + 0 for each in change)
    words = f"For the same traffic, the bill {_moves(bill_usd)}."
    if usd != bill_usd:
        words += f" For the same number of usable answers, the cost {_moves(usd)}."
    words += f" This is scaled from {traffic}{', which has since stopped' if pace.has_stopped else ''}."
    return Monthly(words, usd, bill_usd, traffic_hours=pace.hours)


def _unknown(because: WhyUnknown, reason: str, hours: float | None) -> Monthly:
    return Monthly(f"There is no monthly figure, because {reason}.", unknown_because=because, traffic_hours=hours)


def _moves(usd: Decimal) -> str:
    return f"{'rises' if usd > 0 else 'falls'} by about {dollars(abs(usd))} a month" if usd else "stays the same"
