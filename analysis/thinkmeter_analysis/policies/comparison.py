"""Policy versions or levels side by side, and how sure each difference is."""

import json
from collections import Counter, defaultdict

from thinkmeter_analysis.stats import intervals
from thinkmeter_analysis.stats.intervals import Estimate
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.answers import Key, histograms, totals
from thinkmeter_schema.query.measures import SUMS
from thinkmeter_schema.query.metrics import METRICS, Row
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.times import from_microseconds

TOO_FEW, ALIKE = "too few to tell", "no real difference"
LEAST_SIZE = 30
# A difference that is surely smaller than this is none: points for a rate, and a share of the first figure otherwise.
MARGIN_POINTS, MARGIN_SHARE = 0.03, 0.1
COMPARED = (
    *("task_success_rate", "mean_score", "incomplete_rate", "empty_visible_output_rate", "p95_latency_ms"),
    "cost_per_successful_task",
)
Estimates = dict[str, Estimate | None]


def estimates(workspace: Workspace, query: Query, *, latency: bool = True) -> dict[Key, Estimates]:
    """Each of COMPARED for each of the query's groups."""
    store = workspace.store
    found: dict[Key, Estimates] = defaultdict(lambda: dict.fromkeys(COMPARED))
    for key, sums in totals(store, query, "tasks", list(SUMS["tasks"])).items():
        costs = sums["finished_cost"] / 1e12, sums["cost_squares"] / 1e18, sums["success_cost"] / 1e12
        found[key] |= {
            "task_success_rate": intervals.proportion(sums["successes"], sums["finished"]),
            "mean_score": intervals.mean(sums["score_sum"] / 1e6, sums["score_squares"] / 1e12, sums["scored"]),
            "cost_per_successful_task": intervals.cost_per_success(*costs, sums["successes"], sums["finished"]),
        }
    for key, sums in totals(store, query, "calls", ("incomplete", "answered", "empty", "output_judged")).items():
        found[key]["incomplete_rate"] = intervals.proportion(sums["incomplete"], sums["answered"])
        found[key]["empty_visible_output_rate"] = intervals.proportion(sums["empty"], sums["output_judged"])
    for key, bins in histograms(store, query, "latency").items() if latency else ():
        if p95 := intervals.quantile(bins, 0.95):
            found[key]["p95_latency_ms"] = Estimate(p95.value / 1000, p95.low / 1000, p95.high / 1000, p95.size)
    return dict(found)


def verdict(metric: str, first: Estimate | None, second: Estimate | None) -> str:
    """How the second stands to the first."""
    if first is None or second is None or min(first.size, second.size) < LEAST_SIZE:
        return TOO_FEW
    gap = intervals.difference(first, second)
    if gap.low > 0 or gap.high < 0:
        return "higher" if gap.low > 0 else "lower"
    margin = MARGIN_POINTS if METRICS[metric].unit == "ratio" else MARGIN_SHARE * abs(first.value)
    return ALIKE if max(-gap.low, gap.high) <= margin else TOO_FEW


def policy_versions(workspace: Workspace) -> list[Row]:
    """Each content that a version was used with, newest first, and how it differs from the one before."""
    stored = workspace.store.rows(
        "SELECT id, version, definition, min(first_used_us) AS first, max(last_used_us) FROM llm_reasoning_policy "
        "GROUP BY id, version, definition ORDER BY first DESC LIMIT 1000"
    )
    contents = Counter((policy, version) for policy, version, *_ in stored)
    rows, latest = [], dict[str, Row]()
    for policy, version, text, first_us, last_us in reversed(stored):
        definition, before = _parsed(text), latest.get(policy, {})
        changed = sorted(name for name in definition.keys() | before.keys() if definition.get(name) != before.get(name))
        rows.append(
            {"policy": policy, "policy_version": version, "definition": definition}
            | {"first_used_at": from_microseconds(first_us), "last_used_at": from_microseconds(last_us)}
            | {
                "changes": {name: [before.get(name), definition.get(name)] for name in changed}
                if policy in latest
                else None
            }
            | {"conflict": contents[policy, version] > 1}
        )
        latest[policy] = definition
    return rows[::-1]


def _parsed(text: str) -> Row:
    """Any language can send a definition, so it may be anything."""
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        return {"text": text}
