"""The real service, in this process or in one of its own, and small local HTTP servers."""

import os
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
import uvicorn

import thinkmeter
from tests.support.spans import logs_body, request_body
from thinkmeter_service.app import create_app
from thinkmeter_service.service import Service

COMMAND = str(Path(sys.executable).with_name("thinkmeter"))
PROTOBUF = {"content-type": "application/x-protobuf"}
# A client otherwise loads every certificate authority, which takes 20 ms and is of no use over plain HTTP.
NO_AUTHORITIES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Still waiting after {timeout_s} s"
        time.sleep(0.05)
    return found


def answers(url):
    try:
        return httpx2.get(url, trust_env=False, verify=NO_AUTHORITIES).status_code == 200
    except httpx2.TransportError:
        return False


class Api:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.http = httpx2.Client(base_url=self.url, timeout=120, trust_env=False, verify=NO_AUTHORITIES)

    def get(self, path, **params):
        response = self.http.get(f"/api/v1/{path}", params={name.rstrip("_"): value for name, value in params.items()})
        assert response.status_code == 200, response.text
        return response.json()

    def post(self, path, **body):
        response = self.http.post(f"/api/v1/{path}", json={name.rstrip("_"): value for name, value in body.items()})
        assert response.status_code == 200, response.text
        return response.json()

    def send(self, *spans):
        response = self.http.post("/v1/traces", content=request_body(spans), headers=PROTOBUF)
        assert (response.status_code, response.content) == (200, b"")

    def log(self, *records):
        response = self.http.post("/v1/logs", content=logs_body(records), headers=PROTOBUF)
        assert (response.status_code, response.content) == (200, b"")

    def calls(self, **params):
        """Oldest first."""
        return self.get("calls", limit=10_000, **params)["rows"][::-1]

    def recorded(self, **params):
        """The calls, once this process's library has delivered them."""
        assert thinkmeter.flush()
        return self.calls(**params)

    def rows(self, metrics, **params):
        return self.get("metrics", metrics=metrics, **params)["rows"]

    def total(self, metrics, **params):
        (row,) = self.rows(metrics, **params)
        return row

    def command(self, *arguments, **options):
        environment = os.environ | {"THINKMETER_ENDPOINT": self.url, "COLUMNS": "200"} | options.pop("env", {})
        return subprocess.run(
            [COMMAND, *map(str, arguments)], env=environment, capture_output=True, text=True, **options
        )


class InProcess(Api):
    """Without background jobs, so that a test decides when they run."""

    def __init__(self, store, config, port=None):
        # Bound at once, or another test could take the port while the service is being made.
        listener = socket.create_server(("127.0.0.1", port or 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        super().__init__(listener.getsockname()[1])
        self.service = Service(store, config)
        self.store, self.workspace = store, self.service.workspace
        self.app = create_app(self.service)
        self._server = uvicorn.Server(
            uvicorn.Config(self.app, port=self.port, log_config=None, ws="none", lifespan="off")
        )
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        wait_for(lambda: self._server.started)

    def close(self):
        if self._thread.is_alive():
            self.http.close()
            self._server.should_exit = self._server.force_exit = True
            self._thread.join()
            self.service.close()


class Process(Api):
    """`thinkmeter serve`, as a user starts it."""

    def __init__(self, *arguments, port=None, grpc_port=0, command=COMMAND, env=None):
        super().__init__(port or free_port())
        self._command = [
            command,
            "serve",
            "--port",
            str(self.port),
            "--grpc-port",
            str(grpc_port),
            *map(str, arguments),
        ]
        self._env = os.environ | (env or {})

    def start(self, wait=True):
        self.process = subprocess.Popen(self._command, env=self._env, cwd="/")
        return self.ready() if wait else self

    def ready(self):
        wait_for(lambda: self.process.poll() is not None or answers(f"{self.url}/healthz"), 180)
        assert self.process.poll() is None
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()


@contextmanager
def local_server(respond, port=0):
    """Yields its URL. `respond(handler, body)` returns a status, headers, and the body or its chunks."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            status, headers, content = respond(self, self.read_body())
            self.send_response(status)
            for name, value in {"transfer-encoding": "chunked", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in filter(None, [content] if isinstance(content, bytes) else content):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

        do_GET = do_DELETE = do_POST

        def read_body(self):
            if "chunked" not in self.headers.get("transfer-encoding", ""):
                return self.rfile.read(int(self.headers.get("content-length", 0)))
            chunks = []
            while size := int(self.rfile.readline(), 16):
                chunks.append(self.rfile.read(size + 2)[:-2])
            self.rfile.readline()
            return b"".join(chunks)

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

        def handle_error(self, request, address):
            if not isinstance(sys.exception(), OSError):
                super().handle_error(request, address)

    Handler.disable_nagle_algorithm = True
    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
