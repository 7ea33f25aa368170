"""The five headline metrics by day through the API, against the OpenTelemetry Collector's stock ClickHouse table.

The baseline holds the same spans on the same engine, with each call's cost already among its attributes. It does no
deduplication, and is timed without HTTP.
"""

import argparse
import json
from decimal import Decimal
from typing import Any

from benchmarks.common import HOME, Running, median_ms, report, thinkmeter
from benchmarks.dataset import Dataset, dataset
from thinkmeter.vocabulary import NAME_OF
from thinkmeter_schema.store.connection import Store

# The columns that these queries touch, with the types, codecs, keys and attribute indexes of the exporter's table.
_STOCK_TABLE = """CREATE OR REPLACE TABLE otel_traces (
    Timestamp DateTime64(9) CODEC(Delta, ZSTD(3)), TraceId String CODEC(ZSTD(3)), SpanId String CODEC(ZSTD(3)),
    ParentSpanId String CODEC(ZSTD(3)), SpanName LowCardinality(String) CODEC(ZSTD(3)),
    ServiceName LowCardinality(String) CODEC(ZSTD(3)),
    SpanAttributes Map(LowCardinality(String), String) CODEC(ZSTD(3)), Duration UInt64 CODEC(T64, ZSTD(3)),
    INDEX idx_trace_id TraceId TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX idx_span_attr_key mapKeys(SpanAttributes) TYPE bloom_filter(0.01) GRANULARITY 1,
    INDEX idx_span_attr_value mapValues(SpanAttributes) TYPE bloom_filter(0.01) GRANULARITY 1,
    INDEX idx_duration Duration TYPE minmax GRANULARITY 1)
ENGINE = MergeTree PARTITION BY toDate(Timestamp) ORDER BY (ServiceName, SpanName, toDateTime(Timestamp), Timestamp)"""
_NAMES = NAME_OF | {"finish": NAME_OF["finish_word"], "cost_pico": "cost"}
_FIELDS = (
    *("task_id", "task_type", "policy_version", "tenant", "team", "user", "outcome", "operation", "provider", "model"),
    *("request_model", "response_id", "effort", "max_output_tokens", "has_output", "finish", "input_tokens"),
    *("cache_read_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens", "cost_pico"),
)


def _text(field: str) -> str:
    return f"SpanAttributes['{_NAMES[field]}']"


def _number(field: str) -> str:
    return f"toInt64OrZero({_text(field)})"


_DAY = "SELECT toDate(Timestamp, 'UTC') AS day"
_CALLS = "FROM otel_traces WHERE SpanName = 'chat'"
_ANSWERED = f"{_text('finish')} IN ('completed', 'incomplete')"
BASELINE = {
    "reasoning_token_ratio": f"{_DAY}, sum({_number('reasoning_tokens')}) / sum({_number('output_tokens')}) {_CALLS}",
    "empty_visible_output_rate": f"{_DAY}, avg({_text('has_output')} = 'false') {_CALLS} AND {_ANSWERED}",
    "incomplete_rate_by_policy": f"{_DAY}, {_text('task_type')}, {_text('policy_version')}, "
    f"avg({_text('finish')} = 'incomplete') {_CALLS} AND {_ANSWERED}",
    "p95_latency_by_effort": f"{_DAY}, {_text('effort')}, quantileDD(0.001, 0.95)(Duration) / 1e6 {_CALLS} "
    f"AND {_text('finish')} != 'error'",
    # Without a join on the task, which is right only because no generated task crosses midnight.
    "cost_per_successful_task": f"{_DAY}, sum({_number('cost_pico')}) / 1e12 / countIf({_text('outcome')} = 'success') "
    "FROM otel_traces",
}


def stock_store(data: Dataset) -> Store:
    store = Store(path=HOME / f"stock-{data.calls}-{data.end:%Y%m%d}")
    if store.rows("SHOW TABLES LIKE 'complete'"):
        return store
    store.run(_STOCK_TABLE)
    pairs = ", ".join(f"'{_NAMES[field]}', ifNull(toString({field}), '')" for field in _FIELDS)
    for select in data.selects():
        store.run(
            "INSERT INTO otel_traces SELECT fromUnixTimestamp64Micro(started_us), lower(hex(trace_id)), "
            "lower(hex(span_id)), if(parent_id = 0, '', lower(hex(parent_id))), if(role = 'call', 'chat', 'task'), "
            f"service, mapFilter((key, value) -> value != '', map({pairs})), (ended_us - started_us) * 1000 "
            f"FROM ({select}) SETTINGS max_memory_usage = 0"
        )
    store.run("OPTIMIZE TABLE otel_traces FINAL")
    store.run("CREATE TABLE complete (nothing UInt8) ENGINE = Log")
    return store


def headline(service: Running, data: Dataset, metric: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = service.get("metrics", metrics=metric, group_by="day", **data.period)["rows"]
    return rows


def _check(metric: str, ours: list[dict[str, Any]], theirs: list[list[Any]]) -> None:
    expected = {tuple(row[:-1]): row[-1] for row in theirs}
    found = {tuple(row.values())[:-1]: float(Decimal(str(row[metric]))) for row in ours}
    assert found.keys() == expected.keys(), metric
    tolerance = 0.01 if "latency" in metric else 1e-9
    assert all(abs(found[key] - value) <= tolerance * value for key, value in expected.items()), metric


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000_000)
    data = dataset(parser.parse_args().calls)
    stock = stock_store(data)
    figures: dict[str, Any] = {}
    with thinkmeter(data.path) as service:
        for metric, select in BASELINE.items():
            sql = f"{select} GROUP BY ALL SETTINGS max_memory_usage = 0"
            _check(metric, headline(service, data, metric), stock.rows(sql))
            stock_ms = median_ms(lambda sql=sql: stock.rows(sql), 3)
            our_ms = median_ms(lambda metric=metric: headline(service, data, metric), 21)
            figures[metric] = {"stock_ms": stock_ms, "ms": our_ms, "speedup": round(stock_ms / our_ms, 1)}
    stock_bytes = stock.value("SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND table = 'otel_traces'")
    our_bytes = json.loads((data.path / "built.json").read_text())["bytes"]
    report(
        calls=data.calls,
        metrics=figures,
        bytes_per_call={
            table: round(size / data.calls, 1) for table, size in our_bytes.items() if size > data.calls / 20
        }
        | {"total": round(sum(our_bytes.values()) / data.calls), "stock": round(stock_bytes / data.calls)},
        worst_speedup=min(figure["speedup"] for figure in figures.values()),
    )


if __name__ == "__main__":
    main()
