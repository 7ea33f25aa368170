"""Backups, retention, and stores that we must not open."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from threading import Event

import pytest

from tests.support import traffic
from tests.support.servers import PROTOBUF, Process, free_port, wait_for
from tests.support.spans import TEST_PRICES, call, request_body, task
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.store.migrate import migrate
from thinkmeter_schema.upkeep.retention import expire

AUTUMN = datetime(2026, 9, 10, tzinfo=UTC).timestamp()
KOLKATA = {"prices": TEST_PRICES, "timezone": "Asia/Kolkata"}


def copy(source, target):
    answer = target.http.post("/api/v1/restore", content=source.http.post("/api/v1/backup").content)
    assert answer.status_code == 200, answer.text


def test_a_backup_under_load_restores_every_span_acknowledged_before_it_began(service, serve, tmp_path):
    acknowledged, stop = [], Event()

    def send():
        while not stop.is_set():
            batch = [call() for _ in range(20)]
            service.send(*batch)
            acknowledged.extend(one.span_id.hex() for one in batch)
            stop.wait(0.05)

    service.http.post("/api/v1/bills", content="date,model,amount\n2026-11-10,gpt-5.5,5")
    with ThreadPoolExecutor() as pool:
        sending = [pool.submit(send) for _ in range(2)]
        wait_for(lambda: len(acknowledged) > 400)
        before = set(acknowledged)
        result = service.command("backup", tmp_path / "backup.zip")
        stop.set()
    assert (result.returncode, [job.result() for job in sending]) == (0, [None, None])
    target = serve()
    for _ in range(2):
        assert target.command("restore", tmp_path / "backup.zip").returncode == 0
        restored = [row["span_id"] for row in target.calls()]
        assert before <= set(restored) <= set(acknowledged)
        assert target.total("calls")["calls"] == len(set(restored))
    assert target.store.value("SELECT count() FROM spans") == len(restored)
    assert target.get("reconciliation")["accounts"][0]["billed_usd"] == "5"
    cut = (tmp_path / "backup.zip").read_bytes()[:-100]
    assert "not a whole" in target.http.post("/api/v1/restore", content=cut).json()["detail"]


@pytest.mark.embedded_by_default
def test_retention_drops_calls_and_no_rebuild_or_restore_erases_their_totals(serve):
    service = serve(**KOLKATA)
    spans, _ = traffic.generate(random.Random(6), AUTUMN, 60 * 86_400, 200)
    service.send(*spans)
    months, statement = (
        service.rows(traffic.METRICS, group_by="month,tenant"),
        service.get("statements/2026-09", by="tenant"),
    )
    expire(service.store, service.service.settler, 1, datetime(2026, 11, 15, tzinfo=UTC))
    assert min(row["started_at"] for row in service.calls()) >= "2026-09-30T18:30"
    assert service.command("rebuild").returncode == 0
    old = service.http.post("/v1/traces", content=request_body([call(at=AUTUMN)]), headers=PROTOBUF)
    assert b"retention" in old.content
    restored = serve(**KOLKATA)
    for _ in range(2):
        copy(service, restored)
    sums = "calls,cost_usd,reasoning_token_ratio,cost_per_successful_task"
    for one in (service, restored):
        assert one.rows(sums, group_by="month,tenant") == [
            {name: row[name] for name in ("month", "tenant", *sums.split(","))} for row in months
        ]
        assert one.get("statements/2026-09", by="tenant") == statement
        for asked in ({"from": "2026-09-15", "group_by": "user"}, {"group_by": "hour", "month": "2026-09"}):
            assert (
                "have expired" in one.http.get("/api/v1/metrics", params={"metrics": "calls"} | asked).json()["detail"]
            )
    service.close()
    with pytest.raises(Invalid, match="cannot be recut"):
        serve(service.store.database, timezone="UTC")


@pytest.mark.embedded_by_default
def test_work_that_crosses_the_horizon_counts_once_and_another_stores_totals_do_not_replace_ours(serve):
    midnight = datetime(2026, 9, 30, 18, 30, tzinfo=UTC).timestamp()
    service, other = serve(**KOLKATA), serve(**KOLKATA)
    late = task("late", at=midnight - 60, seconds=200, user="someone")
    job = {"job": "batch-1", "flags": "batch", "user": "someone"}
    begun = call(at=midnight - 7200, finish_word=["pending"], input_tokens=None, output_tokens=None, **job)
    fetched = call(at=midnight + 7200, kind="result", **job)
    for one in (service, other):
        one.send(late, call(parent=late), call(parent=late, at=midnight + 60), begun, fetched, call(at=AUTUMN))
    before = service.rows("calls,tasks,cost_usd", group_by="month")
    assert [(row["calls"], row["tasks"]) for row in before] == [(3, 1), (1, 0)]
    for one in (service, other):
        expire(one.store, one.service.settler, 1, datetime(2026, 11, 15, tzinfo=UTC))
    service.post("erasures", dimension="user", name="someone")
    copy(service, restored := serve(**KOLKATA))
    assert [one.rows("calls,tasks,cost_usd", group_by="month") for one in (service, restored)] == [before] * 2
    for one in (service, restored):
        assert [len(one.calls(task_id=task_id)) for task_id in ("late", "unknown")] == [1, 0]
        assert "before 2026-10-01 have expired" in one.http.get("/api/v1/tasks/late").text
    foreign = other.http.post("/api/v1/backup").content
    assert "empty store" in service.http.post("/api/v1/restore", content=foreign).json()["detail"]


def test_a_store_of_a_newer_version_is_refused(service):
    service.store.insert("migrations", ("number", "name"), [(9999, "9999_future.sql")])
    with pytest.raises(Invalid, match="newer Thinkmeter"):
        migrate(service.store)


def test_an_embedded_store_that_is_open_elsewhere_is_refused(tmp_path):
    with Process("--data", tmp_path) as first:
        second = first.command("serve", "--data", tmp_path, "--port", free_port(), "--grpc-port", 0)
        assert (second.returncode, "open in another process" in second.stderr) == (1, True)
        assert "Cannot listen" in first.command("serve", "--data", tmp_path / "other", "--port", first.port).stderr
