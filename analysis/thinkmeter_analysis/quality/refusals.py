"""Requests with spans that were refused whole. They are counted in memory: whoever has no token must store nothing."""

import threading
from dataclasses import dataclass
from datetime import UTC, datetime

# A 503 is not among them, because the sender tries again and nothing is lost.
_ADVICE = {
    400: "Check that the sender exports OTLP, with traces to /v1/traces and logs to /v1/logs.",
    401: "Give the sender a token with the ingest role. To make one, run: thinkmeter token create --role ingest",
    403: "Give the sender a token with the ingest role. A service without tokens takes spans only from its own "
    "machine, and none from a web page.",
    404: "Turn on the sender's export of traces or logs. Its metrics are not needed.",
    413: "Have the sender put fewer spans in each request.",
    415: "Set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf in the sender, and compress with gzip or not at all.",
}
_MOST_LETTERS = 300


@dataclass(frozen=True)
class RefusedRequests:
    status: int
    """As in HTTP, also for gRPC."""
    message: str
    """What the last of them was told."""
    requests: int
    last_seen_at: datetime
    advice: str


class Refusals:
    """Those of this process, since it started."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_status: dict[int, RefusedRequests] = {}

    def add(self, status: int, message: str) -> None:
        if status not in _ADVICE:
            return
        with self._lock:
            earlier = self._by_status[status].requests if status in self._by_status else 0
            self._by_status[status] = RefusedRequests(
                status, message[:_MOST_LETTERS], earlier + 1, datetime.now(UTC), _ADVICE[status]
            )

    def latest_first(self) -> list[RefusedRequests]:
        with self._lock:
            return sorted(self._by_status.values(), key=lambda refused: refused.last_seen_at, reverse=True)
