"""What the calls of each task type, model and level really used."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

from thinkmeter_analysis.stats.survival import Survival
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.answers import read
from thinkmeter_schema.query.measures import bin_of
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.store.connection import literal

# Above this many calls, only every so many hours are read. No stride shares a factor with a day or a week.
_MOST_CALLS = 1_200_000
_STRIDES = (1, 5, 11, 25, 47, 95, 191, 383)
_GROUP = "task_type, model, level"
Group = tuple[str, str, str]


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


def read_usage(workspace: Workspace, query: Query) -> dict[Group, Usage]:
    store, days = workspace.store, workspace.rows(query.ask("calls", by=["day"]))
    calls = sum(day["calls"] for day in days)
    stride = next((stride for stride in _STRIDES if calls / stride <= _MOST_CALLS), _STRIDES[-1])
    where = f"{query.range_sql()} AND {query.filter_sql()} AND task_type != '' AND operation != 'embeddings'"
    if stride > 1:
        hours = range(
            int(min(query.end, datetime.now(UTC)).timestamp() - 1) // 3600,
            int(query.start.timestamp()) // 3600 - 1,
            -stride,
        )
        where += f" AND hour IN {literal(hours)}"
    cut_off = "incomplete_reason = 'max_tokens'"
    answered = f"{where} AND output_tokens IS NOT NULL AND (finish = 'completed' OR {cut_off})"
    found: dict[Group, Usage] = defaultdict(Usage)
    latest: dict[Group, int] = {}
    by_cap = read(
        store,
        f"SELECT {_GROUP}, max_output_tokens, toBool({cut_off}), sum(sign), max(started_us), "
        "sum(sign * log(1 + ifNull(input_tokens, 0))), sum(sign * (input_cost_pico + cache_cost_pico) / 1e12), "
        "sum(sign * (reasoning_cost_pico + visible_cost_pico) / 1e12), sum(sign * toInt64(output_tokens)) "
        f"FROM calls WHERE {answered} GROUP BY ALL HAVING sum(sign) > 0",
    )
    for task_type, model, level, cap, _, count, last_us, _, input_usd, output_usd, output_tokens in by_cap:
        usage = found[group := (task_type, model, level)]
        usage.input_usd += input_usd
        usage.output_usd += output_usd
        usage.output_tokens += output_tokens
        usage.calls_per_month += count * stride * 30 / len(days)
        if last_us > latest.get(group, 0):
            latest[group], usage.cap = last_us, cap
    for task_type, model, level, cap, was_cut_off, count, _, log_input, *_ in by_cap:
        if (usage := found[task_type, model, level]).cap == cap:
            usage.at_cap[was_cut_off], usage.log_input[was_cut_off] = count, log_input
    timed = f"{where} AND latency_bin > 0"
    for name, bins, stopped, condition in (
        ("tokens", bin_of("output_tokens"), cut_off, answered),
        ("time_us", "latency_bin", "finish != 'completed'", timed),
    ):
        # Three times quicker than sumMap over each row.
        sql = (
            f"SELECT {_GROUP}, stopped, groupArray(bin), groupArray(size) FROM ("
            f"SELECT {_GROUP}, {stopped} AS stopped, {bins} AS bin, sum(sign) AS size FROM calls "
            f"WHERE {condition} GROUP BY ALL HAVING size > 0) GROUP BY ALL"
        )
        for task_type, model, level, was_stopped, numbers, counts in read(store, sql):
            if (task_type, model, level) in found:
                survival = getattr(found[task_type, model, level], name)
                (survival.stopped if was_stopped else survival.finished).update(dict(zip(numbers, counts, strict=True)))
    return found
