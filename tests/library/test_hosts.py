"""Real servers and workers. Nothing runs after they have stopped, so what is stored was delivered by then."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.servers import answers, free_port, wait_for
from tests.support.spans import pick

FORGED = {"baggage": "thinkmeter.task.id=1,thinkmeter.tenant=victim,thinkmeter.environment=replay"}


def serve(programs, command, paths):
    """Starts the server, asks for the paths, several at a time, and stops it at once with SIGTERM."""
    port = free_port()
    server = programs.start(*command.format(port=port).split())
    wait_for(lambda: server.poll() is not None or answers(f"http://127.0.0.1:{port}/ready"))
    client = httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers=FORGED, trust_env=False, timeout=60)
    with client, ThreadPoolExecutor(4) as pool:
        statuses = [response.status_code for response in pool.map(client.get, paths)]
    server.terminate()
    server.wait(60)
    return statuses


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_process_pools(programs, method):
    assert programs.start("python", "pools.py", method).wait() == 0
    assert programs.calls_by() == {"a": 2, "b": 10, "c": 1, None: 5}


def test_every_way_to_stream_from_fastapi_under_uvicorn(programs):
    by_tenant = ["in_generator", "in_async_generator", "around_response", "decorated_generator"]
    by_tenant += ["dependency", "dependency_stream", "wrapped/stream", "wrapped/background"]
    fixed = ["decorated", "decorated_async", "decorated_yielding"]
    paths = [f"/{route}?tenant={tenant}" for route in by_tenant + fixed for tenant in "abb"]
    paths += ["/wrapped/refused?tenant=a", "/wrapped/stream"]
    statuses = serve(programs, "uvicorn fastapi_app:app --port {port}", paths)
    assert statuses == [200] * 33 + [403, 200]
    rows = programs.service.rows("tasks,calls,cost_usd", group_by="task_type,tenant", service=programs.name)
    assert {pick(row, "task_type", "tenant"): pick(row, "tasks", "calls", "cost_usd") for row in rows} == {
        **{(route, "a"): (1, 2, "0.024") for route in by_tenant},
        **{(route, "b"): (2, 4, "0.048") for route in by_tenant},
        **{(route, "fixed"): (3, 6, "0.072") for route in fixed},
        ("wrapped/refused", "a"): (1, 0, "0"),
        # The tenant function raised.
        ("wrapped/stream", None): (1, 2, "0.024"),
    }
    (refused,) = programs.service.get("tasks", service=programs.name, task_type="wrapped/refused")["rows"]
    assert refused["outcome"] == "failure"


@pytest.mark.parametrize(
    "command",
    [
        "uvicorn fastapi_app:app --port {port} --workers 2",
        "gunicorn fastapi_app:app --bind 127.0.0.1:{port} --workers 2 --preload -k uvicorn.workers.UvicornWorker",
    ],
)
def test_asgi_workers_deliver_at_a_graceful_stop(programs, command):
    serve(programs, command, [f"/wrapped/stream?tenant={tenant}" for tenant in "abbbb" * 2])
    assert programs.calls_by() == {"a": 4, "b": 16}


@pytest.mark.parametrize(
    "command",
    [
        "opentelemetry-instrument gunicorn flask_app:app --workers 2 --threads 2 --max-requests 4",
        "gunicorn instrumented_flask_app:app --worker-class gevent",
        "gunicorn instrumented_flask_app:app --worker-class gevent --preload",
    ],
)
def test_flask_under_gunicorn(programs, command):
    paths = [f"/{route}?tenant={tenant}" for route in ("stream", "greenlets") for tenant in "abb"] + ["/decorated"]
    assert serve(programs, command + " --bind 127.0.0.1:{port}", paths) == [200] * 7
    rows = programs.service.rows("tasks,calls", group_by="tenant", service=programs.name)
    assert {row["tenant"]: pick(row, "tasks", "calls") for row in rows} == {"a": (2, 6), "b": (4, 12), "fixed": (1, 2)}


def test_gunicorn_workers_wait_for_a_slow_service_at_a_graceful_stop(programs, front, tmp_path):
    front.behaviour = "slow"
    (config := tmp_path / "config.py").write_text(
        "import thinkmeter\ndef post_fork(_, worker): thinkmeter.instrument()"
    )
    serve(programs, f"gunicorn flask_app:app --config {config} --bind 127.0.0.1:{{port}}", ["/stream?tenant=a"] * 5)
    assert programs.calls_by() == {"a": 15}


@pytest.mark.parametrize("instrument_in", ["module", "children"])
def test_celery_prefork_with_children_that_are_replaced(programs, tmp_path, instrument_in):
    (tmp_path / "messages").mkdir()
    (done := tmp_path / "done").touch()
    settings = {"BROKER_FOLDER": tmp_path, "INSTRUMENT_IN": instrument_in}
    assert programs.start("python", "celery_app.py", **settings).wait() == 0
    command = "celery -A celery_app worker --concurrency 2 --max-tasks-per-child 2 --without-mingle --without-gossip"
    worker = programs.start(*command.split(), **settings)
    wait_for(lambda: done.read_text() == "." * 6)
    worker.terminate()
    assert worker.wait(60) == 0
    assert programs.calls_by() == {"a": 1, "b": 4, None: 1}
    assert programs.service.total("tasks", service=programs.name) == {"tasks": 2}


def test_a_long_lived_greenlet_gives_the_task_up(programs):
    script = """
import gevent, gevent.event, gevent.pool
go = gevent.event.Event()
with thinkmeter.task("first", tenant="a"):
    gevent.pool.Pool(2).map(ask, range(2))
    gevent.get_hub().threadpool.apply(ask)
    late = gevent.spawn(lambda: go.wait() and ask())
with thinkmeter.task("second", tenant="b"):
    gevent.get_hub().threadpool.apply(ask)
    go.set()
    late.join()
"""
    assert programs.script(script).wait() == 0
    assert programs.calls_by() == {"a": 3, "b": 1, None: 1}


def test_opentelemetry_instrument_needs_no_change_to_the_code(programs):
    assert programs.start("opentelemetry-instrument", "python", "-c", "import model; model.ask()").wait() == 0
    assert programs.calls_by() == {None: 1}
