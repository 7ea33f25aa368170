"""One task: the arithmetic of its costs, its audit record, and outcomes that come late."""

import random
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal

from thinkmeter.fields import Span
from thinkmeter.pricing.cost import BUCKETS, Rates, buckets
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.reads.listings import find_task, task_with_calls
from thinkmeter_schema.rows import IDENTITY, TOKEN_FIELDS
from thinkmeter_schema.store.facts import add_spans


def token_buckets(call: Row) -> dict[str, int]:
    usage = Span(**{name: call[name] for name in TOKEN_FIELDS})
    return dict(zip(BUCKETS, buckets(usage), strict=True))


def cost_lines(call: Row) -> list[Row]:
    """Quantity times rate for each part. They add up to the call's cost."""
    lines: list[Row] = []
    if call["rates"] and call["cost_usd"] is not None:
        rates = Rates(**call["rates"])
        parts: list[tuple[str, int, Decimal | None, int]] = [
            (*part, rate, 10**6) for part, rate in zip(token_buckets(call).items(), rates.bucket_mtok, strict=True)
        ]
        parts += [
            ("web_searches", call["web_searches"] or 0, rates.web_searches_kcount, 1000),
            ("request", 1, rates.requests_kcount, 1000),
        ]
        lines = [
            {"part": part, "quantity": quantity, "rate_usd": rate, "per": per, "cost_usd": quantity * rate / per}
            for part, quantity, rate, per in parts
            if quantity and rate is not None
        ]
    if rest := (call["cost_usd"] or 0) - sum((line["cost_usd"] for line in lines), Decimal()):
        part = (
            call["cost_source"]
            if not lines
            else "provider's difference"
            if call["cost_source"] == "reported"
            else "rounding"
        )
        lines.append({"part": part, "quantity": None, "rate_usd": None, "per": None, "cost_usd": rest})
    return lines


def audit_record(workspace: Workspace, task_id: str, identity: Mapping[str, str]) -> Row:
    task = task_with_calls(workspace.store, task_id, identity)
    calls = [call | {"cost_lines": cost_lines(call)} for call in task["calls"]]
    return {"exported_at": datetime.now(UTC), "synthetic": workspace.is_demo} | task | {"calls": calls}


def set_outcome(
    workspace: Workspace,
    task_id: str,
    identity: Mapping[str, str],
    by: str,
    outcome: str,
    review: str,
    score: float | None,
    note: str,
) -> None:
    """One more fact about the task. What it leaves empty stays as it was."""
    task, now_us = find_task(workspace.store, task_id, identity), time.time_ns() // 1000
    # In the task's own trace, which is the only way to find a task that was inferred from one.
    fact = Span(
        trace_id=task["trace_id"],
        span_id=random.getrandbits(64),
        parent_id=int(task["span_id"], 16),
        role="outcome",
        started_us=now_us,
        ended_us=now_us,
        name=by,
        task_id=task_id,
    )
    fact.task_type, fact.tenant, fact.environment = (task[name] or "" for name in IDENTITY)
    fact.outcome, fact.review, fact.score, fact.outcome_note = outcome, review, score, note
    add_spans(workspace.store, [fact])
