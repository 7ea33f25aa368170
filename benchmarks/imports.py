"""Seconds from starting `thinkmeter import` to exact figures, against only reading the same rows in Python."""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as arrow
from pyarrow import parquet

from benchmarks.common import report, thinkmeter

Row = dict[str, Any]
MODELS = [("openai", f"gpt-{name}") for name in ("5", "5-mini", "4o", "4o-mini", "4.1")]
MODELS += [("anthropic", "claude-sonnet-4-5"), ("anthropic", "claude-haiku-4-5"), ("gemini", "gemini-2.5-flash")]


def calls(count: int, *, shuffled: bool = False) -> Iterator[Row]:
    """Over a year."""
    draw, first = random.Random(1), datetime.now(UTC) - timedelta(days=366)
    for number in range(count):
        provider, model = draw.choice(MODELS)
        started_at = first + timedelta(days=365 * (draw.random() if shuffled else number / count))
        tokens_in, tokens_out = draw.randint(200, 20_000), draw.randint(20, 3000)
        yield {
            "id": f"{draw.getrandbits(128):032x}",
            "started_at": str(started_at),
            "ended_at": str(started_at + timedelta(seconds=draw.uniform(0.5, 40))),
            "provider": provider,
            "model": model,
            "input_tokens": tokens_in,
            "cache_read_tokens": draw.randint(0, tokens_in),
            "output_tokens": tokens_out,
            "reasoning_tokens": draw.randint(0, tokens_out),
            "user": f"user-{draw.randint(1, 5000)}",
            "team": f"team-{draw.randint(1, 12)}",
        }


def spend_log(call: Row) -> Row:
    counts = {"prompt_tokens": call["input_tokens"], "completion_tokens": call["output_tokens"]}
    details = {
        "prompt_tokens_details": {"audio_tokens": 0, "cached_tokens": call["cache_read_tokens"]},
        "completion_tokens_details": {"audio_tokens": 0, "reasoning_tokens": call["reasoning_tokens"]},
    }
    metadata = {"usage_object": counts | details, "additional_usage_values": details, "user_api_key": call["id"] * 2}
    return counts | {
        "request_id": f"chatcmpl-{call['id']}",
        "call_type": "acompletion",
        "api_key": call["id"] * 2,
        "spend": call["input_tokens"] / 1e6,
        "startTime": call["started_at"],
        "endTime": call["ended_at"],
        "model": f"{call['provider']}/{call['model']}",
        "model_group": call["model"],
        "custom_llm_provider": call["provider"],
        "end_user": call["user"],
        "team_id": call["team"],
        "metadata": json.dumps(metadata),
        "cache_hit": "None",
        "messages": json.dumps([{"role": "user", "content": "A prompt. " * 20}]),
        "status": "success",
    }


def observation(call: Row) -> Row:
    usage = {"input": call["input_tokens"] - call["cache_read_tokens"], "output": call["output_tokens"]}
    return {
        "id": call["id"][:16],
        "trace_id": call["id"],
        "type": "GENERATION",
        "start_time": datetime.fromisoformat(call["started_at"]),
        "end_time": datetime.fromisoformat(call["ended_at"]),
        "provided_model_name": call["model"],
        "model_parameters": '{"max_tokens": 3000, "reasoning_effort": "low"}',
        "usage_details": usage | {"input_cached_tokens": call["cache_read_tokens"]},
        "total_cost": call["input_tokens"] / 1e6,
        "trace_name": call["team"],
        "user_id": call["user"],
        "input": "A prompt. " * 20,
    }


def write(path: Path, rows: Iterator[Row]) -> None:
    first = list(islice(rows, 50_000))
    if path.suffix == ".parquet":
        table = arrow.Table.from_pylist(first)
        with parquet.ParquetWriter(path, table.schema) as writer:
            while first:
                writer.write_table(arrow.Table.from_pylist(first))
                first = list(islice(rows, 50_000))
        return
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            sheet = csv.DictWriter(file, first[0])
            sheet.writeheader()
            sheet.writerows(first)
            sheet.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for part in (first, rows) for row in part)


def only_read(path: Path) -> int:
    if path.suffix == ".parquet":
        return sum(len(batch.to_pylist()) for batch in parquet.ParquetFile(path).iter_batches(5000))
    with path.open(newline="") as file:
        return sum(1 for _ in (csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file)))


FILES: dict[str, Callable[[Row], Row]] = {
    "plain.csv": dict,
    "litellm.csv": spend_log,
    "litellm.jsonl": spend_log,
    "langfuse.parquet": observation,
}


def measure(path: Path, rows: int, input_tokens: int) -> dict[str, float]:
    began = time.perf_counter()
    assert only_read(path) == rows
    reading_s = time.perf_counter() - began
    with thinkmeter(path.with_name(f"store-{path.name}")) as service:
        command = [str(Path(sys.executable).with_name("thinkmeter")), "import", str(path)]
        began = time.perf_counter()
        importing = subprocess.Popen([*command, "--endpoint", str(service.http.base_url)], stdout=subprocess.DEVNULL)
        _, status, used = os.wait4(importing.pid, 0)
        (total,) = service.get("metrics", metrics="calls,input_tokens")["rows"]
        seconds = time.perf_counter() - began
        assert (status, total) == (0, {"calls": rows, "input_tokens": input_tokens}), total
        return {
            "seconds": round(seconds, 1),
            "times_only_reading": round(seconds / reading_s, 1),
            "command_cpu_s": round(used.ru_utime + used.ru_stime, 1),
            "command_memory_mb": used.ru_maxrss // 1024,
            "service_memory_mb": service.memory_mb(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--files", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--shuffled", action="store_true", help="rows in no order of time")
    given = parser.parse_args()
    input_tokens, figures = sum(call["input_tokens"] for call in calls(given.rows, shuffled=given.shuffled)), {}
    for name in given.files:
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, name), map(FILES[name], calls(given.rows, shuffled=given.shuffled)))
            figures[name] = measure(path, given.rows, input_tokens)
    report(**figures)


if __name__ == "__main__":
    main()
