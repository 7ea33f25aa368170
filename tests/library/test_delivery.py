"""Nothing is lost or doubled, whatever happens to the application or the service."""

import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import thinkmeter
from tests.library.test_tasks import ask
from tests.support.servers import PROTOBUF, Process, free_port, local_server, wait_for
from tests.support.spans import call, request_body
from thinkmeter.delivery import shipper, spool

APPLICATION = """
import httpx2, os, sys, time, thinkmeter
thinkmeter.instrument()
answer = {"status": "completed", "output": [], "usage": {"input_tokens": 3, "output_tokens": 1}}
client = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, json=answer)))
def work(*_):
    with thinkmeter.task("work"):
        client.post("https://api.openai.com/v1/responses", json={"model": "gpt-5.5"})
"""


def application(url, script, **env):
    environment = os.environ | {"THINKMETER_ENDPOINT": url} | env
    return subprocess.Popen(
        [sys.executable, "-c", APPLICATION + script], env=environment, stdout=subprocess.PIPE, text=True
    )


def test_kills_under_load_lose_nothing_and_double_nothing(tmp_path):
    service, stop = Process("--data", tmp_path / "data").start(), tmp_path / "stop"
    load = f"""
made = 0
while not os.path.exists({str(stop)!r}):
    work()
    made += 1
    time.sleep(0.004)
assert thinkmeter.flush(120)
print(made)
"""
    apps = [application(service.url, load) for _ in range(2)]
    pause = random.Random(5).uniform
    try:
        with ThreadPoolExecutor() as pool:
            for _ in range(4):
                # An exact query starts a round of settling, so that some kills land in the middle of one.
                time.sleep(pause(0.2, 0.8))
                pool.submit(service.total, "calls")
                time.sleep(pause(0, 0.5))
                service.kill()
                service.start()
        stop.touch()
        made = sum(int(app.communicate()[0]) for app in apps)
        expected = {"calls": made, "tasks": made, "input_tokens": 3 * made}
        assert made > 400
        assert service.total("calls,tasks,input_tokens") == expected
        # A filter on the user is answered from the rows, not from the rollups.
        assert service.total("calls,tasks,input_tokens", user="") == expected
    finally:
        stop.touch()
        service.kill()


def test_calls_made_during_an_outage_are_delivered_by_the_next_run(tmp_path):
    service = Process("--data", tmp_path / "data")
    assert application(service.url, "work(); work(); assert not thinkmeter.flush(); work()").wait() == 0
    with service:
        assert application(service.url, "work()").wait() == 0
        assert service.total("calls,tasks") == {"calls": 4, "tasks": 4}


def test_forked_children_and_exit_without_flush(service):
    script = """
import multiprocessing
work()
if not (child := os.fork()):
    work()
    sys.exit()
os.waitpid(child, 0)
process = multiprocessing.get_context("fork").Process(target=work)
process.start()
process.join()
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(work, range(4))
"""
    assert application(service.url, script).wait() == 0
    assert application(service.url, "assert thinkmeter.flush()").wait() == 0
    assert service.total("calls,tasks") == {"calls": 7, "tasks": 7}


def test_the_applications_own_exporter_settings_are_not_used(service):
    seen = []
    with local_server(lambda handler, body: seen.append(handler.headers) or (200, {}, b"")) as url:
        theirs = {"OTEL_EXPORTER_OTLP_ENDPOINT": service.url, "OTEL_EXPORTER_OTLP_HEADERS": "x-key=theirs"}
        assert application(url, "work()", THINKMETER_TOKEN="ours", **theirs).wait() == 0
    assert [(headers["authorization"], headers["x-key"]) for headers in seen] == [("Bearer ours", None)]
    assert service.total("calls") == {"calls": 0}


def test_what_must_be_dropped_is_counted_and_reported(recording, monkeypatch):
    with monkeypatch.context() as outage:
        outage.setattr(shipper, "MAX_QUEUED_SPANS", 5)
        outage.setattr(spool, "MAX_SPOOL_BYTES", 0)
        outage.setattr(shipper.Shipper, "_post", lambda *_: False)
        for _ in range(40):
            ask()
        assert not thinkmeter.flush()
    assert thinkmeter.flush()
    (loss,) = recording.get("quality")["losses"]
    assert loss["reason"] == "dropped by the library"
    assert 0 < loss["spans"] == 40 - recording.total("calls")["calls"]


def test_what_is_lost_at_exit_is_reported_by_the_next_run(serve, tmp_path):
    port, home = free_port(), {"THINKMETER_SPOOL_DIR": str(tmp_path)}
    full = "from thinkmeter.delivery import spool; spool.MAX_SPOOL_BYTES = 0; work(); work()"
    assert application(f"http://127.0.0.1:{port}", full, **home).wait() == 0
    service = serve(port=port)
    assert application(service.url, "work()", **home).wait() == 0
    assert [loss["spans"] for loss in service.get("quality")["losses"]] == [4]


def test_a_service_that_hangs_does_not_hold_up_the_application_or_its_exit(tmp_path):
    with local_server(lambda *_: time.sleep(60)) as url:
        app = application(url, "work(); time.sleep(1); work()", THINKMETER_SPOOL_DIR=str(tmp_path))
        assert app.wait(50) == 0
    assert sum(spool.Spool.spans_in(file) for file in tmp_path.rglob("*.otlp")) == 4


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_keeps_every_acknowledged_span(tmp_path, stop):
    service, acknowledged = Process("--data", tmp_path, port=free_port()).start(), []

    def send():
        while service.http.post("/v1/traces", content=request_body([call()]), headers=PROTOBUF).status_code == 200:
            acknowledged.append(1)

    with ThreadPoolExecutor(4) as pool:
        for _ in range(4):
            pool.submit(send)
        wait_for(lambda: len(acknowledged) > 40)
        service.process.send_signal(stop)
    assert service.process.wait(40) in (0, 130)
    with service:
        assert service.total("calls") == {"calls": len(acknowledged)}
