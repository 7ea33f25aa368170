"""`thinkmeter import`."""

import csv
import gzip
import json
import re
from datetime import UTC, datetime, timedelta, timezone

import pyarrow as arrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from typer.testing import CliRunner

from tests.support.crashes import crash_at
from tests.support.emitters import CONTENT, EMITTERS, exports, post, stored_text
from tests.support.spans import NOON, TEST_PRICES, assert_has, call, needs_shared_data, pick, task
from thinkmeter_analysis.tabular.cells import read_count, time_reader
from thinkmeter_collector.imports import reader
from thinkmeter_schema.upkeep import imports
from thinkmeter_service.cli import app

HEADER = "started_at,provider,model,input_tokens,output_tokens"


def run(service, *arguments, status=0):
    done = CliRunner().invoke(app, ["import", *map(str, arguments), "--endpoint", service.url], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


def undo(service, output):
    return run(service, "--undo", re.search(r"--undo (\w+)", output)[1])


def spend_log(request_id, second=0, **given):
    usage = {"prompt_tokens_details": {"cached_tokens": 500}, "completion_tokens_details": {"reasoning_tokens": 400}}
    return {
        "request_id": request_id,
        "call_type": "acompletion",
        "startTime": f"2026-11-10 12:00:{second:02}",
        "endTime": f"2026-11-10 12:00:{second + 1:02}",
        "model": "anthropic/house-model",
        "model_group": "smart",
        "custom_llm_provider": "anthropic",
        "prompt_tokens": 1000,
        "completion_tokens": 1000,
        "spend": 0.5,
        "cache_hit": "None",
        "status": "success",
        "end_user": "customer",
        "metadata": json.dumps({"usage_object": usage, "spend_logs_metadata": {"org": "acme"}}),
        "messages": "marmalade\n" * 20_000,
    } | given


def write(path, rows):
    if path.suffix == ".parquet":
        parquet.write_table(arrow.Table.from_pylist(rows), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps({"data": rows}, indent=1))
    elif ".jsonl" in path.suffixes:
        text = "".join(json.dumps(row) + "\n" for row in rows).encode()
        path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    else:
        with path.open("w", newline="") as file:
            sheet = csv.DictWriter(file, rows[0])
            sheet.writeheader()
            sheet.writerows(rows)
    return path


def test_spend_logs_give_the_same_calls_from_each_kind_of_file_and_count_once(serve, tmp_path):
    sources = [{"instrumentation": "import.litellm", "attributes": {"tenant": "metadata.spend_logs_metadata.org"}}]
    service = serve(prices=TEST_PRICES, sources=sources, timezone="Asia/Tokyo")
    error = json.dumps({"error_information": {"error_code": "429", "error_class": "RateLimitError"}})
    rows = [
        spend_log("a"),
        spend_log("a_cache_hit1798874661.5", 10, cache_hit="True", spend=0.0),
        spend_log("b", 20, model="anthropic/unlisted"),
        spend_log("c", 30, status="failure", prompt_tokens=0, completion_tokens=0, spend=0.0, metadata=error),
        spend_log("d", 40, call_type="call_mcp_tool"),
    ]
    files = [write(tmp_path / f"logs.{kind}", rows) for kind in ("csv", "jsonl", "jsonl.gz", "json", "parquet")]
    # 500 tokens at $2, 500 cached at $0.20 and 1,000 of output at $10, for each million; and LiteLLM's $0.50.
    assert run(service, "--dry-run", *files).count("Would import 3 calls, costing $0.5111") == 5
    assert (service.calls(), service.get("imports")["rows"]) == ([], [])
    run(service, *files)
    assert "imported before" in run(service, files[0])
    known, guessed, failed = service.calls()
    assert_has(known, cost_usd="0.0111", cost_source="contract", started_at="2026-11-10T12:00:00Z", latency_ms=1000)
    assert_has(known, model="house-model", reasoning_tokens=400, tenant="acme", user="customer", response_id="a")
    assert_has(guessed, cost_usd="0.5", cost_source="estimate", unpriced_parts=["stated"])
    assert_has(failed, finish="error", http_status=429, input_tokens=None, cost_usd="0")
    assert "marmalade" not in stored_text(service)
    assert "logs.parquet" in run(service, "--list")


@pytest.mark.on_server
def test_an_import_overlaps_live_calls_and_other_imports_and_can_be_undone(service, tmp_path):
    def seen_by_the_application(response_id, second):
        return call(scope="thinkmeter", parent=work, request_model="smart", response_id=response_id, at=NOON + second)

    def figures():
        return service.total("calls,cost_usd,tasks,unpriced_calls")

    work = task("1")
    service.send(work, seen_by_the_application("a", 0))
    alone = figures()
    first = run(service, write(tmp_path / "1.jsonl", [spend_log("a"), spend_log("b", 10), spend_log("c", 20)]))
    second = run(service, write(tmp_path / "2.jsonl", [spend_log("c", 20), spend_log("d", 30)]))
    service.send(seen_by_the_application("d", 30))
    assert figures() == {"calls": 4, "cost_usd": "0.0444", "tasks": 1, "unpriced_calls": 0}
    assert service.get("tasks/1")["cost_usd"] == "0.0222"
    undo(service, first)
    assert [pick(row, "response_id", "model") for row in service.calls()] == [
        *(("a", "smart"), ("c", "house-model"), ("d", "house-model"))
    ]
    undo(service, second)
    assert figures() == alone | {"calls": 2, "unpriced_calls": 2}
    run(service, tmp_path / "1.jsonl")
    assert figures() == {"calls": 4, "cost_usd": "0.0333", "tasks": 1, "unpriced_calls": 1}
    assert service.get("progress")["pending_spans"] == 0


@pytest.mark.parametrize("write_number", [4, 11])
def test_an_undo_that_was_cut_off_is_finished(service, tmp_path, write_number):
    (tmp_path / "calls.csv").write_text(f"{HEADER},task_id\n2026-11-10,openai,house-model,1000,1000,7\n")
    run(service, tmp_path / "calls.csv")
    service.send(call())
    (record,) = imports.listed(service.store)
    with crash_at(write_number) as crashed:
        imports.undo(service.store, service.service.settler, record.id, "")
    imports.finish_undoing(service.store, service.service.settler)
    assert crashed
    assert service.total("calls,cost_usd,tasks") == {"calls": 1, "cost_usd": "0.012", "tasks": 0}


@needs_shared_data
def test_litellms_real_logs_are_the_calls_of_its_real_spans(service):
    post(service, *exports(EMITTERS / "litellm/normal.traces.pb", "proxy")[0])
    run(service, *sorted((EMITTERS / "litellm-exports").iterdir()))
    post(service, *exports(EMITTERS / "litellm/cache_hit.traces.pb", "proxy")[0])
    assert [pick(row, "cost_usd", "reports") for row in service.calls()] == [("0.02139075", 2), ("0.0024085", 2)]
    assert [text for text in CONTENT if text in stored_text(service)] == []


def test_langfuse_observations_in_parquet_and_the_tables_export(service, tmp_path):
    live = call(scope="langfuse-sdk", provider="openai")
    usage = {"input": 500, "input_cached_tokens": 500, "output": 600, "output_reasoning_tokens": 400, "total": 2000}
    generation = {
        "id": "legacy-id",
        "trace_id": "trace-1",
        "type": "GENERATION",
        "start_time": datetime(2026, 11, 10, 11, tzinfo=UTC).replace(tzinfo=None),
        "provided_model_name": "openai/house-model",
        "model_parameters": '{"max_tokens": 1000, "reasoning_effort": "high"}',
        "usage_details": usage,
        "trace_name": "summary",
        "user_id": "customer",
        "input": "marmalade",
    }
    sent_too = {
        "id": live.span_id.hex(),
        "trace_id": live.trace_id.hex(),
        "start_time": generation["start_time"] + timedelta(hours=1),
    }
    table = arrow.Table.from_pylist([generation, generation | sent_too, generation | {"id": "2", "type": "AGENT"}])
    as_map = arrow.array([list(usage.items())] * 3, arrow.map_(arrow.string(), arrow.uint64()))
    parquet.write_table(table.set_column(6, "usage_details", as_map), tmp_path / "blob.parquet")
    from_table = {
        "id": "legacy-id",
        "traceId": "trace-1",
        "type": "GENERATION",
        "startTime": '"2026-11-10T11:00:00.000Z"',
    }
    write(tmp_path / "table.csv", [from_table | {"model": "gpt-5", "usageDetails": json.dumps(usage)}])
    service.send(live)
    assert "Imported 2 calls" in run(service, tmp_path / "blob.parquet", tmp_path / "table.csv")
    imported, both = service.calls()
    assert_has(imported, input_tokens=1000, output_tokens=1000, cost_usd="0.0111", finish="incomplete", effort="high")
    assert_has(imported, task_id="trace-1", task_type="summary", user="customer", latency_ms=None)
    assert_has(both, cost_usd="0.012", reports=1)


def test_a_plain_file_as_a_spreadsheet_saves_it(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_ROWS", 2)
    service = serve(prices=TEST_PRICES, timezone="Europe/Berlin")
    (tmp_path / "calls.csv").write_text(
        "Our calls;;\n\nStarted At;Provider;MODEL;Input tokens;Output tokens;Reported cost (USD);Tenant;Remark\n"
        + "03.04.2026 10:00;OpenAI;house-model;1.000;1.000;;=1+1;heron\n;;;;;;;\n" * 2
        + "13.05.2026 10:00;openai;house-model;5;5;1,25;null;\n",
        encoding="utf-8-sig",
    )
    assert "columns that are not read: remark" in run(service, tmp_path / "calls.csv")
    assert [pick(row, "started_at", "cost_usd", "cost_source", "tenant") for row in service.calls()] == [
        *[("2026-04-03T08:00:00Z", "0.012", "contract", "=1+1")] * 2,
        ("2026-05-13T08:00:00Z", "1.25", "reported", "null"),
    ]


def test_rows_with_only_a_start_meet_their_live_calls_and_zeros_are_not_a_price(service, tmp_path):
    rows = [
        f"2026-11-10 12:{minute}:00 GMT+0000,openai,house-model,1000.000,1000.000,NULL\n" for minute in ("00", "30")
    ]
    (tmp_path / "calls.csv").write_text(f"{HEADER},error_type\n{''.join(rows)}")
    image = spend_log("i", 9, call_type="aimage_generation", prompt_tokens=0, completion_tokens=0, metadata="{}")
    service.send(call(seconds=40, response_id="a"))
    service.calls()
    run(service, tmp_path / "calls.csv", write(tmp_path / "logs.jsonl", [image]))
    service.send(call(seconds=40, at=NOON + 1800.5))
    assert [pick(row, "cost_usd", "reports", "error_type") for row in service.calls()] == [
        *(("0.012", 2, None), ("0.5", 1, None), ("0.012", 2, None))
    ]


def test_our_own_export_and_the_types_of_pandas_and_spark_add_nothing_twice(serve, tmp_path):
    service = serve(prices=TEST_PRICES, timezone="Asia/Tokyo")
    service.send(call(), call(reported_cost_usd="0.5", at=NOON + 60))
    (tmp_path / "own.csv").write_bytes(service.http.get("/api/v1/exports/calls?format=csv").content)
    row = {"started_at": datetime(2026, 11, 11, tzinfo=UTC), "model": "m", "input_tokens": 1.0, "output_tokens": 1}
    table = arrow.Table.from_pylist([row | {"tenant": 1001.0, "duration_ms": timedelta(seconds=2)}])
    parquet.write_table(table, tmp_path / "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    parquet.write_table(table, tmp_path / "pandas.parquet")
    assert "3 calls, 1 more" in run(
        service, *(tmp_path / name for name in ("own.csv", "pandas.parquet", "spark.parquet"))
    )
    assert_has(service.calls()[-1], started_at="2026-11-11T00:00:00Z", tenant="1001", latency_ms=2000)


def test_a_refusal_names_the_row_and_the_cause_and_the_mended_file_adds_the_rest(service, tmp_path):
    good, file = "2026-11-10 12:00,openai,house-model,1000,1000\n", tmp_path / "calls.csv"
    bad = [good.replace("1000", "many", 1), good.replace("2026-11-10", "03/04/2026"), good.replace("2026", "2003")]
    bad += [good.replace("1000", "1,000"), '"never closed']
    file.write_text(f"{HEADER}\n{good}{''.join(bad)}")
    output = run(service, file, status=1)
    for cause in (
        "row 3: input_tokens is not a whole",
        "row 4: started_at could be day first",
        "row 5: the call starts",
    ):
        assert cause in output
    assert "row 6: it has more cells" in output and "Row 7 cannot be read" in output
    assert service.total("calls") == {"calls": 1}
    file.write_text(f"{HEADER}\n{good * 4}")
    assert "4 calls, 3 more than before" in run(service, file)
    assert service.total("calls") == {"calls": 4}
    for content, cause in [
        (b"", "The file is empty"),
        (f"{HEADER}\n{good.replace('12:00', '12:00 PST')}".encode(), "Write its offset"),
        (b"a,b\n1,2\n", "the columns of LiteLLM"),
        (b"started_at,model,input_tokens\n", "no column output_tokens"),
        (f"{HEADER}\n".encode("utf-16"), "not UTF-8"),
        (gzip.compress(f"{HEADER}\n{good}".encode())[:-12], "cut short"),
        (b"PAR1 and no more", "Parquet file is damaged"),
        (b'{"started_at": "2026-11-10", "model": "m"}\n{"started\n', "row 2: it is not a valid JSON object"),
    ]:
        file.write_bytes(content)
        assert cause in run(service, file, "--dry-run", status=1)


@given(st.integers(1_420_070_400_000, 4_000_000_000_000), st.integers(-11, 12))
def test_a_time_is_the_same_however_it_is_written(time_ms, offset_hours):
    zone = timezone(timedelta(hours=offset_hours))
    moment = (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=time_ms)).astimezone(zone)
    spellings = [moment.isoformat(), f"{moment:%Y-%m-%d %H:%M:%S.%f}", f"{moment:%d/%m/%Y %I:%M:%S.%f %p}"]
    spellings += [
        f"{moment:%a %b %d %Y %H:%M:%S.%f GMT%z}",
        time_ms,
        time_ms * 10**6,
        f"{time_ms // 1000}.{time_ms % 1000:03}",
    ]
    assert set(map(time_reader(lambda: "dmy", zone), spellings)) == {time_ms * 1000}


@given(st.integers(0, 10**9), st.sampled_from(",. '\u00a0"))
def test_a_count_is_the_same_however_it_is_written(count, mark):
    assert set(map(read_count, (count, float(count), str(count), f"{count}.0", f"{count:,}".replace(",", mark)))) == {
        count
    }
