"""Latency and failures in one form: a figure for some calls, and how many of them are bad."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from thinkmeter_analysis.stats.intervals import Estimate, proportion, quantile
from thinkmeter_schema.query.answers import Key, histograms, totals
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.changes import Counts

Spread = Mapping[int, int]
"""How many calls are in each bin of latency. For failures, bin 1 has those that failed and bin 0 the others."""


class Series(NamedTuple):
    percent: int = 0
    """For latency."""
    failures: tuple[str, ...] = ()
    """For a rate, the measures that it counts."""

    def read(self, reader: Reader, query: Query) -> Mapping[Key, Spread]:
        if self.percent:
            return histograms(reader, query, "latency")
        spreads = {}
        for key, sums in totals(reader, query, "calls", self.failures).items():
            failed = sum(sums[name] for name in self.failures)
            spreads[key] = {0: sums["calls"] - failed, 1: failed}
        return spreads

    def figure(self, spread: Spread) -> Estimate | None:
        """Latency is in microseconds."""
        return quantile(spread, self.percent / 100) if self.percent else proportion(spread.get(1, 0), size_of(spread))

    def last_good_bin(self, spread: Spread) -> int:
        """A call that is slower than the percentile counts as bad."""
        so_far, size = 0, size_of(spread)
        for number in sorted(spread) if self.percent else ():
            so_far += spread[number]
            if 100 * so_far >= self.percent * size:
                return number
        return 0


SERIES = {
    **{f"p{percent}_latency_ms": Series(percent) for percent in (50, 95, 99)},
    "error_rate": Series(failures=("errors",)),
    "timeout_rate": Series(failures=("timeouts",)),
    "failure_rate": Series(failures=("errors", "timeouts")),
}


def size_of(spread: Spread) -> int:
    return sum(spread.values())


def counts_of(spread: Spread, last_good_bin: int) -> Counts:
    return Counts(
        size_of(spread),
        sum(calls for number, calls in spread.items() if number > last_good_bin),
        sum(calls * number for number, calls in spread.items()),
        sum(calls * number**2 for number, calls in spread.items()),
    )


def merged(spreads: Iterable[Spread]) -> Spread:
    whole: Counter[int] = Counter()
    for spread in spreads:
        whole.update(spread)
    return whole
