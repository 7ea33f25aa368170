"""Advice, comparisons, bills and pages with very many task types, models and tenants, against a hundredth of them."""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from benchmarks.common import Running, median_ms, report, thinkmeter
from benchmarks.dataset import Dataset
from benchmarks.scale import pages

_DAYS = 20
_BUSY_TYPES, _BUSY_CALLS = 20, 400
_PAGES = ("", "cost", "statements", "bills", "latency", "tasks", "policies", "advisor", "calls", "quality")
_ROUTES = {
    "advice": {},
    "policies": {},
    "comparison": {"group_by": "task_type"},
    "comparison/decision": {},
    "reconciliation": {},
}


def calls(names: int, end: datetime) -> Iterator[dict[str, Any]]:
    """One call for each name, and a few task types with enough calls to judge, of which half are cut off."""
    for number in range(names + _BUSY_TYPES * _BUSY_CALLS):
        name = f"rare-{number}" if number < names else f"busy-{number % _BUSY_TYPES}"
        is_cut_off = number >= names and number // _BUSY_TYPES % 2
        yield {
            "id": number,
            "started_at": (end - timedelta(days=_DAYS) * (number * 0.618 % 1)).isoformat(),
            "duration_ms": 2000,
            "provider": "openai",
            "model": name,
            "input_tokens": 1000,
            "output_tokens": 1000 if is_cut_off else 500,
            "max_output_tokens": 1000,
            "finish": "length" if is_cut_off else "stop",
            "reported_cost_usd": "0.01",
            "task_id": number,
            "task_type": name,
            "tenant": name,
            "policy_version": 1 + number // (2 * _BUSY_TYPES) % 2,
        }


def command_s(service: Running, *arguments: object) -> float:
    command = [Path(sys.executable).with_name("thinkmeter"), *arguments, "--endpoint", service.http.base_url]
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - began


def measure(names: int, folder: Path) -> dict[str, float]:
    end = datetime.now(UTC) - timedelta(minutes=5)
    rows = list(calls(names, end))
    with (folder / "calls.csv").open("w", newline="") as file:
        sheet = csv.DictWriter(file, rows[0])
        sheet.writeheader()
        sheet.writerows(rows)
    days = sorted({row["started_at"][:10] for row in rows})
    (folder / "bill.csv").write_text("date,amount\n" + "".join(f"{day},1\n" for day in days))
    with thinkmeter(folder / "store") as service:
        command_s(service, "import", folder / "calls.csv")
        command_s(service, "reconcile", folder / "bill.csv")
        assert len(service.get("advice")["advice"]) >= _BUSY_TYPES
        assert float(service.get("reconciliation")["accounts"][0]["measured_usd"]) == len(rows) / 100
        found = {
            route: median_ms(lambda route=route, asked=asked: service.get(route, **asked), 3)
            for route, asked in _ROUTES.items()
        }
        found |= {
            f"{name} command": median_ms(lambda name=name: command_s(service, name), 3)
            for name in ("advise", "compare")
        }
        drawn = pages(service, Dataset(folder, len(rows), end), _PAGES)
        sizes = [len(service.http.get(f"/ui/_page/{name}?by=tenant").content) for name in _PAGES]
        print(f"With {names:,} names, the largest page sends {max(sizes):,} bytes")
        assert max(sizes) < 2_000_000
        return found | {f"{name} page": ms for name, ms in drawn.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--names", type=int, default=100_000)
    most = parser.parse_args().names
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        few, many = measure(most // 100, Path(small)), measure(most, Path(large))
    report(
        **{name: {"few_ms": few[name], "many_ms": ms, "times": round(ms / few[name], 1)} for name, ms in many.items()}
    )


if __name__ == "__main__":
    main()
