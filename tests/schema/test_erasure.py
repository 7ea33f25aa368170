"""An erased name is nowhere: not in a table, not in a file, and not in spans that come later."""

import re
from datetime import UTC, datetime

import pytest

from tests.support.servers import Process
from tests.support.spans import NOON, TEST_PRICES, call, pick, span, task
from tests.support.traffic import METRICS
from thinkmeter_schema.errors import Unavailable
from thinkmeter_schema.settle import related
from thinkmeter_schema.store.records import audit_trail
from thinkmeter_schema.upkeep import erasure, retention

AUTUMN = datetime(2026, 9, 10, tzinfo=UTC).timestamp()
# Each holds the mark, which is all that the tests need to look for.
MARK = "Private"
NAMES = {"odd": 'Private "名" & Co\\', "tab and long": "Private\tLtd-" + "x" * 300}


@pytest.fixture(autouse=True)
def _no_other_replicas(monkeypatch):
    for module in (erasure, retention):
        monkeypatch.setattr(module, "REPLICAS_NOTICE_S", 0)


def everything(service):
    return str([service.store.rows(f"SELECT * FROM {table}") for (table,) in service.store.rows("SHOW TABLES")])


def work_of(name, dimension, at):
    """A task that has the name in every place where an application could put it."""
    parent = task(f"case/{name}", at=at, outcome_note=f"Asked by {name.upper()}.", **{dimension: name})
    parent.attributes["thinkmeter.tag.plan"] = f"{name} pro"
    request = span(name=f"GET /users/{name}", at=at)
    link = span(parent=parent, at=at)
    twins = [call(parent=parent, response_id=f"r-{name}", scope=scope) for scope in ("one", "other")]
    failed = call(parent=link, failed=True, error_type=f"No quota for {name}")
    return [parent, *twins, link, failed, request, call(parent=request)]


@pytest.mark.parametrize(("dimension", "kind"), [("user", "odd"), ("tenant", "tab and long")])
def test_erasing_a_name_leaves_no_trace_of_it_and_changes_no_total(serve, dimension, kind):
    name = NAMES[kind]
    rule = {"name": "spend", "metric": "cost_usd", "group_by": [dimension, "tag.plan"], "above": 0}
    service = serve(prices=TEST_PRICES, alerting={"rules": [rule]})
    expiring = task("old", at=AUTUMN, **{dimension: name})
    service.send(expiring, call(parent=expiring), *work_of(name, dimension, NOON), *work_of("other", dimension, NOON))
    service.service.evaluator.evaluate(datetime.fromtimestamp(NOON + 60, UTC))
    service.post("silences", labels={dimension: name}, duration="1h", comment=f"For {name}")
    service.post("statements/2026-11/close")
    retention.expire(service.store, service.service.settler, 1, datetime(2026, 11, 15, tzinfo=UTC))
    before, backup = service.rows(METRICS, group_by="month"), service.http.post("/api/v1/backup").content
    assert MARK in everything(service)
    done = service.post("erasures", dimension=dimension, name=name)
    assert (done["calls"], done["still_in"]) == (2, [])
    assert service.rows(METRICS, group_by="month") == before
    assert MARK.lower() not in everything(service).lower()
    assert service.get("statements/2026-11", by="tenant")["adjustments"] == []

    assert service.http.post("/api/v1/restore", content=backup).status_code == 200
    assert service.rows(METRICS, group_by="month") == before
    service.send(*work_of(name, dimension, NOON + 3600))
    assert service.total("calls,tasks", month="2026-11", **{dimension: done["now_named"]}) == {"calls": 4, "tasks": 1}
    assert MARK.lower() not in everything(service).lower()


@pytest.mark.embedded_only
def test_the_name_is_in_no_file_once_the_command_returns(tmp_path):
    def files_with_the_name():
        return [path for path in tmp_path.rglob("*") if path.is_file() and b"Zq9xKv7Wp" in path.read_bytes()]

    with Process("--data", tmp_path) as service:
        service.send(*work_of("Zq9xKv7Wp", "tenant", NOON))
        service.post("tasks/case/Zq9xKv7Wp/outcome", outcome="success", note="Zq9xKv7Wp\tagreed")
        assert files_with_the_name()
        assert "Stored calls with that name: 2" in service.command("erase", "--tenant", "Zq9xKv7Wp").stdout
        service.post("tasks/case/Zq9xKv7Wp/outcome", outcome="failure")
        assert files_with_the_name() == []
    with Process("--data", tmp_path) as service:
        service.send(*work_of("Zq9xKv7Wp", "tenant", NOON + 60))
        assert service.total("calls") == {"calls": 6}
    assert files_with_the_name() == []


@pytest.mark.embedded_only
def test_other_names_and_words_stay_as_they_are(service):
    service.send(
        call(task_id="order-42", task_type="review", user="42", attributes={"thinkmeter.tag.owner": "42"}),
        call(task_id="order-42", task_type="review", user="420", attributes={"thinkmeter.tag.owner": "42"}),
        call(task_id="annual-ann", task_type="review", user="ann-marie", tenant="ann", team="ann-support"),
    )
    number, ann = (service.post("erasures", dimension="user", name=name) for name in ("42", "ann"))
    assert {(*pick(row, "task_id", "user", "tenant"), str(row["tags"])) for row in service.calls()} == {
        ("order-42", number["now_named"], None, str({"owner": number["now_named"]})),
        ("order-42", "420", None, "{'owner': '42'}"),
        (f"annual-{ann['now_named']}", "ann-marie", "ann", "None"),
    }
    assert (ann["calls"], ann["still_in"]) == (0, ["tenant", "team"])


@pytest.mark.embedded_by_default
def test_a_name_that_holds_one_erased_earlier_is_erased_whole_and_tasks_stay_apart(service):
    def work(task_id):
        return call(task_id=task_id, task_type="review", tenant="Иван", user="Private@Иван.example")

    service.send(work("job-Иван"), work("job-иван"), work("Иванов"))
    service.post("erasures", dimension="tenant", name="Иван")
    done = service.post("erasures", dimension="user", name="Private@Иван.example")
    service.send(work("job-Иван"))
    assert service.total("calls,tasks", user=done["now_named"]) == {"calls": 4, "tasks": 3}
    assert set(re.findall(r"иван\w*|private", everything(service).lower())) == {"иванов"}


@pytest.mark.embedded_by_default
def test_neither_erasure_nor_retention_passes_over_a_span_that_is_set_aside(service, monkeypatch):
    def fail(*_):
        raise ZeroDivisionError

    service.send(call(user=MARK, at=AUTUMN))
    service.calls()
    with monkeypatch.context() as patch:
        patch.setattr(related, "stage_calls", fail)
        refused = service.http.post("/api/v1/erasures", json={"dimension": "user", "name": MARK})
        assert (refused.status_code, "still hold the name" in refused.text) == (503, True)
        with pytest.raises(Unavailable, match="set aside"):
            retention.expire(service.store, service.service.settler, 1, datetime(2026, 11, 15, tzinfo=UTC))
    service.service.finish_erasure()
    assert (len(service.calls()), MARK in everything(service)) == (1, False)
    assert [entry.action for entry in audit_trail(service.store)] == ["erase"]
