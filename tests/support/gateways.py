"""`thinkmeter gateway` as a user starts it, and a provider on loopback that answers as a test tells it."""

import json
import os
import select
import subprocess
import threading
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import httpx2
import playwright
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.providers import JSON, SSE, response
from tests.support.servers import COMMAND, NO_AUTHORITIES, answers, free_port, local_server, wait_for
from thinkmeter_gateway.upstreams import BUILT_IN

NODE = Path(playwright.__file__).parent / "driver" / "node"
NODE_PROGRAMS = Path(__file__).parents[1] / "gateway" / "node"
needs_node_packages = pytest.mark.skipif(
    not (NODE_PROGRAMS / "node_modules").is_dir() and not os.environ.get("CI"),
    reason="`make test` installs them, where there is npm",
)
REQUEST = {"model": "house-model", "input": "SECRET-PROMPT", "max_output_tokens": 1000}
KEY = {"authorization": "Bearer SECRET-KEY"}
_numbers = count()


def new_name(prefix="n"):
    return f"{prefix}_{next(_numbers)}"


def naming(**labels):
    return {f"Thinkmeter-{name.replace('_', '-').title()}": value for name, value in labels.items()}


class Provider:
    """`answer(request)` gives a body, a stream's chunks, or a status, headers and either of those."""

    def __init__(self):
        self._running = ExitStack()
        self.reset()
        self.url = self._running.enter_context(local_server(self._respond))
        sockets = serve(self._converse, "127.0.0.1", 0, process_request=self._open, select_subprotocol=self._protocol)
        self._running.enter_context(sockets)
        threading.Thread(target=sockets.serve_forever, daemon=True).start()
        self.socket_url = f"http://127.0.0.1:{sockets.socket.getsockname()[1]}"

    def reset(self):
        """Each call then costs $0.012 at the test prices."""
        self.requests, self.decline = [], lambda connection: None
        self.answer = lambda request: response(id=new_name("resp"))

    @property
    def bodies(self):
        return [json.loads(request.body) for request in self.requests]

    def _respond(self, handler, body):
        def is_left_within(seconds):
            return bool(select.select([handler.connection], [], [], seconds)[0])

        request = SimpleNamespace(path=handler.path, headers=handler.headers, body=body, is_left_within=is_left_within)
        self.requests.append(request)
        answer = self.answer(request)
        if isinstance(answer, dict):
            return 200, JSON, json.dumps(answer).encode()
        return answer if isinstance(answer, tuple) else (200, SSE, answer)

    def _open(self, connection, request):
        self.requests.append(request)
        return self.decline(connection)

    def _protocol(self, connection, offered):
        return offered[0] if offered else None

    def _converse(self, connection):
        with suppress(ConnectionClosed):
            self.converse(connection)

    def close(self):
        self._running.close()


class _Unrecorded(httpx2.Client):
    # As it is before any test has started the library.
    send = httpx2.Client.send


class Gateway:
    """Every built-in upstream leads to the provider, so that no test can reach a real one."""

    def __init__(self, endpoint, provider, folder, *arguments, command=COMMAND, env=None):
        self.port, self.spool, self.log = free_port(), folder / "gateway-spool", folder / f"{new_name('log')}.txt"
        self.url = f"http://127.0.0.1:{self.port}"
        upstreams = dict.fromkeys(BUILT_IN, provider.url) | {"openai-sockets": provider.socket_url}
        self.command = [command, "gateway", "--port", str(self.port), *map(str, arguments)]
        self.command += [f"--upstream={name}={url}" for name, url in upstreams.items()]
        self.env = os.environ | {"THINKMETER_ENDPOINT": endpoint, "THINKMETER_SPOOL_DIR": str(self.spool)} | (env or {})
        self.http = _Unrecorded(base_url=self.url, timeout=60, trust_env=False, verify=NO_AUTHORITIES)

    def __enter__(self):
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(self.command, env=self.env, cwd="/", stdout=log, stderr=log)
        wait_for(lambda: self.process.poll() is not None or answers(f"{self.url}/healthz"))
        assert self.process.poll() is None, self.log.read_text()
        return self

    def __exit__(self, *error):
        self.http.close()
        self.process.kill()
        self.process.wait()
        assert "SECRET" not in self.log.read_text()

    def ask(self, body=REQUEST, path="/openai/v1/responses", **labels):
        return self.http.post(path, json=body, headers=KEY | naming(**labels))

    def stream(self, body=REQUEST, path="/openai/v1/responses", **labels):
        return self.http.stream("POST", path, json=body | {"stream": True}, headers=KEY | naming(**labels))


def stored_calls(service, how_many=1, **filters):
    wait_for(lambda: len(service.calls(**filters)) >= how_many, 20)
    return service.calls(**filters)
