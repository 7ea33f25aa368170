"""What the calls of each task type, model and level really used."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from thinkmeter_analysis.stats.survival import Survival
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.usage import Histogram, Workload, time_histograms, token_histograms, usage_by_cap

# Above this many calls, only every so many hours are read. No stride shares a factor with a day or a week.
_MOST_CALLS = 1_200_000
_STRIDES = (1, 5, 11, 25, 47, 95, 191, 383)


@dataclass
class Usage:
    tokens: Survival = field(default_factory=Survival)
    time_us: Survival = field(default_factory=Survival)
    cap: int | None = None
    """The one that the latest call had."""
    at_cap: Counter[bool] = field(default_factory=Counter)
    """Calls with that cap, by whether they were cut off."""
    log_input: dict[bool, float] = field(default_factory=lambda: {False: 0.0, True: 0.0})
    input_usd: float = 0
    output_usd: float = 0
    output_tokens: int = 0
    calls_per_month: float = 0

    @property
    def calls(self) -> int:
        return self.tokens.finished.total() + self.tokens.stopped.total()

    def usual_input_tokens(self, *, cut_off: bool) -> float:
        """The geometric mean, among calls with the present cap."""
        return math.exp(self.log_input[cut_off] / max(1, self.at_cap[cut_off]))


def read_usage(workspace: Workspace, query: Query) -> dict[Workload, Usage]:
    reader = workspace.reader
    # Days whose calls have expired must not count, or each monthly figure would be too small.
    query = reader.remaining(query)
    days = workspace.rows(query.ask("calls", by=["day"]))
    calls = sum(day["calls"] for day in days)
    stride = next((stride for stride in _STRIDES if calls / stride <= _MOST_CALLS), _STRIDES[-1])
    found: dict[Workload, Usage] = defaultdict(Usage)
    by_cap = sorted(usage_by_cap(reader, query, stride), key=lambda sums: sums.last_started_us) if days else []
    for sums in by_cap:
        usage = found[sums.workload]
        usage.input_usd += sums.input_usd
        usage.output_usd += sums.output_usd
        usage.output_tokens += sums.total_output_tokens
        usage.calls_per_month += sums.calls * stride * 30 / len(days)
        usage.cap = sums.cap
    for sums in by_cap:
        if (usage := found[sums.workload]).cap == sums.cap:
            usage.at_cap[sums.was_cut_off] = sums.calls
            usage.log_input[sums.was_cut_off] = sums.log_input_tokens
    for histogram in token_histograms(reader, query, stride):
        if histogram.workload in found:
            _add(found[histogram.workload].tokens, histogram)
    for histogram in time_histograms(reader, query, stride):
        if histogram.workload in found:
            _add(found[histogram.workload].time_us, histogram)
    return found


def _add(survival: Survival, histogram: Histogram) -> None:
    counts = survival.stopped if histogram.was_stopped else survival.finished
    counts.update(dict(zip(histogram.bins, histogram.counts, strict=True)))
