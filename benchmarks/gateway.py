"""The same Chat Completions calls to a local provider: directly, through our gateway, and through LiteLLM's proxy.

Our gateway records every call to a running service. LiteLLM has no callback and no database, which is its fastest.
"""

import asyncio
import json
import os
import resource
import secrets
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from benchmarks.common import Running, free_port, installed, report, running, thinkmeter

_MODEL, _CHUNKS, _CLIENTS, _OPEN_STREAMS, _LOAD_S = "gpt-5-mini", 200, 32, 1000, 10
_USAGE = {"prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 1500}
_KEY = f"sk-{secrets.token_hex(32)}"
_HEADERS = {"content-type": "application/json", "authorization": f"Bearer {_KEY}", "thinkmeter-task-type": "benchmark"}


def _body(prompt_bytes: int, *, stream: bool = False, user: str = "someone") -> bytes:
    messages = [{"role": "user", "content": "word " * (prompt_bytes // 5)}]
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    request = {"model": _MODEL, "messages": messages, "reasoning_effort": "low", "max_completion_tokens": 2000}
    return json.dumps(request | options | {"user": user}).encode()


# Each with the number of calls to time.
_CASES = {
    "plain": (_body(2000), 600),
    "stream": (_body(2000, stream=True), 60),
    "large_prompt": (_body(2_000_000), 30),
}
_HELD = _body(20_000, stream=True, user="waiting")


def provide(port: int) -> None:
    numbers = count()

    async def complete(request: web.Request) -> web.StreamResponse:
        ending = (await request.read())[-200:]
        common = {"id": f"chatcmpl-{next(numbers)}", "created": 1, "model": _MODEL}
        if b'"stream"' not in ending:
            choice = {"index": 0, "message": {"role": "assistant", "content": "word " * 200}, "finish_reason": "stop"}
            return web.json_response(common | {"object": "chat.completion", "choices": [choice], "usage": _USAGE})

        def event(**fields: Any) -> bytes:
            return f"data: {json.dumps(common | {'object': 'chat.completion.chunk'} | fields)}\n\n".encode()

        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        # LiteLLM stops a stream whose chunks are all alike.
        texts = [event(choices=[{"index": 0, "delta": {"content": text}}]) for text in ("word ", "word, ")]
        for number in range(_CHUNKS):
            await response.write(texts[number % 2])
            if b'"waiting"' in ending:
                await asyncio.sleep(20)
        await response.write(event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}]))
        await response.write_eof(event(choices=[], usage=_USAGE) + b"data: [DONE]\n\n")
        return response

    async def health(request: web.Request) -> web.Response:
        return web.Response()

    app = web.Application(client_max_size=2**24)
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/healthz", health)])
    web.run_app(app, host="127.0.0.1", port=port, backlog=4096, handler_cancellation=True, print=None)


@contextmanager
def _servers(folder: Path) -> Iterator[tuple[Running, dict[str, Running]]]:
    """The service, and what each side sends its calls to."""
    ports = {name: free_port() for name in ("direct", "thinkmeter", "litellm")}
    provider = f"http://127.0.0.1:{ports['direct']}"
    model = {"model": f"openai/{_MODEL}", "api_base": f"{provider}/v1", "api_key": "sk-fake"}
    config = folder / "litellm.yaml"
    config.write_text(json.dumps({"model_list": [{"model_name": _MODEL, "litellm_params": model}]}))
    environment = {"PATH": os.defpath, "HOME": str(folder), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    environment["LITELLM_MASTER_KEY"] = _KEY
    # Without these, its pool would make some of the open streams wait.
    environment |= {
        "AIOHTTP_CONNECTOR_LIMIT": "5000",
        "AIOHTTP_CONNECTOR_LIMIT_PER_HOST": "5000",
        "LITELLM_LOG": "ERROR",
    }
    with ExitStack() as stack:
        service = stack.enter_context(thinkmeter(folder / "data"))
        commands = {
            "direct": [sys.executable, "-m", "benchmarks.gateway"],
            "thinkmeter": [Path(sys.executable).with_name("thinkmeter"), "gateway", f"--upstream=openai={provider}"],
            "litellm": [installed("litellm", "litellm[proxy]==1.108.*"), "--config", config, "--telemetry", "False"],
        }
        environment["THINKMETER_ENDPOINT"] = str(service.http.base_url)
        sides = {}
        for name, command in commands.items():
            arguments = [*map(str, command), "--host", "127.0.0.1", "--port", str(ports[name])]
            health = "/health/liveliness" if name == "litellm" else "/healthz"
            sides[name] = stack.enter_context(running(arguments, ports[name], env=environment, health=health))
        yield service, sides


class _Load:
    def __init__(self, session: aiohttp.ClientSession, sides: dict[str, Running]) -> None:
        self._session, self._sides = session, sides
        self.answered: Counter[str] = Counter()

    def _post(self, side: str, body: bytes) -> Any:
        prefix = "/openai" if side == "thinkmeter" else ""
        url = f"http://127.0.0.1:{self._sides[side].port}{prefix}/v1/chat/completions"
        return self._session.post(url, data=body, headers=_HEADERS, raise_for_status=True)

    async def _call_s(self, side: str, body: bytes) -> float:
        began = time.perf_counter()
        async with self._post(side, body) as answer:
            assert (await answer.read()).count(b"word") == _CHUNKS
        self.answered[side] += 1
        return time.perf_counter() - began

    async def added_ms(self, body: bytes, calls: int) -> dict[str, float]:
        """The sides take turns, ten calls at a time. The pause is for work that one does after answering."""
        times: dict[str, list[float]] = {side: [] for side in self._sides}
        for _ in range(calls // 10 + 1):
            for side, of_side in times.items():
                of_side += [await self._call_s(side, body) for _ in range(10)]
                await asyncio.sleep(0.05)
        medians = {side: statistics.median(of_side[10:]) * 1000 for side, of_side in times.items()}
        return {side: round(medians[side] - medians["direct"], 2) for side in ("thinkmeter", "litellm")}

    async def calls_per_s(self, side: str) -> int:
        began, before = time.perf_counter(), self.answered[side]

        async def client() -> None:
            while time.perf_counter() < began + _LOAD_S:
                await self._call_s(side, _CASES["plain"][0])

        await asyncio.gather(*(client() for _ in range(_CLIENTS)))
        return round((self.answered[side] - before) / (time.perf_counter() - began))

    async def peak_mb_with_open_streams(self, side: str) -> int:
        async with AsyncExitStack() as streams:

            async def hold() -> None:
                answer = await streams.enter_async_context(self._post(side, _HELD))
                assert b"word" in await answer.content.readline()

            await asyncio.gather(*(hold() for _ in range(_OPEN_STREAMS)))
            return self._sides[side].memory_mb()


async def _measure(service: Running, sides: dict[str, Running]) -> dict[str, dict[str, float]]:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2)) as session:
        load = _Load(session, sides)
        figures = {f"{name}_added_ms": await load.added_ms(*case) for name, case in _CASES.items()}
        figures["calls_per_s"], figures["peak_mb"] = {}, {}
        # Ours is last, so that the service's work on its calls does not slow another.
        for side in ("direct", "litellm", "thinkmeter"):
            figures["calls_per_s"][side] = await load.calls_per_s(side)
        for side in ("litellm", "thinkmeter"):
            figures["peak_mb"][side] = await load.peak_mb_with_open_streams(side)
    sides["thinkmeter"].process.terminate()
    sides["thinkmeter"].process.wait()
    answered = load.answered["thinkmeter"]
    expected = {"calls": answered + _OPEN_STREAMS, "output_tokens": answered * _USAGE["completion_tokens"]}
    assert service.get("metrics", metrics="calls,output_tokens")["rows"] == [expected]
    return {name: one | {"ratio": round(one["thinkmeter"] / one["litellm"], 3)} for name, one in figures.items()}


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with tempfile.TemporaryDirectory() as folder, _servers(Path(folder)) as (service, sides):
        report(**asyncio.run(_measure(service, sides)))


if __name__ == "__main__":
    provide(int(sys.argv[-1])) if "--port" in sys.argv else main()
