"""OTLP bodies like those of a busy fleet, and clients that send them."""

import http.client
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy

from benchmarks.dataset import LEVELS, MODELS
from thinkmeter.call import Call
from thinkmeter.delivery.encode import encode
from thinkmeter.delivery.record import Record
from thinkmeter.vocabulary import NAME_OF

BATCH_SPANS = 512
_MARK = b"@@@@@@@@"
# Field 7 of a Span, the start time, and then field 8, the end time. Their top bytes are those of this century.
_TIMES = re.compile(rb"\x39.{7}[\x18-\x20]\x41.{7}[\x18-\x20]", re.DOTALL)


@dataclass
class Template:
    """A body whose ids and times can be made new for far less than it costs to encode one."""

    body: bytes
    calls: int

    def __post_init__(self) -> None:
        starts = numpy.array([match.start() + offset for match in _TIMES.finditer(self.body) for offset in (1, 10)])
        self._time_bytes = starts[:, None] + numpy.arange(8)

    def fresh(self, cycle: int, later_ns: int) -> bytes:
        body = numpy.frombuffer(self.body.replace(_MARK, b"%08x" % cycle), numpy.uint8).copy()
        body[self._time_bytes] = (body[self._time_bytes].view("<i8") + later_ns).view(numpy.uint8)
        return body.tobytes()


def _task(draw: random.Random, now_ns: int) -> list[Record]:
    """Two calls and the task's own span."""
    trace_id, task_span_id = int.from_bytes(_MARK + draw.randbytes(8)), draw.getrandbits(64)
    kind, user = draw.randrange(20), draw.randrange(100_000)
    named = {
        "task_id": f"{_MARK.decode()}{draw.getrandbits(48):012x}",
        "task_type": f"type-{kind:02}",
        "policy_version": "3",
        "tenant": f"tenant-{user % 1000}",
        "team": f"team-{kind % 5}",
        "user": f"user-{user}",
    }
    stamp: dict[str, object] = {NAME_OF[name]: value for name, value in named.items()}
    records, ended_ns = [], now_ns
    for _ in range(2):
        provider, model = draw.choice(MODELS)
        output = int(draw.lognormvariate(6.5, 0.9)) + 1
        call = Call("chat", provider, model, model, f"resp_{_MARK.decode()}{draw.getrandbits(128):032x}")
        call.effort, call.max_output_tokens, call.tier = draw.choice(LEVELS), 16_000, "default"
        call.input_tokens = int(draw.lognormvariate(7.5, 0.8))
        call.cache_read_tokens, call.cache_write_tokens = draw.choice((0, call.input_tokens // 256 * 128)), 0
        call.output_tokens, call.reasoning_tokens = output, int(output * draw.random())
        call.finish_word, call.has_output = "length" if draw.random() < 0.03 else "stop", True
        started_ns = ended_ns - output * 12_000_000
        records.append(
            Record(trace_id, draw.getrandbits(64), task_span_id, "chat", started_ns, ended_ns, stamp, call=call)
        )
        ended_ns = started_ns
    own = stamp | {NAME_OF["kind"]: "task", NAME_OF["outcome"]: "success"}
    return [*records[::-1], Record(trace_id, task_span_id, 0, "task", ended_ns, now_ns, own)]


def templates(spans: int, batch_spans: int = BATCH_SPANS, seed: int = 1) -> list[Template]:
    """A task's spans are spread over bodies up to 60,000 spans apart, as they are when tasks take a while."""
    draw, now_ns = random.Random(seed), time.time_ns()
    placed = [
        (number * 3 + step * gap, record)
        for number in range(spans // 3 + 1)
        for gap in [draw.uniform(1, min(30_000, spans / 7))]
        for step, record in enumerate(_task(draw, now_ns))
    ]
    records = [record for _, record in sorted(placed, key=lambda pair: pair[0])][:spans]
    batches = [records[start : start + batch_spans] for start in range(0, spans, batch_spans)]
    resource = {"service.name": "bench", "deployment.environment.name": "production"}
    return [Template(encode(batch, resource), sum(record.call is not None for record in batch)) for batch in batches]


class Stream:
    """Fresh bodies for `seconds`, to be drawn from any thread."""

    def __init__(self, made: list[Template], seconds: float) -> None:
        self.calls = self.bodies = 0
        self._made, self._lock = made, threading.Lock()
        self._began_ns, self._seconds = time.time_ns(), seconds
        self._first_cycle = random.getrandbits(30)

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        with self._lock:
            cycle, place = divmod(self.bodies, len(self._made))
            if (elapsed_ns := time.time_ns() - self._began_ns) > self._seconds * 1e9:
                raise StopIteration
            if not place:
                self._later_ns = elapsed_ns
            self.bodies += 1
            self.calls += self._made[place].calls
            return self._made[place].fresh(self._first_cycle + cycle, self._later_ns)

    def stop(self) -> None:
        self._seconds = 0


def http_sender(port: int, content_type: str = "application/x-protobuf") -> Callable[[bytes], None]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)

    def send(body: bytes) -> None:
        while True:
            connection.request("POST", "/v1/traces", body, {"content-type": content_type})
            response = connection.getresponse()
            answer = response.read()
            if response.status != 503:
                assert response.status == 200 and answer in (b"", b"{}"), answer
                return
            time.sleep(1)

    return send


def send_all(bodies: Iterator[bytes], new_sender: Callable[[], Callable[[bytes], object]], clients: int = 10) -> None:
    """Each client sends its next body when the last is acknowledged."""

    def client(_: int) -> None:
        send = new_sender()
        for body in bodies:
            send(body)

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
