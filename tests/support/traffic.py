"""Random traffic, and its figures worked out in plain Python from the definitions alone."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from tests.support.spans import call, span, task


@dataclass
class Made:
    at: float
    seconds: float
    labels: dict
    finish: str
    output: int | None
    reasoning: int | None
    has_output: bool

    @property
    def cost(self):
        return Decimal(0) if self.output is None else (1000 * Decimal(2) + self.output * Decimal(10)) / 10**6


@dataclass
class MadeTask:
    at: float
    labels: dict
    calls: list
    succeeded: bool


def generate(draw, start, length_s, tasks):
    """Spans and the truth behind them. Some tasks cross traces, some calls are reported twice, some lack our stamps."""
    spans, truth = [], []
    for number in range(tasks):
        at = round(start + draw.random() * length_s, 3)
        labels = {"tenant": draw.choice("abc"), "user": draw.choice("xy"), "policy_version": draw.choice("12")}
        outcome = draw.choice([None, None, "success", "failure"])
        kind = draw.choice(["review", "triage"])
        own = task(f"t{number}", kind, at=at, seconds=4000, outcome=outcome, **labels)
        spans.append(own)
        calls = []
        for place in range(draw.randint(1, 3)):
            finish = draw.choices(["stop", "length", "timeout", "429"], [14, 4, 1, 1])[0]
            output = draw.randint(1, 9000) if finish in ("stop", "length") else None
            reasoning = draw.choice([None, 0, output, draw.randint(0, output)]) if output else None
            level = draw.choice(["low", "high"])
            seconds = round(draw.lognormvariate(4.5 if level == "high" else 0.5, 0.6), 3) + 0.001
            all_labels = labels | {"level": level, "task_type": kind, "policy": kind}
            made = Made(
                at + 1 + 900 * place,
                seconds,
                all_labels,
                finish,
                output,
                reasoning,
                bool(output) and draw.random() < 0.8,
            )
            calls.append(made)
            spans += _report(draw, own, made)
        last = calls[-1]
        succeeded = outcome == "success" if outcome else last.finish == "stop" and last.has_output
        truth.append(MadeTask(at, calls[0].labels, calls, succeeded))
    return spans, truth


def _report(draw, own, made):
    given = {"at": made.at, "seconds": made.seconds, "effort": made.labels["level"], "has_output": made.has_output}
    given |= {"output_tokens": made.output, "reasoning_tokens": made.reasoning, "finish_word": [made.finish]}
    if made.output is None:
        given |= {"input_tokens": None, "finish_word": None, "failed": True, "error_type": made.finish}
    style = draw.choice(["stamped", "stamped", "other trace", "unstamped", "nested"])
    if style == "unstamped":
        link = span(parent=own, at=made.at, seconds=made.seconds)
        return [link, call(parent=link, **given)]
    first = call(parent=own, **given)
    if style == "other trace":
        first.trace_id, first.parent = draw.randbytes(16), None
    return [first, call(parent=first, scope="other", **given)] if style == "nested" else [first]


def _share(part, whole):
    return part / whole if whole else None


def figures(truth, group_by, zone, start=0, end=math.inf, **filters):
    """By group: calls, cost and the five headline metrics."""
    calls, tasks = defaultdict(list), defaultdict(list)
    for groups, items in ((calls, [one for made in truth for one in made.calls]), (tasks, truth)):
        for item in items:
            if start <= item.at < end and filters.items() <= item.labels.items():
                local = datetime.fromtimestamp(item.at, zone)
                hour = local.replace(minute=0, second=0, microsecond=0).isoformat()
                labels = item.labels | {"day": f"{local:%Y-%m-%d}", "month": f"{local:%Y-%m}", "hour": hour}
                groups[tuple(labels[name] for name in group_by)].append(item)
    return {key: _figures(calls[key], tasks[key]) for key in ({*calls, *tasks} if group_by else {()})}


def _figures(calls, tasks):
    paired = [one for one in calls if one.reasoning is not None]
    answered = [one for one in calls if one.finish in ("stop", "length")]
    empty = [one for one in answered if not one.has_output and (one.reasoning or one.finish == "length")]
    latencies = sorted(one.seconds * 1000 for one in calls if one.finish != "429")
    successes = sum(made.succeeded for made in tasks)
    return {
        "calls": len(calls),
        "tasks": len(tasks),
        "cost_usd": sum(one.cost for one in calls),
        "reasoning_token_ratio": _share(sum(one.reasoning for one in paired), sum(one.output for one in paired)),
        "empty_visible_output_rate": _share(len(empty), len(answered)),
        "incomplete_rate": _share(sum(one.finish == "length" for one in answered), len(answered)),
        "p95_latency_ms": latencies[-(-95 * len(latencies) // 100) - 1] if latencies else None,
        "cost_per_successful_task": _share(sum(one.cost for made in tasks for one in made.calls), successes),
    }


METRICS = ",".join(_figures([], []))


def assert_agree(rows, group_by, expected):
    assert {tuple(row[name] for name in group_by) for row in rows} == set(expected)
    for row in rows:
        for name, value in expected[tuple(row[name] for name in group_by)].items():
            if name == "p95_latency_ms" and value is not None:
                assert abs(row[name] - value) <= 0.01 * value
            elif isinstance(value, Decimal):
                # A cost that is wholly unknown is null, where the plain sum above says 0.
                assert Decimal(row[name] or 0) == value, (name, row)
            else:
                assert (row[name] == "0" and value == 0) or row[name] == value, (name, row)
