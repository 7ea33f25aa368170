"""The reader in front of every read: its limits, its scope, and reads that stay bounded."""

import ast
import base64
import csv
import io
import json
import re
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from tests.support.spans import NOON, TEST_PRICES, call, pick, span, task
from thinkmeter.fields import Span
from thinkmeter_analysis.finance.repricing import price_unpriced
from thinkmeter_dashboards.frame import PAGES, render
from thinkmeter_schema.errors import NotFound
from thinkmeter_schema.query.answers import answer
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads import (
    bills,
    calls,
    latency_sample,
    paging,
    pricing,
    search,
    task_calls,
    task_detail,
    tasks,
    usage,
)
from thinkmeter_schema.reads.orders import Order
from thinkmeter_schema.reads.presenting import present, presented_columns, presented_type
from thinkmeter_schema.reads.sources import Wanted
from thinkmeter_schema.reads.task_lists import task_list
from thinkmeter_schema.rows import Call
from thinkmeter_schema.settle import Settler
from thinkmeter_schema.settle.progress import Progress
from thinkmeter_schema.store.connection import Session
from thinkmeter_schema.store.facts import add_spans

ROOT = Path(__file__).parents[2]
SQL = re.compile(r"\b(SELECT|FROM|(PRE)?WHERE|FINAL|(GROUP|ORDER) BY|INSERT|ALTER|IS (NOT )?NULL|AND)\b")


def test_no_other_package_has_sql():
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for package in ("collector", "analysis", "dashboards", "service")
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if (isinstance(node, ast.Constant) and isinstance(node.value, str) and SQL.search(node.value))
        or (isinstance(node, ast.alias) and node.name == "literal")
    ]
    assert found == []


@pytest.fixture(scope="module")
def two_tenants(start_service):
    service = start_service(prices=TEST_PRICES)
    for tenant in ("acme", "globex"):
        parent = task(f"{tenant}-1", tenant=tenant, attributes={f"thinkmeter.tag.{tenant}": "yes"})
        service.send(parent, call(parent=parent, provider="openrouter", response_id=tenant, reasoning_tokens=5))
    bill = "generation_id,created_at,cost_total,model_permaslug\ngen-1,2026-11-10 12:00:00,1,house-model"
    assert service.http.post("/api/v1/bills", content=bill).status_code == 200
    yield service
    service.close()


def test_every_read_of_a_page_or_an_export_has_the_limits(two_tenants, monkeypatch):
    statements, raw = [], Session.raw
    two_tenants.calls()
    monkeypatch.setattr(Settler, "catch_up", lambda *_: None)
    monkeypatch.setattr(Settler, "progress", lambda _: Progress(datetime.now(UTC)))
    monkeypatch.setattr(Session, "raw", lambda self, sql, *form: statements.append(sql) or raw(self, sql, *form))
    for page in PAGES:
        assert "cannot be shown" not in str(render(two_tenants.workspace, page, "?range=all&id=acme-1"))
    for path in ("tasks/acme-1", "exports/task?id=acme-1", "exports/calls", "exports/tasks?search=acme-1"):
        assert two_tenants.http.get(f"/api/v1/{path}").status_code == 200
    reads = [sql for sql in statements if "FROM records" not in sql]
    assert len(reads) > 50
    assert [sql for sql in reads if "max_execution_time" not in sql] == []


def test_a_scope_hides_other_calls_and_tasks_from_every_read(two_tenants):
    everyone, everything = two_tenants.service.reader.exact(), Query()
    reader = everyone.limited_to({"tenant": ["acme"]})
    for metric in ("calls", "tasks"):
        for by in ((), ("level",), ("user",)):
            assert [row[metric] for row in answer(reader, everything.ask(metric, by=by))] == [1]
    assert answer(reader, everything.where({"tenant": "globex"}).ask("calls", "p95_latency_ms")) == [
        {"calls": 0, "p95_latency_ms": None}
    ]
    for rows in (
        calls.call_list(reader, everything).part(Wanted()).rows,
        latency_sample.latency_sample(reader, everything.ask(by=["level"]), latency_sample.SampleSize(5, 5, 5)).slowest,
        *calls.call_list(reader, everything).chunks(Wanted()),
        *pricing.priceable_calls(reader, everything, None, only_unpriced=False),
        task_list(reader, everything).part(Wanted()).rows,
        *task_list(reader, everything).chunks(Wanted()),
    ):
        assert [row.tenant for row in rows] == ["acme"]
    assert tasks.tag_dimensions(reader) == ["tag.acme"]
    sample = usage.Sample(everything, 1)
    (group,) = usage.ranked_groups(reader, sample, least_calls=1, least_bad_calls=1, bad_share=0, limit=10)
    assert [sums.count for sums in usage.usage_by_cap(reader, sample, [group.key])] == [1]
    day = date(2026, 11, 10)
    call_lists = {bill["id"]: [day] for bill in two_tenants.get("bills")["rows"]}
    assert {one.call_id for one in bills.openrouter_mismatches(reader, call_lists, day, day)} == {"gen-1", "acme"}
    with pytest.raises(NotFound):
        tasks.find_task(reader, "globex-1", {})
    assert task_calls.TaskCalls(reader, tasks.find_task(everyone, "globex-1", {})).in_order(0, 10) == []
    assert search.find_by_id(reader, "globex-1").matches == []


def test_without_rollups_the_detail_answers(service, monkeypatch):
    service.send(call())
    expected = service.total("calls,cost_usd,p95_latency_ms")
    for table in ("call_totals", "distributions"):
        service.store.run(f"TRUNCATE TABLE {table}")
    assert service.total("calls") == {"calls": 0}
    monkeypatch.setattr(service.service.settler, "has_rollups", False)
    assert service.total("calls,cost_usd,p95_latency_ms") == expected


def test_a_settled_answer_is_never_staler_than_it_says(service, monkeypatch):
    progress = Settler.progress

    def settle_just_before(settler):
        settler.catch_up()
        return progress(settler)

    service.send(call())
    monkeypatch.setattr(Settler, "progress", settle_just_before)
    assert pick(service.get("metrics", metrics="calls", settled=True), "rows", "pending_spans") == ([{"calls": 1}], 0)


def test_a_cursor_holds_integers_past_64_bits(service):
    service.send(*(call(output_tokens=tokens) for tokens in range(5)))
    selection = paging.Selection(service.service.reader.exact(), Call, "true")
    # As floats, these would all be equal.
    order, found, cursor = Order(number=f"toInt128('{10**30}') + output_tokens"), [], None
    for _ in range(3):
        page = selection.page(order, 2, cursor)
        found, cursor = found + [row.output_tokens for row in page.rows], page.next
    assert (found, cursor) == ([4, 3, 2, 1, 0], None)
    too_large = base64.urlsafe_b64encode(b"[%d,1,1]" % 2**127).decode()
    assert service.http.get("/api/v1/calls", params={"order": "cost", "cursor": too_large}).status_code == 400


def test_an_export_is_read_in_chunks_and_in_order_however_many_calls_share_a_moment(service, monkeypatch):
    monkeypatch.setattr(paging, "CHUNK_ROWS", 7)
    same_id = [call(at=NOON + 1, span_id=b"12345678", output_tokens=number) for number in range(20)]
    service.send(*same_id, *(call(at=NOON + hours * 3600, output_tokens=100 + hours) for hours in range(-2, 3)))
    chunks = calls.call_list(service.service.reader.exact(), Query()).chunks(Wanted())
    assert [len(chunk) for chunk in chunks] == [7, 7, 7, 4]
    rows = list(csv.DictReader(io.StringIO(service.http.get("/api/v1/exports/calls").text)))
    tokens = [int(row["output_tokens"]) for row in rows]
    assert (tokens[:3], sorted(tokens[3:-2]), tokens[-2:]) == ([98, 99, 100], list(range(20)), [101, 102])


def test_unpriced_calls_are_priced_in_chunks_even_with_too_many_models_to_list(service, monkeypatch):
    monkeypatch.setattr(paging, "CHUNK_ROWS", 4)
    monkeypatch.setattr(pricing, "MAX_RATE_GROUPS", 1)
    usual = {"provider": "openai", "input_tokens": 1000, "output_tokens": 1000}
    models, at_us = ["house-model"] * 10 + ["nobody-lists-this"], int(NOON * 1e6)
    add_spans(
        service.store,
        [
            Span(f"{number:032x}", number, at_us, at_us + 1, model=name, **usual)
            for number, name in enumerate(models, 1)
        ],
    )
    price_unpriced(service.workspace)
    assert service.total("calls,unpriced_calls,cost_usd") == {"calls": 11, "unpriced_calls": 1, "cost_usd": "0.12"}


def test_a_large_task_is_paged_by_the_api_and_whole_in_its_audit_record(service, monkeypatch):
    monkeypatch.setattr(task_detail, "MAX_PAGE_ROWS", 4)
    monkeypatch.setattr(paging, "CHUNK_ROWS", 4)
    monkeypatch.setattr("thinkmeter_analysis.tasks.audit.CHUNK_ROWS", 4)
    parent = task("big", seconds=100)
    steps = [
        span(parent=parent, at=NOON + number, task_id="big", task_type="review", kind="step", step=f"step {number}")
        for number in range(9)
    ]
    service.send(parent, *steps, *(call(parent=parent, at=NOON + n, output_tokens=n) for n in range(6)))
    service.send(*steps)
    for number in range(4):
        service.post("tasks/big/outcome", score=number)
    pages = [service.get("tasks/big")]
    while pages[-1]["next"]:
        pages.append(service.get("tasks/big", cursor=pages[-1]["next"]))
    assert [pick(page, "call_count", "step_count", "history_count") for page in pages] == [(6, 9, 5)] * 3
    assert [len(page["calls"]) for page in pages] == [4, 2, 0]
    paged = {name: [row for page in pages for row in page[name]] for name in ("calls", "steps", "history")}
    for found in (paged, json.loads(service.http.get("/api/v1/exports/task?id=big").text)):
        assert [row["output_tokens"] for row in found["calls"]] == list(range(6))
        assert [row["step"] for row in found["steps"]] == [f"step {number}" for number in range(9)]
        assert [row["score"] for row in found["history"]] == [None, 0, 1, 2, 3]
    assert service.http.get("/api/v1/tasks/big?cursor=nonsense").status_code == 400


def test_a_new_field_is_presented_by_its_declaration_alone():
    class Longer(Call):
        queue_us: int | None = None
        audio_cost_pico: int = 0
        region: str = ""

    shown = present(Longer(queue_us=1500, audio_cost_pico=10**11))
    assert (shown["queue_ms"], str(shown["audio_cost_usd"]), shown["region"]) == (1.5, "0.1", None)
    assert list(shown) == list(presented_columns(Longer)) == list(presented_type(Longer).__struct_fields__)
