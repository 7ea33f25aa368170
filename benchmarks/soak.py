"""Ingest with resends, pages in a browser and alerts, all at once and for long: totals exact, memory flat."""

import argparse
import shutil
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.common import report, thinkmeter
from benchmarks.ingest import decode_only
from benchmarks.load import BATCH_SPANS, Stream, http_sender, send_all, templates
from benchmarks.scale import DRAWN, PAGES

_CONFIG = """
[alerting]
interval = "5s"

[[alerting.rules]]
name = "slow"
metric = "p95_latency_ms"
group_by = ["level"]
above = 1000
window = "2m"
"""
_CLIENTS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--spans-per-s", type=int, default=2000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        (config := Path(scratch) / "thinkmeter.toml").write_text(_CONFIG)
        with thinkmeter(Path(scratch) / "data", "--config", str(config)) as service:
            input_tokens, memory_mb = [], []

            def paced() -> Callable[[bytes], None]:
                send = http_sender(service.port)

                def send_and_wait(body: bytes) -> None:
                    input_tokens.append(decode_only([body])[1])
                    for _ in range(1 if len(input_tokens) % 10 else 2):
                        send(body)
                    time.sleep(_CLIENTS * BATCH_SPANS / given.spans_per_s)

                return send_and_wait

            stream = Stream(templates(30_000), given.minutes * 60)
            sending = threading.Thread(target=send_all, args=(stream, paced, _CLIENTS))
            sending.start()
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            names = cycle(name for name in PAGES if name != "task")
            while sending.join(5) or sending.is_alive():
                page.goto(f"{service.http.base_url}/ui/{next(names)}", timeout=120_000)
                page.wait_for_function(DRAWN, polling=100, timeout=120_000)
                memory_mb.append(service.memory_mb("RssAnon"))
            (total,) = service.get("metrics", metrics="calls,input_tokens")["rows"]
            assert total == {"calls": stream.calls, "input_tokens": sum(input_tokens)}, total
            quarter = len(memory_mb) // 4
            report(
                calls=stream.calls,
                pages_drawn=len(memory_mb),
                alerts=len(service.get("alerts")["alerts"]),
                memory_mb_by_quarter=[statistics.median(memory_mb[n * quarter :][:quarter]) for n in range(4)],
                peak_memory_mb=service.memory_mb(),
            )


if __name__ == "__main__":
    main()
