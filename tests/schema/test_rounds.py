"""A round's work is bounded, no span can hold up the others, and a standstill is shown."""

import time
from datetime import UTC, datetime

import pytest

from tests.support.crashes import crash_at
from tests.support.spans import NOON, TEST_PRICES, assert_has, call, pick, span, task
from thinkmeter_schema.errors import TooHeavy, Unavailable
from thinkmeter_schema.settle import progress, related, rounds, solitary, task_rows
from thinkmeter_schema.settle.changes import ChangeWriter
from thinkmeter_schema.settle.reading import RoundReader

BEST, WORSE = "opentelemetry.instrumentation.genai.openai", "opentelemetry.instrumentation.openai.v1"


@pytest.fixture
def rows_read(service, monkeypatch):
    """Sends spans, and says how many spans, index entries and calls it took to settle them."""
    sizes, select, commit = [], RoundReader.select, ChangeWriter.commit

    def counted_in_the_database(writer, *arguments):
        sizes.extend(writer._session.value(f"SELECT count() FROM {table}") for table in ("nearby", "neighbours"))
        commit(writer, *arguments)

    def counted(reader, *arguments):
        sizes.append(len(rows := select(reader, *arguments)))
        return rows

    def send(*spans):
        service.service.settler.catch_up()
        sizes.clear()
        service.send(*spans)
        service.service.settler.catch_up()
        return sum(sizes)

    monkeypatch.setattr(RoundReader, "select", counted)
    monkeypatch.setattr(ChangeWriter, "commit", counted_in_the_database)
    return send


@pytest.mark.embedded_by_default
def test_one_more_span_reads_its_neighbours_and_not_its_history(service, rows_read):
    stamped, bare, step_s = task("1"), span(name="job"), 0.01
    calls = {
        parent.name: [call(parent=parent, at=NOON + number * step_s, response_id="mock") for number in range(2000)]
        for parent in (stamped, bare)
    }
    service.send(bare, *calls["span"], *calls["job"])
    for parent in (stamped, bare):
        for at in (NOON + 2000 * step_s, NOON + 1000.5 * step_s, NOON - 1):
            assert rows_read(call(parent=parent, at=at, response_id="mock")) < 40
        for one in (span(parent=parent), parent, calls[parent.name][7]):
            assert rows_read(one) < 40
    assert service.rows("tasks,calls,cost_per_successful_task", group_by="task_type") == [
        {"task_type": name, "tasks": 1, "calls": 2003, "cost_per_successful_task": "24.036"}
        for name in ("job", "review")
    ]


@pytest.mark.embedded_by_default
def test_a_late_root_claims_more_calls_than_one_round_may_read(service, monkeypatch):
    monkeypatch.setattr(rounds, "RELATED_ROUND_SPANS", 200)
    monkeypatch.setattr(rounds, "ROUND_BUDGET_ROWS", 2000)
    monkeypatch.setattr(rounds, "ONE_SPAN_BUDGET_ROWS", 2000)
    root = span(name="job")
    agent = span(parent=root, operation="invoke_agent", agent="helper")
    service.send(*(call(parent=parent, at=NOON + number) for number in range(250) for parent in (root, agent)))
    for late, tasks in ((root, {"job": 500}), (agent, {"helper": 250, "job": 250})):
        service.calls()
        service.send(late)
        assert {row["task_type"]: row["calls"] for row in service.get("tasks")["rows"]} == tasks


@pytest.mark.embedded_only
def test_calls_in_a_large_trace_take_a_new_price_and_survive_a_restore(serve):
    first, parent = serve(), span(name="job")
    first.send(parent, *(span(parent=parent) for _ in range(3000)), *(call(parent=parent) for _ in range(10)))
    assert first.total("calls,unpriced_calls") == {"calls": 10, "unpriced_calls": 10}
    first.close()
    service = serve(first.store.database, prices=TEST_PRICES)
    service.service.keep_prices()
    assert service.total("calls,cost_usd,tasks") == {"calls": 10, "cost_usd": "0.12", "tasks": 1}
    service.http.post("/api/v1/restore", content=service.http.post("/api/v1/backup").content).raise_for_status()
    assert service.total("calls,cost_usd,tasks") == {"calls": 10, "cost_usd": "0.12", "tasks": 1}


@pytest.mark.embedded_only
@pytest.mark.parametrize("step_s", [0, 0.4])
def test_thousands_of_reports_with_one_response_id_are_paired(service, step_s):
    for scope, late_s in ((BEST, 0), (WORSE, 0.01)):
        service.send(*(call(scope=scope, response_id="mock", at=NOON + n * step_s + late_s) for n in range(2000)))
        assert service.total("calls,cost_usd") == {"calls": 2000, "cost_usd": "24"}


@pytest.mark.embedded_only
def test_a_call_span_around_very_many_calls_adds_nothing_and_is_not_read_again(service, rows_read):
    summary = call(input_tokens=10**6, scope=WORSE, seconds=900)
    service.send(summary, *(call(parent=summary, at=NOON + number) for number in range(10)))
    assert service.total("calls") == {"calls": 10}
    service.send(*(call(parent=summary, at=NOON + number) for number in range(10, 800)))
    assert rows_read(call(parent=summary, at=NOON + 800)) < 400
    assert service.total("calls,cost_usd") == {"calls": 801, "cost_usd": "9.612"}


@pytest.mark.embedded_by_default
@pytest.mark.parametrize("error", [ZeroDivisionError(), TooHeavy("Memory limit exceeded")])
def test_a_span_that_cannot_be_settled_is_set_aside_and_shown_while_the_rest_go_on(service, monkeypatch, error):
    stage_calls = related.stage_calls

    def fail(*_):
        raise error

    def fragile(reader, arrived):
        return fail() if any(one.service == "odd" for one in arrived) else stage_calls(reader, arrived)

    with monkeypatch.context() as patch:
        patch.setattr(solitary, "stage_spans", fail)
        patch.setattr(related, "stage_calls", fragile)
        service.send(call(), call(service="odd"), call(), call())
        assert service.total("calls") == {"calls": 3}
        (loss,) = service.get("quality")["losses"]
        assert (*pick(loss, "service", "spans"), loss["reason"].startswith("set aside")) == ("odd", 1, True)
        assert "thinkmeter_set_aside_spans 1.0" in service.http.get("/metrics").text
        assert firing(service) == ["settling-stalled"]
    service.service.settler.retry_set_aside()
    assert (service.total("calls"), service.get("quality")["losses"], firing(service)) == ({"calls": 4}, [], [])


def test_a_span_that_the_database_fails_on_holds_up_no_other(service, monkeypatch):
    change = task_rows.change

    def fragile(session, *arguments):
        session.run("SELECT throwIf(task_id = 'odd') FROM call_changes")
        change(session, *arguments)

    monkeypatch.setattr(task_rows, "change", fragile)
    service.send(*(call(task_id=task_id, task_type="review") for task_id in ("odd", "usual")))
    assert (service.total("calls"), service.get("progress")["set_aside_spans"]) == ({"calls": 1}, 1)


@pytest.mark.embedded_by_default
def test_rounds_get_smaller_when_the_store_lacks_the_memory_to_read_their_spans(service, monkeypatch):
    settle_batches = rounds.Rounds.settle_batches

    def short_of_memory(self, batches):
        if len(batches) > 1:
            raise TooHeavy("Memory limit exceeded")
        return settle_batches(self, batches)

    monkeypatch.setattr(rounds, "ROUND_SPANS", 4000)
    monkeypatch.setattr(rounds.Rounds, "settle_batches", short_of_memory)
    for _ in range(2):
        service.send(*(call() for _ in range(600)))
    assert service.total("calls,cost_usd") == {"calls": 1200, "cost_usd": "14.4"}


def firing(service):
    service.service.evaluator.evaluate(datetime.now(UTC))
    return [alert["rule"] for alert in service.get("alerts")["alerts"] if alert["state"] == "firing"]


def test_a_stall_is_shown_by_all_that_does_not_depend_on_settling(service):
    assert service.total("calls") == {"calls": 0}
    service.store.run("DROP TABLE span_index SYNC")
    service.send(call())
    assert service.http.get("/api/v1/metrics?metrics=calls").status_code == 503
    assert "span_index" in service.get("progress")["stalled_because"]
    assert "thinkmeter_settling_stalled 1.0" in service.http.get("/metrics").text
    assert service.http.get("/healthz").json() == {"status": "stalled"}
    assert firing(service) == ["settling-stalled"]
    assert service.get("progress")["set_aside_spans"] == 0


@pytest.mark.embedded_only
def test_a_round_that_hangs_is_a_stall_too(service, monkeypatch):
    settler = service.service.settler
    monkeypatch.setattr(progress, "STALLED_AFTER_S", 0)
    with settler.paused():
        service.send(call())
        with pytest.raises(Unavailable, match="still being counted"):
            settler.catch_up(timeout_s=0.01)
        assert settler.progress().stalled_because.startswith("No span has been counted")
    assert (service.total("calls"), settler.progress().stalled_because) == ({"calls": 1}, None)


def test_after_a_restart_figures_are_as_of_the_oldest_span_that_waits(serve):
    first, before = serve(), time.time()
    first.send(call())
    after = time.time()
    first.close()
    answer = serve(first.store.database).get("metrics", metrics="calls", settled=True)
    assert answer["pending_spans"] == 1
    assert before - 0.001 <= datetime.fromisoformat(answer["as_of"]).timestamp() <= after


@pytest.mark.embedded_only
def test_a_change_of_time_zone_that_is_cut_off_and_undone_leaves_the_days_right(serve):
    first = serve(prices=TEST_PRICES)
    first.send(*(call(at=NOON + 3600 * hour) for hour in range(-12, 60)))
    days = first.rows("calls", group_by="day")
    assert [row["calls"] for row in days] == [24, 24, 24]
    first.close()
    second = serve(first.store.database, timezone="Pacific/Auckland")
    with crash_at(5) as crashed:
        second.service.settler.catch_up()
    # Meanwhile the detail answers.
    assert [row["calls"] for row in second.rows("calls", group_by="day", settled=True)] == [11, 24, 24, 13]
    second.close()
    assert (bool(crashed), serve(first.store.database).rows("calls", group_by="day")) == (True, days)


def test_spans_that_the_settling_connection_cannot_see_yet_are_not_taken_for_settled(service, monkeypatch):
    """As when two connections are on nodes that hold different parts."""
    settler, settle_batches = service.service.settler, rounds.Rounds.settle_batches
    service.send(*(call(tenant="lagging" if number < 5 else "seen") for number in range(15)))

    def lagging(self, batches):
        self._session.run("SET additional_table_filters = {'spans': 'tenant != ''lagging'''}")
        return settle_batches(self, batches)

    with monkeypatch.context() as patch:
        patch.setattr(rounds.Rounds, "settle_batches", lagging)
        with settler.paused():
            pass
    assert_has(service.get("metrics", metrics="calls", settled=True), rows=[{"calls": 10}], pending_spans=5)
    assert service.total("calls") == {"calls": 15}


def test_rebuild_derives_everything_again_while_spans_arrive(service):
    parent = task("1")
    service.send(parent, call(parent=parent), call())
    service.calls()
    service.store.run("TRUNCATE TABLE task_rows")
    service.store.run("INSERT INTO call_totals SELECT * FROM call_totals")
    service.post("rebuild")
    service.send(call(parent=parent))
    done = service.command("rebuild")
    assert ("Counted 4 of 4 spans (100%)" in done.stderr, "The store has 3 calls" in done.stdout) == (True, True)
    assert service.total("calls,cost_usd,tasks") == {"calls": 3, "cost_usd": "0.036", "tasks": 1}
    assert service.get("tasks/1")["cost_usd"] == "0.024"
