"""Nothing is lost or doubled, whatever happens to the application or the service."""

import hashlib
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.servers import PROTOBUF, Process, free_port, wait_for
from tests.support.spans import call, pick, request_body

# A line that is being written as its file is sealed is written twice, which would upset an exact count of losses.
ONLY_ON_FLUSH = "thinkmeter.delivery.shipper._INTERVAL_S = 3600; thinkmeter.flush(); "
SPOOLS = Path(__file__).parents[1] / "samples" / "spools"


def test_kills_under_load_lose_nothing_and_double_nothing(programs, tmp_path):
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
    apps = [programs.script(load, THINKMETER_ENDPOINT=service.url) for _ in range(2)]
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
        expected = {"calls": made, "tasks": made, "input_tokens": 1000 * made}
        assert made > 400
        assert service.total("calls,tasks,input_tokens") == expected
        # A filter on the user is answered from the rows, not from the rollups.
        assert service.total("calls,tasks,input_tokens", user="") == expected
    finally:
        stop.touch()
        service.kill()


def test_calls_made_during_an_outage_are_delivered_by_the_next_run(programs, front):
    front.behaviour = 502
    assert programs.script("work(); work(); assert not thinkmeter.flush(); work()").wait() == 0
    front.behaviour = "pass"
    assert programs.script("work('b')").wait() == 0
    assert programs.calls_by() == {"a": 3, "b": 1}
    assert [path for path in programs.spool.rglob("*") if path.is_file()] == []


def test_forked_children_that_leave_without_a_word_as_in_rq(programs):
    script = """
for tenant in "abbb" * 5:
    if not (child := os.fork()):
        work(tenant)
        os._exit(0) if tenant == "b" else os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(child, 0)
assert thinkmeter.flush()
os._exit(0)
"""
    assert programs.script(script).wait() == 0
    assert programs.calls_by() == {"a": 5, "b": 15}


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_a_process_that_is_ended_while_the_service_hangs_loses_nothing(programs, front, end):
    front.behaviour = "hang"
    app = programs.script(
        "[work() for _ in range(50)]; input(); [work() for _ in range(50)]; print(flush=True); input()"
    )
    wait_for(lambda: front.headers)
    print(file=app.stdin, flush=True)
    app.stdout.readline()
    app.send_signal(end)
    assert app.wait() == -end
    front.behaviour = "pass"
    # It makes no call, does not flush and does not exit. Its name is not put on the other's spans.
    programs.script("input()", THINKMETER_SERVICE="another")
    wait_for(lambda: not [path for path in programs.spool.rglob("*") if path.is_file()])
    assert programs.calls_by() == {"a": 100}


def test_threads_and_processes_that_write_and_send_at_once_deliver_each_call_once(programs):
    script = """
from concurrent.futures import ThreadPoolExecutor
def busy(tenant):
    for number in range(100):
        work(tenant)
        assert number % 20 or thinkmeter.flush()
list(ThreadPoolExecutor(3).map(busy, "abb"))
"""
    assert [app.wait() for app in [programs.script(script) for _ in range(3)]] == [0, 0, 0]
    assert (programs.calls_by(), programs.losses()) == ({"a": 300, "b": 600}, [])


def test_only_the_first_child_waits_for_a_service_that_hangs(programs, front):
    front.behaviour = "hang"
    script = """
import multiprocessing, threading
def watched():
    work()
    wait = threading.Event.wait
    threading.Event.wait = lambda event, timeout=None: print(timeout, flush=True) or wait(event, timeout)
for _ in range(5):
    (child := multiprocessing.get_context("fork").Process(target=watched)).start()
    child.join()
os._exit(0)
"""
    assert programs.script(ONLY_ON_FLUSH + script).communicate()[0].split() == ["0.25"]
    front.behaviour = "pass"
    assert programs.script("").wait() == 0
    assert programs.calls_by() == {"a": 5}


STREAMS = """
import httpx2
END = b'data: {"type": "response.completed", "response": {"status": "completed"}}\\n\\n'
client = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, content=iter([END]))))
def open_stream():
    request = client.build_request("POST", "https://api.openai.com/v1/responses", json={"model": "m", "stream": True})
    return client.send(request, stream=True)
with thinkmeter.task("work", tenant="a", tags={number: "long" * 50 for number in range(20)}):
    first, second, third = open_stream(), open_stream(), open_stream()
    first.read()
    open_stream().read()
"""


def test_a_stream_that_is_still_open_at_exit_is_a_call(programs):
    assert programs.script(STREAMS + "os.fork() and os.wait()").wait() == 0
    assert programs.calls_by("finish") == {"completed": 2, "cancelled": 2}


def test_a_stream_that_is_still_open_at_a_kill_is_a_call_and_one_that_is_being_read_is_left_alone(programs):
    app = programs.script(STREAMS + "print(flush=True); input(); second.read(); os.kill(os.getpid(), signal.SIGKILL)")
    app.stdout.readline()
    assert programs.script("assert thinkmeter.flush()").wait() == 0
    assert programs.calls_by("finish") == {"completed": 2}
    app.communicate("\n")
    assert programs.script("assert thinkmeter.flush()").wait() == 0
    assert (programs.calls_by("finish"), programs.calls_by()) == ({"completed": 3, "cancelled": 1}, {"a": 4})


def test_a_stream_that_a_forked_child_reads_counts_once(programs):
    with_usage = STREAMS.replace('"completed"}', '"completed", "usage": {"input_tokens": 1, "output_tokens": 1}}')
    assert programs.script(with_usage + "os.wait() if os.fork() else second.read()").wait() == 0
    assert programs.calls_by("finish") == {"completed": 3, "cancelled": 1}


def test_a_host_that_closes_all_its_files_and_opens_others_is_not_written_to(programs, tmp_path):
    script = f"""
work()
assert thinkmeter.flush()
work()
os.closerange(3, 1024)
with open({str(tmp_path / "theirs")!r}, "w") as theirs:
    work()
    theirs.write("theirs")
"""
    assert programs.script(script).wait() == 0
    assert ((tmp_path / "theirs").read_text(), programs.calls_by()) == ("theirs", {"a": 3})


def test_the_spools_of_every_version_are_delivered(programs, service):
    """Each file holds a task with one call, for the tenant in its folder's name."""
    folder = programs.spool / hashlib.sha256(service.url.encode()).hexdigest()[:16]
    for sample in SPOOLS.iterdir():
        shutil.copytree(sample, folder, dirs_exist_ok=True)
    assert programs.script("assert thinkmeter.flush()", THINKMETER_ENDPOINT=service.url).wait() == 0
    rows = service.rows("tasks,calls,cost_usd", group_by="service,tenant")
    assert {pick(row, "service", "tenant"): pick(row, "tasks", "calls", "cost_usd") for row in rows} == {
        ("sample", sample.name): (1, 1, "0.012") for sample in SPOOLS.iterdir()
    }


def test_a_damaged_line_is_counted_and_the_rest_are_delivered(programs, front):
    front.behaviour = "hang"
    assert programs.script(ONLY_ON_FLUSH + "work(); work(); os._exit(0)").wait() == 0
    (file,) = [path for path in programs.spool.rglob("*") if path.is_file()]
    file.write_bytes(file.read_bytes().replace(b'"call"', b"\xff\0", 1))
    front.behaviour = "pass"
    assert programs.script("assert not thinkmeter.flush()").wait() == 0
    assert (programs.calls_by(), programs.losses()) == ({"a": 1}, [1])


def test_what_a_full_spool_drops_is_reported_by_the_next_run(programs, front):
    front.behaviour = 502
    full = "from thinkmeter.delivery import spool; spool.MAX_SPOOL_BYTES = 0; work(); thinkmeter.flush(); work()"
    assert programs.script(ONLY_ON_FLUSH + full).wait() == 0
    front.behaviour = "pass"
    assert programs.script("work('b')").wait() == 0
    assert (programs.calls_by(), programs.losses()) == ({"b": 1}, [4])


def test_the_spools_limit_holds_when_no_process_outlasts_a_request_that_hangs(programs, front):
    front.behaviour = "hang"
    full = "from thinkmeter.delivery import spool; spool.MAX_SPOOL_BYTES = 0; thinkmeter.instrument()"
    assert programs.script(ONLY_ON_FLUSH + "[work() for _ in range(20)]; os._exit(0)").wait() == 0
    front.headers.clear()
    app = programs.start("python", "-c", f"import thinkmeter; {full}; input()")
    wait_for(lambda: front.headers)
    app.kill()
    app.wait()
    front.behaviour = "pass"
    assert programs.script("").wait() == 0
    assert (programs.calls_by(), programs.losses()) == ({}, [40])


def test_flush_is_false_if_another_process_sent_the_spans_and_they_were_refused(programs, front):
    front.behaviour = 400
    script = """
work()
if not os.fork():
    thinkmeter.flush()
    os._exit(0)
os.wait()
print(thinkmeter.flush())
"""
    assert programs.script(script).communicate()[0] == "False\n"


def test_what_a_proxy_refuses_is_reported_by_the_next_run(programs, front):
    front.behaviour = 400
    assert (
        programs.script(
            ONLY_ON_FLUSH + "work(); assert not thinkmeter.flush(); ask(); assert not thinkmeter.flush()"
        ).wait()
        == 0
    )
    front.behaviour = "pass"
    assert programs.script("").wait() == 0
    # A batch that comes during the pause after a refusal is kept.
    assert sum(programs.losses()) + programs.calls_by().get(None, 0) == 3


def test_a_spool_that_cannot_be_written_gives_way_to_the_temporary_folder(programs):
    programs.spool.touch()
    assert programs.script("work(); os._exit(0)").wait() == 0
    assert programs.script("work('b')").wait() == 0
    assert programs.calls_by() == {"a": 1, "b": 1}


def test_with_no_disk_at_all_spans_wait_in_memory_and_the_excess_is_counted(programs, front):
    programs.spool.touch()
    front.behaviour = 502
    script = """
from thinkmeter.delivery import shipper
os.environ["TMPDIR"], shipper.MAX_SPANS_IN_MEMORY = os.environ["THINKMETER_SPOOL_DIR"], 5
[ask() for _ in range(40)]
print(thinkmeter.flush(), flush=True)
input()
"""
    app = programs.script(script)
    assert app.stdout.readline() == "False\n"
    front.behaviour = "pass"
    app.communicate("\n")
    assert (programs.calls_by(), programs.losses()) == ({None: 5}, [35])


def test_the_applications_own_exporter_settings_are_not_used(programs, front):
    theirs = {"OTEL_EXPORTER_OTLP_ENDPOINT": programs.service.url, "OTEL_EXPORTER_OTLP_HEADERS": "x-key=theirs"}
    front.behaviour = 200
    assert programs.script("work()", THINKMETER_TOKEN="ours", **theirs).wait() == 0
    assert {(headers["authorization"], headers["x-key"]) for headers in front.headers} == {("Bearer ours", None)}
    assert programs.calls_by() == {}


def test_the_stock_grpc_exporter_carries_calls_tasks_and_those_of_children(programs, tmp_path):
    port = free_port()
    script = f"""
import multiprocessing
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
thinkmeter.instrument(exporter=OTLPSpanExporter("127.0.0.1:{port}", insecure=True))
for method in ("fork", "spawn"):
    with multiprocessing.get_context(method).Pool(1) as pool, thinkmeter.task("pooled", tenant=method):
        pool.map(ask, range(2))
work()
"""
    with Process("--data", tmp_path / "data", grpc_port=port) as service:
        assert programs.script(script).wait() == 0
        rows = service.rows("tasks,calls,output_tokens", group_by="tenant", service=programs.name)
    assert {row["tenant"]: pick(row, "tasks", "calls", "output_tokens") for row in rows} == {
        **{"fork": (1, 2, 2000), "spawn": (1, 2, 2000)},
        "a": (1, 1, 1000),
    }
    assert programs.calls_by() == {}


def test_with_an_endpoint_too_the_spans_also_stand_in_the_applications_own_trace(programs):
    script = """
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
class FailsOnce(InMemorySpanExporter):
    def export(self, spans):
        self.export = super().export
        raise OSError
thinkmeter.instrument(os.environ["THINKMETER_ENDPOINT"], exporter=(exporter := FailsOnce()))
with TracerProvider().get_tracer("app").start_as_current_span("request") as request:
    work()
thinkmeter.flush()
assert thinkmeter.flush()
call, task = {span.context.span_id: span for span in exporter.get_finished_spans()}.values()
assert (task.name, task.parent.span_id) == ("work", request.context.span_id)
assert (call.context.trace_id, call.parent.span_id) == (request.context.trace_id, task.context.span_id)
assert call.attributes["gen_ai.usage.output_tokens"] == 1000
"""
    assert programs.script(script).wait() == 0
    assert programs.calls_by() == {"a": 1}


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
