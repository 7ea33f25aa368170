"""Lookups, pages, finance and alerts on a large store, and the headline metrics against a store a tenth its size."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from playwright.sync_api import sync_playwright

from benchmarks.common import HOME, Running, median_ms, report, thinkmeter
from benchmarks.dataset import Dataset, dataset
from benchmarks.load import BATCH_SPANS, Stream, http_sender, send_all, templates
from benchmarks.query import BASELINE, headline
from tests.support.browser import DRAWN

PAGES = ("", "cost", "statements", "latency", "alerts", "tasks", "task", "policies", "advisor", "calls", "quality")


@contextmanager
def scratch_copy(data: Dataset) -> Iterator[Path]:
    """Stored parts never change, so hard links make a copy that ingest can write to without spoiling the original."""

    def link_parts(source: str, target: str) -> None:
        is_part = "store" in Path(source).parts and Path(source).parent.name.count("_") >= 3
        Path(target).hardlink_to(source) if is_part else shutil.copy2(source, target)

    with tempfile.TemporaryDirectory(dir=HOME) as scratch:
        yield shutil.copytree(data.path, Path(scratch) / "data", symlinks=True, copy_function=link_parts)


def lookups(service: Running, data: Dataset, **freshness: bool) -> dict[str, float]:
    """Each run asks about another tenant, user or task, so that none is answered from what the last one read."""
    numbers, period = cycle(range(7, 1000, 13)), data.period | freshness
    half = {"from": (data.start + timedelta(hours=12)).isoformat(), "to": (data.end - timedelta(hours=12)).isoformat()}
    month = f"{data.start + timedelta(15):%Y-%m}"

    def worst_chart(chosen: Callable[[], dict[str, str]]) -> float:
        return max(
            median_ms(lambda name=name: service.get("metrics", metrics=name, group_by="day", **period | chosen()), 3)
            for name in BASELINE
        )

    found = {
        "one_tenant": worst_chart(lambda: {"tenant": f"tenant-{next(numbers)}"}),
        "one_user": worst_chart(lambda: {"user": f"user-{next(numbers)}"}),
        "one_model": worst_chart(lambda: {"model": "gpt-5.5"}),
        "half_days": worst_chart(lambda: half),
        "dearest_100_tasks": median_ms(lambda: service.get("tasks", order="cost", limit=100, **period), 3),
        "task_by_id": median_ms(
            lambda: service.get(f"tasks/case-{next(numbers) * data.calls // 2000}", **freshness), 3
        ),
        "page_of_calls": median_ms(lambda: service.get("calls", limit=100, **period), 3),
    }
    return (
        found
        if freshness
        else found | {"statement": median_ms(lambda: service.get(f"statements/{month}", by="tenant"), 3)}
    )


def pages(service: Running, data: Dataset, names: tuple[str, ...]) -> dict[str, float]:
    """From opening the address to the last chart, with the browser's cache warm, on the same two cores."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def draw(name: str) -> None:
            asked = {"id": "case-7"} if name == "task" else data.period
            page.goto(f"{service.http.base_url}/ui/{name}?{urlencode(asked)}")
            page.wait_for_function(DRAWN, polling=20, timeout=120_000)
            assert not page.locator(".problem").count(), name

        return {name or "overview": median_ms(lambda name=name: draw(name), 3) for name in names}


def during_ingest(service: Running, data: Dataset) -> dict[str, Any]:
    stream, began = Stream(templates(100_000), 600), time.perf_counter()
    sending = threading.Thread(target=send_all, args=(stream, lambda: http_sender(service.port)))
    sending.start()
    time.sleep(10)
    try:
        found = lookups(service, data, settled=True) | pages(service, data, ("",))
    finally:
        stream.stop()
        sending.join()
    return found | {"spans_per_s": round(stream.bodies * BATCH_SPANS / (time.perf_counter() - began))}


def _time_rules(path: str, calls: str) -> None:
    """In a process of its own, with the clock set to the end of the data."""
    from thinkmeter_analysis.alerts.settings import DEFAULT_RULES
    from thinkmeter_schema.store.connection import Store
    from thinkmeter_service.config import Config
    from thinkmeter_service.service import Service

    groups = (["level"], ["model"], ["policy", "policy_version"], ["tenant"], [])
    metrics = ("p95_latency_ms", "incomplete_rate", "empty_visible_output_rate", "cost_usd", "timeout_rate")
    shapes = product(("5m", "10m", "30m", "1h"), metrics, groups)
    rules: list[dict[str, Any]] = [
        {"metric": name, "group_by": by, "window": window, "above": 1e9}
        for window, name, by in islice(shapes, 95 - len(DEFAULT_RULES))
    ]
    for rule in rules[::9]:
        rule |= {"kind": "baseline", "baseline": "last_week"}
    rules += [{"kind": "latency_objective", "latency_ms": 90_000 + step, "objective": 0.9} for step in range(3)]
    rules += [{"kind": "silent"}, {"kind": "budget", "forecast": True}]
    alerting = {"rules": [rule | {"name": f"rule-{number}"} for number, rule in enumerate(rules)]}
    config = Config.model_validate({"alerting": alerting, "budgets": [{"team": "team-1", "monthly_usd": 10**9}]})
    service, end = Service(Store(path=Path(path)), config), dataset(int(calls)).end
    minutes = cycle(range(5, 60))
    print(median_ms(lambda: service.evaluator.evaluate(end - timedelta(minutes=next(minutes))), 3))
    assert len(config.alerting.all_rules) == 100 and not service.evaluator.failed_evaluations
    service.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000_000)
    parser.add_argument("--time-rules", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.time_rules:
        _time_rules(given.time_rules, given.calls)
        return
    small, large = dataset(given.calls // 10), dataset(given.calls)
    figures: dict[str, Any] = {"calls": large.calls}
    with scratch_copy(large) as copy:
        with thinkmeter(small.path) as tenth, thinkmeter(copy) as service:
            assert service.get("metrics", metrics="calls")["rows"] == [{"calls": large.calls}]
            pairs = ((tenth, small), (service, large))
            times = {
                name: [median_ms(lambda pair=pair, name=name: headline(*pair, name), 21) for pair in pairs]
                for name in BASELINE
            }
            figures |= {"start_up_s": round(service.start_up_s, 1), "headline_ms_small_and_large": times}
            figures["worst_growth"] = round(max(slow / quick for quick, slow in times.values()), 2)
            figures["lookups_ms"], figures["pages_ms"] = lookups(service, large), pages(service, large, PAGES)
            figures["peak_memory_mb"] = service.memory_mb()
        command = [sys.executable, "-m", "benchmarks.scale", "--calls", str(large.calls), "--time-rules", str(copy)]
        figures["hundred_rules_ms"] = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        print(json.dumps(figures), file=sys.stderr, flush=True)
        with thinkmeter(copy) as service:
            figures["during_ingest_ms"] = during_ingest(service, large)
            figures["peak_memory_during_ingest_mb"] = service.memory_mb()
    report(**figures)


if __name__ == "__main__":
    main()
