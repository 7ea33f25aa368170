"""The same burst of spans, until every one can be queried, into Thinkmeter and into Arize Phoenix on SQLite."""

import argparse
import os
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing

from benchmarks.common import free_port, installed, report, running
from benchmarks.ingest import burst, decode_only
from benchmarks.load import http_sender, send_all, templates

_REQUIREMENTS = ("arize-phoenix==20.26.*", "opentelemetry-sdk<1.46")


def phoenix_burst(bodies: list[bytes], spans: int, input_tokens: int) -> float:
    port = free_port()
    with tempfile.TemporaryDirectory() as data:
        settings = {
            "WORKING_DIR": data,
            "HOST": "127.0.0.1",
            "PORT": port,
            "GRPC_PORT": free_port(),
            "TELEMETRY_ENABLED": "false",
            "ALLOW_EXTERNAL_RESOURCES": "false",
        }
        environment = os.environ | {f"PHOENIX_{name}": str(value) for name, value in settings.items()}
        with (
            running([str(installed("phoenix", *_REQUIREMENTS)), "serve"], port, env=environment),
            closing(sqlite3.connect(f"file:{data}/phoenix.db?mode=ro", uri=True)) as database,
        ):
            began = time.perf_counter()
            send_all(iter(bodies), lambda: http_sender(port))
            while database.execute("SELECT count(*) FROM spans").fetchone()[0] < spans:
                time.sleep(0.2)
            seconds = time.perf_counter() - began
            stored = "SELECT sum(json_extract(attributes, '$.gen_ai.usage.input_tokens')) FROM spans"
            assert database.execute(stored).fetchone()[0] == input_tokens
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=200_000)
    parser.add_argument("--phoenix-spans", type=int, default=10_000, help="the whole burst takes it about 25 minutes")
    given = parser.parse_args()

    def prepared(spans: int) -> tuple[list[bytes], int]:
        bodies = [template.fresh(0, 0) for template in templates(spans)]
        return bodies, decode_only(bodies)[1]

    few, few_tokens = prepared(given.phoenix_spans)
    theirs = given.phoenix_spans / phoenix_burst(few, given.phoenix_spans, few_tokens)
    same = given.phoenix_spans / burst(few, few_tokens)
    many = prepared(given.spans)
    ours = given.spans / statistics.median(burst(*many) for _ in range(3))
    report(
        phoenix_spans_per_s=round(theirs),
        same_spans_per_s=round(same),
        same_spans_speedup=round(same / theirs),
        burst_spans_per_s=round(ours),
        speedup=round(ours / theirs),
    )


if __name__ == "__main__":
    main()
