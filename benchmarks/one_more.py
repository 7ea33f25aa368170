"""What one more span costs in a task or trace of a million calls, against the same span in a new one.

Each time runs from sending the span over OTLP to an exact answer that holds it.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.common import Running, report, thinkmeter
from benchmarks.load import http_sender, send_all
from thinkmeter.call import Call
from thinkmeter.delivery.encode import encode
from thinkmeter.delivery.record import Record
from thinkmeter.vocabulary import NAME_OF

_BATCH_SPANS = 5000
_SECOND_NS = 10**9
_draw = random.Random(1)


@dataclass
class Work:
    """One trace, which is also one task. With `is_stamped` its spans name the task, and otherwise its root does."""

    is_stamped: bool
    step_ns: int
    trace_id: int = field(default_factory=lambda: _draw.getrandbits(128))
    root_id: int = field(default_factory=lambda: _draw.getrandbits(64))
    began_ns: int = field(default_factory=lambda: time.time_ns() - 15 * 86_400 * _SECOND_NS)
    calls: int = 0

    @property
    def stamp(self) -> dict[str, object]:
        return {NAME_OF["task_id"]: f"{self.trace_id:x}", NAME_OF["task_type"]: "batch"} if self.is_stamped else {}

    def root(self) -> Record:
        return Record(self.trace_id, self.root_id, 0, "job", self.began_ns, self.began_ns + _SECOND_NS, self.stamp)

    def call(self, number: int) -> Record:
        call = Call("chat", "openai", "gpt-5.5", "gpt-5.5", f"resp_{_draw.getrandbits(128):032x}")
        call.input_tokens, call.output_tokens, call.has_output = 1000, _draw.randrange(1, 2000), True
        call.finish_word = "length" if _draw.random() < 0.03 else "stop"
        started_ns, span_id = self.began_ns + number * self.step_ns, _draw.getrandbits(64)
        self.calls += 1
        return Record(
            self.trace_id, span_id, self.root_id, "chat", started_ns, started_ns + _SECOND_NS, self.stamp, call=call
        )

    def step(self) -> Record:
        started_ns = self.began_ns + self.calls * self.step_ns
        return Record(self.trace_id, _draw.getrandbits(64), self.root_id, "step", started_ns, started_ns, self.stamp)


SHAPES = {
    "a task, a call a second": lambda: Work(True, _SECOND_NS),
    "a trace without task attributes, 1,000 calls a second": lambda: Work(False, _SECOND_NS // 1000),
    "a task whose calls all start at once": lambda: Work(True, 0),
}
SPANS: dict[str, Callable[[Work], Record]] = {
    "a call at the end": lambda work: work.call(work.calls),
    "a call in the middle": lambda work: work.call(_draw.randrange(work.calls + 1)),
    "another span": Work.step,
}


def _body(records: list[Record]) -> bytes:
    return encode(records, {"service.name": "bench"})


def _fill(service: Running, work: Work, calls: int) -> None:
    http_sender(service.port)(_body([work.root()]))
    bodies = (
        _body([work.call(number) for number in range(first, min(first + _BATCH_SPANS, calls))])
        for first in range(0, calls, _BATCH_SPANS)
    )
    send_all(bodies, lambda: http_sender(service.port), clients=1)


def _time_ms(service: Running, record: Record) -> float:
    send, body, began = http_sender(service.port), _body([record]), time.perf_counter()
    send(body)
    service.get("metrics", metrics="calls")
    return (time.perf_counter() - began) * 1000


def _measure(shape: Callable[[], Work], calls: int, runs: int) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as data, thinkmeter(data) as service:
        _fill(service, large := shape(), calls)
        assert service.get("metrics", metrics="calls,tasks")["rows"] == [{"calls": calls, "tasks": 1}]
        # The merges that follow so many inserts would slow both sides alike, but unevenly.
        time.sleep(20)
        figures = {}
        for name, make in SPANS.items():
            pairs = [(_time_ms(service, make(large)), _time_ms(service, shape().call(0))) for _ in range(runs)]
            large_ms, new_ms = (statistics.median(side) for side in zip(*pairs, strict=True))
            figures[name] = {"ms": round(large_ms), "new_ms": round(new_ms), "ratio": round(large_ms / new_ms, 2)}
        (largest,) = service.get("tasks", order="calls", limit=1)["rows"]
        assert largest["calls"] == large.calls
        return figures | {"service": {"peak_memory_mb": service.memory_mb()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=15)
    given = parser.parse_args()
    figures = {name: _measure(shape, given.calls, given.runs) for name, shape in SHAPES.items()}
    ratios = [span["ratio"] for spans in figures.values() for span in spans.values() if "ratio" in span]
    report(calls=given.calls, shapes=figures, worst_ratio=max(ratios))


if __name__ == "__main__":
    main()
