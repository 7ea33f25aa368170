"""Why a billed amount may differ from the measured one. A cause is named only where the figures point to it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Container, Iterator
from datetime import date

from thinkmeter_analysis.bills.matching import FEES, Matches, Measured, Place, Pool
from thinkmeter_analysis.bills.periods import Period

CAUSES = {
    "unpriced": "We saw calls that have no price. Add [[prices]] or [[aliases]].",
    "usage unknown": "We saw calls without token counts, such as timeouts and abandoned streams.",
    "traffic we did not see": "Something uses this account without reporting to Thinkmeter.",
    "different rate": "The bill differs by a steady factor. If the provider's rate differs from ours, correct "
    "[[prices]] and reprice. If not, the bill may be for a part of this traffic, or for more.",
    "estimated price": "A part of these calls has no exact price. Data quality says which.",
    "not on the bill": "We measured calls that this bill does not have. They may be another account's.",
    "less than measured": "Nothing shows that the rate is the cause. The bill may be mistyped or incomplete, or some "
    "calls may be another account's or free.",
    "bill ends early": "The export may have been taken before this day was over. Export it again.",
    "billed on another day": "The days add up. The bill may be in another time zone, or have a batch on its last day.",
    "other model name": "The same amount is under another name. If it is the same model, add [[aliases]].",
    "other account name": "No call is this account's, and other calls have no bill. Import it with their account.",
    "fees": "The bill has fees that calls do not show, such as for storage or a plan.",
}
# Some exports round each row to the cent.
_TOLERANCE_PICO, _TOLERANCE_SHARE = 2 * 10**10, 0.005
_ALIKE_SHARE = 0.005
_VARYING_FACTOR = 1.15
_MOST_RATE_FACTOR = 5
_LEAST_ALIKE = 3
_NONE = Measured()


def _is_near(billed_pico: int, measured_pico: int) -> bool:
    return abs(billed_pico - measured_pico) <= max(_TOLERANCE_PICO, _TOLERANCE_SHARE * billed_pico)


def causes(found: Matches, may_be_short: Container[tuple[Pool, date]]) -> dict[Place, str]:
    """For each place that does not match. `may_be_short` has the days that may not have been over when billed."""
    places = sorted(found.billed_pico.keys() | found.measured.keys(), key=lambda place: place.period)
    series: dict[tuple[Pool, str], list[Place]] = defaultdict(list)
    periods: dict[tuple[Pool, Period], list[Place]] = defaultdict(list)
    for place in places:
        series[place.pool, place.model].append(place)
        periods[place.pool, place.period].append(place)
    figures = _Figures(found)
    known: dict[Place, str] = {}
    # From the weakest evidence to the strongest.
    for together in periods.values():
        # Without days to go by, a long period's models can agree. One day's may all be low for another reason.
        alone = [
            one for one in together if one.period.first < one.period.last and len(series[one.pool, one.model]) == 1
        ]
        known |= dict.fromkeys(figures.at_one_rate(alone), "different rate")
    for together in series.values():
        known |= dict.fromkeys(figures.at_one_rate(together), "different rate")
        known |= dict.fromkeys(figures.moved_between_days(together), "billed on another day")
    for together in periods.values():
        known |= dict.fromkeys(figures.renamed(together), "other model name")
        if any(figures.measured(place).unpriced_calls for place in together if place not in found.billed_pico):
            # Such as an Azure deployment, which the bill has under its model's name.
            known |= {place: "unpriced" for place in together if place not in found.measured}
    without_calls = found.covered.keys() - {place.pool for place in found.measured}
    unbilled_days = {(own.provider, spend.day) for own, spent in found.unbilled.items() for spend in spent}
    for place in places:
        if place.pool in without_calls and (next(iter(place.pool)).provider, place.period.first) in unbilled_days:
            known[place] = "other account name"
    named = {}
    for place in places:
        is_cut_short = (place.pool, place.period.last) in may_be_short
        cause = _cause(place, found.billed_pico.get(place), figures.measured(place), known.get(place), is_cut_short)
        if cause:
            named[place] = cause
    return named


def _cause(place: Place, billed_pico: int | None, measured: Measured, known: str | None, is_cut_short: bool) -> str:
    gap_pico, is_near = (billed_pico or 0) - measured.cost_pico, _is_near(billed_pico or 0, measured.cost_pico)
    if measured.unpriced_calls and (is_near or gap_pico > 0):
        return "unpriced"
    if is_near:
        return ""
    if known:
        return known
    if gap_pico < 0 and is_cut_short:
        return "bill ends early"
    if billed_pico is None:
        return "not on the bill"
    if abs(gap_pico) <= measured.estimated_pico:
        return "estimated price"
    if gap_pico < 0:
        return "less than measured"
    unknown_calls = measured.unknown_usage_calls + measured.partial_calls
    known_calls = measured.calls - unknown_calls
    # A call that timed out may have cost many times the usual one.
    if unknown_calls and gap_pico * known_calls <= unknown_calls * 10 * measured.cost_pico:
        return "usage unknown"
    return "fees" if place.model == FEES else "traffic we did not see"


class _Figures:
    def __init__(self, found: Matches) -> None:
        self._found = found

    def measured(self, place: Place) -> Measured:
        return self._found.measured.get(place, _NONE)

    def _amounts(self, *places: Place) -> tuple[int, int]:
        billed_pico = sum(self._found.billed_pico.get(place, 0) for place in places)
        return billed_pico, sum(self.measured(place).cost_pico for place in places)

    def at_one_rate(self, places: list[Place]) -> list[Place]:
        """A wrong rate is wrong by the same factor on most days, or on every day since it changed."""
        amounts = {place: self._amounts(place) for place in places}
        ratios = {place: billed / measured for place, (billed, measured) in amounts.items() if billed and measured}
        ratios = {place: ratio for place, ratio in ratios.items() if 1 / _MOST_RATE_FACTOR < ratio < _MOST_RATE_FACTOR}
        ordered, latest = sorted(ratios.values()), list(ratios.values())[-_LEAST_ALIKE:]
        # Unseen calls cannot make a bill lower. The factor varies a little if only one kind of token is cheaper.
        if len(ordered) >= _LEAST_ALIKE and ordered[-1] < min(1 - _TOLERANCE_SHARE, ordered[0] * _VARYING_FACTOR):
            return list(ratios)
        found = []
        for place, ratio in ratios.items():
            low, high = ratio * (1 - _ALIKE_SHARE), ratio * (1 + _ALIKE_SHARE)
            alike = bisect_right(ordered, high) - bisect_left(ordered, low)
            is_usual = alike >= _LEAST_ALIKE and 2 * alike > len(ratios)
            if is_usual or (len(latest) > 1 and all(low <= other <= high for other in latest)):
                found.append(place)
        return found

    def moved_between_days(self, places: list[Place]) -> Iterator[Place]:
        """Each run of days with a gap, if together they have none."""
        run: list[Place] = []
        for place in places:
            run = [] if _is_near(*self._amounts(place)) else [*run[-30:], place]
            if len(run) > 1 and _is_near(*self._amounts(*run)):
                yield from run
                run = []

    def renamed(self, places: list[Place]) -> list[Place]:
        """The models that only one side has, if they come to the same amount."""
        lone = [place for place in places if place.model != FEES and not all(self._amounts(place))]
        return lone if _is_near(*self._amounts(*lone)) else []
