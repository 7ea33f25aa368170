"""Spans acknowledged, priced and queryable each second, against only decoding the same bodies in Python."""

import argparse
import statistics
import tempfile
import threading
import time
from datetime import UTC, datetime

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.common import Running, report, thinkmeter
from benchmarks.load import BATCH_SPANS, Stream, Template, http_sender, send_all, templates


def decode_only(bodies: list[bytes]) -> tuple[float, int]:
    """Seconds, and the sum of input tokens."""
    began, input_tokens = time.perf_counter(), 0
    for body in bodies:
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            for scope in group.scope_spans:
                for span in scope.spans:
                    values = {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}
                    input_tokens += values.get("gen_ai.usage.input_tokens", 0)
    return time.perf_counter() - began, input_tokens


def burst(bodies: list[bytes], input_tokens: int) -> float:
    """Seconds from the first request to an exact answer that holds every span."""
    with tempfile.TemporaryDirectory() as data, thinkmeter(data) as service:
        began = time.perf_counter()
        send_all(iter(bodies), lambda: http_sender(service.port))
        (total,) = service.get("metrics", metrics="input_tokens,unpriced_calls")["rows"]
        seconds = time.perf_counter() - began
    assert total == {"input_tokens": input_tokens, "unpriced_calls": 0}, total
    return seconds


def lag_s(service: Running) -> float:
    answer = service.get("metrics", metrics="calls", settled=True)
    return (datetime.now(UTC) - datetime.fromisoformat(answer["as_of"])).total_seconds()


def sustained(made: list[Template], seconds: float) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as data, thinkmeter(data) as service:
        stream, lags, began = Stream(made, seconds), [], time.perf_counter()
        sending = threading.Thread(target=send_all, args=(stream, lambda: http_sender(service.port)))
        sending.start()
        while sending.is_alive():
            lags.append(lag_s(service))
            sending.join(1)
        assert service.get("metrics", metrics="calls")["rows"] == [{"calls": stream.calls}]
        rate = stream.bodies * BATCH_SPANS / (time.perf_counter() - began)
        return {"spans_per_s": round(rate), "worst_lag_s": round(max(lags), 1), "peak_memory_mb": service.memory_mb()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=200_000)
    parser.add_argument("--seconds", type=int, default=300, help="of sustained load; 0 for none")
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    made = templates(given.spans)
    bodies = [template.fresh(0, 0) for template in made]
    decoded = [decode_only(bodies) for _ in range(given.runs)]
    baseline = given.spans / statistics.median(seconds for seconds, _ in decoded)
    rate = given.spans / statistics.median(burst(bodies, decoded[0][1]) for _ in range(given.runs))
    figures = {
        "decode_only_spans_per_s": round(baseline),
        "burst_spans_per_s": round(rate),
        "burst_ratio": round(rate / baseline, 2),
    }
    if given.seconds:
        long_run = sustained(made, given.seconds)
        figures |= {f"sustained_{name}": value for name, value in long_run.items()}
        figures["sustained_ratio"] = round(long_run["spans_per_s"] / baseline, 2)
    report(**figures)


if __name__ == "__main__":
    main()
