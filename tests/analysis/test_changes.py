"""Planted incidents: which group is blamed, and when none is."""

import math
import random
from collections import Counter, defaultdict
from datetime import UTC, datetime

import pytest

from tests.support.spans import NOON, assert_has, call
from thinkmeter_analysis.changes.causes import is_widespread, main_cause
from thinkmeter_analysis.changes.contrasts import Contrast
from thinkmeter_analysis.changes.evidence import worst_run
from thinkmeter_analysis.changes.series import SERIES
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.changes import Counts, Pair, Split
from thinkmeter_schema.reads.latency_sample import SampleSize, latency_sample

SECONDS = {"quick": 1, "middling": 2, "other": 2, "slow": 8}
PROVIDERS = {"quick": "openai", "slow": "openai", "middling": "anthropic", "other": "anthropic"}
P95, ERRORS = "p95_latency_ms", "error_rate"


def traffic(chance, metric, count, weights=(4, 3, 2, 1), slower=lambda one: 1, failing=lambda one: 0.01):
    """Each call, with its bin of latency or whether it failed."""
    for model in chance.choices(list(SECONDS), weights, k=count):
        one = {"model": model, "provider": PROVIDERS[model], "task_type": chance.choice("xyz")}
        one["tenant"] = f"t{chance.randrange(10)}"
        seconds = SECONDS[model] * slower(one) * chance.lognormvariate(0, 0.4)
        yield one, round(math.log(seconds * 1e6, 1.015)) if metric == P95 else int(chance.random() < failing(one))


def blamed(metric, seed, count=2000, usually=None, **changed):
    chance, series = random.Random(seed), SERIES[metric]
    sides = list(traffic(chance, metric, count, **usually or {})), list(traffic(chance, metric, count, **changed))
    contrast = Contrast(*(Counter(number for _, number in side) for side in sides))
    if not contrast.is_clear(series):
        return "no change"
    limit = contrast.last_good_bin(series)

    def counts(numbers):
        return Counts(len(numbers), sum(n > limit for n in numbers), sum(numbers), sum(n * n for n in numbers))

    splits = {}
    for dimension in ("model", "provider", "task_type", "tenant"):
        groups = defaultdict(lambda: ([], []))
        for place, side in enumerate(sides if contrast.is_rise(series) else sides[::-1]):
            for one, number in side:
                groups[one[dimension]][place].append(number)
        pairs = {name: Pair(*map(counts, group)) for name, group in groups.items()}
        whole = Pair(*(sum((getattr(p, side) for p in pairs.values()), Counts()) for side in ("before", "after")))
        splits[dimension] = Split(whole, pairs, len(pairs))
    if cause := main_cause(splits, is_latency=metric == P95):
        return cause.kind, cause.dimension, *sorted(cause.groups)
    return "widespread" if is_widespread(splits, is_latency=metric == P95) else "unclear"


def only(dimension, names, value, otherwise):
    return lambda one: value if one[dimension] in names.split() else otherwise


PLANTED = {
    "one model slows": (P95, {"slower": only("model", "middling", 8, 1)}, ("own", "model", "middling")),
    "the slowest model slows": (P95, {"slower": only("model", "slow", 2, 1)}, ("own", "model", "slow")),
    "a provider slows": (P95, {"slower": only("provider", "anthropic", 8, 1)}, ("own", "provider", "anthropic")),
    "a task type slows": (P95, {"slower": only("task_type", "y", 6, 1)}, ("own", "task_type", "y")),
    "a model recovers": (P95, {"usually": {"slower": only("model", "other", 9, 1)}}, ("own", "model", "other")),
    "one tenant errors": (ERRORS, {"failing": only("tenant", "t3", 0.6, 0.01)}, ("own", "tenant", "t3")),
    "two tenants error": (ERRORS, {"failing": only("tenant", "t3 t7", 0.6, 0.01)}, ("own", "tenant", "t3", "t7")),
    "the mix shifts to a slow model": (P95, {"weights": (2, 2, 1, 5)}, ("mix", "model", "slow")),
    "the mix shifts away": (P95, {"usually": {"weights": (2, 2, 1, 5)}}, ("mix", "model", "slow")),
    "a slow model is new": (P95, {"usually": {"weights": (4, 3, 2, 0)}}, ("mix", "model", "slow")),
    "everything slows alike": (P95, {"slower": lambda one: 2}, "widespread"),
    "everything slows a little": (P95, {"slower": lambda one: 1.6}, "widespread"),
    "everything errors alike": (ERRORS, {"failing": lambda one: 0.2}, "widespread"),
    "every error rate is five times higher": (
        ERRORS,
        {"usually": {"failing": only("model", "slow", 0.15, 0.01)}, "failing": only("model", "slow", 0.75, 0.05)},
        "widespread",
    ),
    "latency is the same": (P95, {}, "no change"),
    "errors are the same": (ERRORS, {}, "no change"),
    "too few calls": (P95, {"count": 12, "slower": only("model", "quick", 50, 1)}, "no change"),
}


@pytest.mark.parametrize(("metric", "planted", "expected"), PLANTED.values(), ids=PLANTED)
def test_what_was_planted_is_found(metric, planted, expected):
    assert [blamed(metric, seed, **planted) for seed in range(3)] == [expected] * 3


def test_a_model_with_nearly_all_calls_is_not_blamed_when_the_others_are_too_few_to_compare():
    thin = {"weights": (1000, 1, 1, 1)}
    assert blamed(P95, 0, usually=thin, slower=lambda one: 3, **thin) in ("unclear", "widespread")


def test_the_worst_run_of_steps_must_stand_out():
    assert worst_run([Counts(100, bad) for bad in (1, 0, 2, 30, 8, 40, 1, 0)]) == range(3, 6)
    assert worst_run([Counts(100, bad) for bad in (1, 0, 2, 5, 4, 1, 1, 0)]) is None
    assert worst_run([]) is worst_run([Counts(100, 90)]) is None


def moment(hours):
    return datetime.fromtimestamp(NOON + hours * 3600, UTC)


def test_the_api_names_the_cause_and_its_hours_and_the_sample_covers_the_range(service):
    def hourly(hour, model, tenant):
        is_slow, fails = model == "b" and 2 <= hour < 5, tenant == "acme" and hour >= -12
        error = {"failed": True, "finish_word": None, "error_type": "500"} if fails else {}
        return call(at=NOON + hour * 3600, seconds=20 if is_slow else 1, request_model=model, tenant=tenant, **error)

    hours = [-100, -80, -60, -40, -30, -20, *range(-12, 12)]
    service.send(*(hourly(hour, model, tenant) for hour in hours for model in "ab" for tenant in ("acme", *"uvwxy")))
    latency, errors, timeouts = service.get("changes", from_="2026-11-10", to="2026-11-11")["rows"]
    assert latency["sentence"] == (
        "p95 latency rose to 20.0 s during 10 Nov 2026 14:00 to 16:01, against 1.0 s in the rest of the range. "
        "Model b accounts for nearly all of the change: its p95 latency went from 1.0 s to 20.0 s."
    )
    assert (errors["verdict"], timeouts["verdict"]) == ("too few calls", "too few calls")
    week = {"from_": "2026-11-04", "to": "2026-11-11"}
    latency, errors, _ = service.get("changes", **week)["rows"]
    assert_has(errors, verdict="rose", before=0, after=pytest.approx(1 / 6))
    assert_has(errors["cause"], dimension="tenant", groups=["acme"], kind="own", before=0, after=1, explained=1)
    (steady,) = service.get("changes", metrics="error_rate", from_=moment(0), to=moment(12))["rows"]
    assert steady["sentence"] == "Error rate shows no clear change: 16.7%, against 16.7% in the period before."
    (thin,) = service.get("changes", metrics="error_rate", from_=moment(0), to=moment(1))["rows"]
    assert thin["sentence"] == (
        "Error rate is 16.7%. There are too few calls to tell if it changed: 12 calls, and 12 in the period before."
    )
    assert "Unknown metric" in service.http.get("/api/v1/changes?metrics=calls").json()["detail"]

    by_model = Query(group_by=["model"], apart=[("a",), ("b",)])
    sample = latency_sample(service.workspace.reader, by_model, SampleSize(15, 3, 60))
    assert [one.group for one in sample.slowest_of_each] == ["a"] * 3
    assert [(one.group, one.latency_us) for one in sample.slowest] == [("b", 20_000_000)] * 15
    assert (sample.total, {one.latency_us for one in sample.others}) == (6 * 12 + 24 * 10, {1_000_000})
    assert 35 < len(sample.others) < 85
    assert len({one.started_us for one in sample.others}) > 20
    whole = latency_sample(service.workspace.reader, by_model, SampleSize(15, 3, 500))
    assert len(whole.slowest + whole.slowest_of_each + whole.others) == whole.total


def test_timeouts_do_not_crowd_slow_answers_out_of_the_sample(service):
    timeout = {"finish_word": ["timeout"], "input_tokens": None, "output_tokens": None, "seconds": 30}
    service.send(*(call(**timeout) for _ in range(20)), *(call(seconds=n) for n in range(1, 21)))
    service.calls()
    by_model = Query(group_by=["model"], apart=[("house-model",)])
    sample = latency_sample(service.workspace.reader, by_model, SampleSize(2, 3, 1))
    assert [one.latency_us // 10**6 for one in sample.slowest] == [30, 30, 20, 19]
    assert [one.latency_us // 10**6 for one in sample.slowest_of_each] == [30, 18]
