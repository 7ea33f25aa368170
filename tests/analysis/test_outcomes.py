"""Outcomes that come late, a task's audit record, and the same answers in a terminal."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import thinkmeter
from tests.support.providers import JSON
from tests.support.spans import NOON, TEST_PRICES, assert_has, call, pick, span, task

FIGURES = "cost_per_successful_task,all_in_cost_per_successful_task,human_review_rate,mean_score"


def test_a_late_outcome_moves_the_metrics_and_keeps_its_history(serve, tmp_path):
    service = serve(prices=TEST_PRICES, review_cost_usd={"review": "1.5"})
    tasks = [task(name, tenant="acme") for name in "12"]
    service.send(*tasks, *(call(parent=parent) for parent in tasks))
    assert list(service.total(FIGURES).values()) == ["0.012", "0.012", 0, None]
    service.post("tasks/1/outcome", outcome="failure", review="done", score=0.25, note="wrong clause")
    assert list(service.total(FIGURES).values()) == ["0.024", "1.524", 0.5, 0.25]
    assert service.total(FIGURES, user="") == service.total(FIGURES)
    thinkmeter.instrument(service.url, spool_dir=tmp_path)
    thinkmeter.set_outcome("review", id="1", tenant="acme", outcome="success")
    thinkmeter.set_outcome("review", id="never ran", outcome="success")
    assert thinkmeter.flush()
    assert service.rows(f"tasks,{FIGURES}", group_by="day") == [
        dict(zip(["day", "tasks", *FIGURES.split(",")], ["2026-11-10", 2, "0.012", "0.762", 0.5, 0.25], strict=True))
    ]
    history = service.get("tasks/1")["history"]
    assert [pick(entry, "outcome", "by", "note") for entry in history[1:]] == [
        ("failure", "local", "wrong clause"),
        ("success", None, None),
    ]
    for path, body, status in (("9", {"outcome": "success"}, 404), ("1", {}, 400), ("1", {"outcome": "great"}, 400)):
        assert service.http.post(f"/api/v1/tasks/{path}/outcome", json=body).status_code == status


def test_an_outcome_that_is_sent_twice_is_one_entry_but_a_change_back_is_kept(service):
    service.send(task("1"))
    failed = {"outcome": "failure", "score": 0.1}
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: service.post("tasks/1/outcome", **failed), range(3)))
    assert sorted(answer["is_repeat"] for answer in answers) == [False, True, True]
    for body in ({"review": "done"}, failed, {"outcome": "success"}, failed):
        service.post("tasks/1/outcome", **body)
    assert [pick(entry, "outcome", "review", "note") for entry in service.get("tasks/1")["history"][1:]] == [
        ("failure", None, None),
        (None, "done", None),
        ("success", None, None),
        ("failure", None, None),
    ]


def test_a_note_loses_its_control_characters(service):
    service.send(task("1"))
    service.post("tasks/1/outcome", outcome="failure", note="red\x1b[31m\x00\n审查")
    assert service.get("tasks/1")["history"][-1]["note"] == "red [31m  审查"
    broken = service.http.post("/api/v1/tasks/1/outcome", content=rb'{"score": 1, "note": "\ud800"}', headers=JSON)
    assert (broken.status_code, "note" in broken.json()["detail"]) == (400, True)


def test_a_task_inferred_from_a_trace_takes_an_outcome_too(service):
    root = span(name="POST /ask")
    service.send(root, call(parent=root))
    service.post(f"tasks/{root.trace_id.hex()}/outcome", outcome="failure")
    assert service.total("tasks,successful_tasks,calls") == {"tasks": 1, "successful_tasks": 0, "calls": 1}


def test_the_audit_record_shows_arithmetic_that_adds_up(service):
    parent = task("1", seconds=9)
    service.send(
        parent,
        call(parent=parent, finish_word=["length"], has_output=False, reasoning_tokens=1000),
        call(parent=parent, at=NOON + 2, input_tokens=10_000, cache_read_tokens=9000, reasoning_tokens=400),
        call(parent=parent, at=NOON + 4, reported_cost_usd="0.02"),
    )
    record = json.loads(service.command("task", "1", "--format", "json").stdout)
    assert_has(record, cost_usd="0.0458", wasted_cost_usd="0.012", retry_cost_usd="0.0138")
    assert [pick(line, "part", "quantity", "rate_usd") for line in record["calls"][1]["cost_lines"]] == [
        ("input", 1000, "2"),
        ("cache_read", 9000, "0.2"),
        ("reasoning", 400, "10"),
        ("visible_output", 600, "10"),
    ]
    for one in record["calls"]:
        assert sum(Decimal(line["cost_usd"]) for line in one["cost_lines"]) == Decimal(one["cost_usd"])
    assert "0.0458" in service.command("task", "1").stdout
    assert "No task has the id" in service.command("task", "2").stderr


def test_query_prints_a_table_json_and_csv(service):
    service.send(call(tenant="[bold]租户"), call(tenant="=1+1", output_tokens=0), call(tenant="=1+1", effort="low"))
    asked = ("query", "cost_usd", "calls", "--by", "tenant", "--where", "level=default")
    assert json.loads(service.command(*asked, "--format", "json").stdout) == service.rows(
        "cost_usd,calls", group_by="tenant", level="default"
    )
    assert list(csv.reader(io.StringIO(service.command(*asked, "--format", "csv").stdout)))[1] == [
        "'=1+1",
        "0.002",
        "1",
    ]
    assert service.command(*asked, "--top", 1).stdout.split()[3:] == ["[bold]租户", "0.012", "1"]
    assert "Did you mean cost_usd" in service.command("query", "cost").stderr
