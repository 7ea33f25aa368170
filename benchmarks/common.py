"""What the benchmarks share."""

import json
import socket
import statistics
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
from platformdirs import user_cache_path

HOME = user_cache_path("thinkmeter") / "benchmarks"
"""Stores and environments that take long to build. Delete it to start afresh."""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def installed(name: str, *requirements: str) -> Path:
    """Another product's command. Its requirements conflict with ours, so it gets an environment of its own."""
    command = HOME / name / "bin" / name
    if not command.exists():
        venv.create(command.parent.parent, with_pip=True, clear=True)
        subprocess.run([command.with_name("pip"), "install", "--quiet", *requirements], check=True)
    return command


@dataclass
class Running:
    process: subprocess.Popen[bytes]
    port: int
    grpc_port: int
    http: httpx2.Client
    start_up_s: float = 0

    def get(self, path: str, **parameters: Any) -> Any:
        parameters = {name.rstrip("_"): value for name, value in parameters.items()}
        response = self.http.get(f"/api/v1/{path}", params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def memory_mb(self, kind: str = "VmHWM") -> int:
        """The peak so far, or with `RssAnon` what it holds now. Linux only."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{kind}:")[1].split()[0]) // 1024


@contextmanager
def running(
    command: list[str], port: int, grpc_port: int = 0, env: dict[str, str] | None = None, health: str = "/healthz"
) -> Iterator[Running]:
    began = time.perf_counter()
    process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
    server = Running(
        process, port, grpc_port, httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False)
    )
    try:
        while not server.start_up_s:
            assert process.poll() is None, "The server stopped"
            time.sleep(0.02)
            with suppress(httpx2.TransportError):
                server.http.get(health).raise_for_status()
                server.start_up_s = time.perf_counter() - began
        yield server
    finally:
        process.terminate()
        process.wait()


@contextmanager
def thinkmeter(data: Path | str, *options: str) -> Iterator[Running]:
    port, grpc_port = free_port(), free_port()
    command = [str(Path(sys.executable).with_name("thinkmeter")), "serve", "--data", str(data), *options]
    with running([*command, "--port", str(port), "--grpc-port", str(grpc_port)], port, grpc_port) as server:
        yield server


def median_ms(work: Callable[[], object], runs: int = 7) -> float:
    """After one run to warm up."""
    work()
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return round(statistics.median(times) * 1000, 1)


def report(**figures: Any) -> None:
    print(json.dumps(figures), flush=True)
