"""The background thread that batches records, sends them, and spools what the service cannot take yet."""

import gzip
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import cast

from thinkmeter.delivery import sender
from thinkmeter.delivery.encode import encode
from thinkmeter.delivery.record import Record, new_span_id, new_trace_id
from thinkmeter.delivery.spool import Spool
from thinkmeter.faults import contained, warn
from thinkmeter.vocabulary import NAME_OF

MAX_QUEUED_SPANS = 200_000
_BATCH_SPANS = 2000
_INTERVAL_S = 0.5
_MAX_BACKOFF_S = 15
_EXIT_WAIT_S = 2
_DROPPED = NAME_OF["dropped_spans"]


@dataclass(frozen=True)
class Destination:
    endpoint: str
    token: str | None = field(repr=False)
    spool_dir: Path


@dataclass
class _Flush:
    deadline: float
    done: threading.Event = field(default_factory=threading.Event)
    delivered: bool = False


def _drop_notice(spans: int) -> Record:
    now_ns = time.time_ns()
    return Record(new_trace_id(), new_span_id(), 0, "dropped", now_ns, now_ns, {_DROPPED: spans})


class Shipper:
    """`add` takes no lock and does no I/O, so it is safe on any thread and inside a finaliser."""

    def __init__(self, destination: Destination, resource: Callable[[], Mapping[str, str]]) -> None:
        self.destination = destination
        self._resource = resource
        self._spool = Spool(destination.spool_dir)
        self._queue: deque[Record] = deque()
        self._in_flight: list[Record] = []
        self._requests: SimpleQueue[_Flush | None] = SimpleQueue()
        self._unreported_drops = 0
        self._lost_since_flush = False
        self._retry_at = 0.0
        self._backoff_s = 0.0
        self._service_is_busy = False
        self._unstarted = [threading.Thread(target=self._run, name="thinkmeter", daemon=True)]
        self._closed = False

    def start(self) -> None:
        # Popping is atomic, so one caller starts the thread. RuntimeError: the interpreter is shutting down.
        with suppress(IndexError, RuntimeError):
            thread = self._unstarted.pop()
            self._outlast_multiprocessing()
            thread.start()

    def _outlast_multiprocessing(self) -> None:
        """Its children leave through os._exit, which skips atexit, and a pool ends its workers with SIGTERM."""
        util = sys.modules.get("multiprocessing.util")
        if util is None or util.process.parent_process() is None:
            return
        util.Finalize(None, self.close, exitpriority=0)
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._spool_and_die)

    def _spool_and_die(self, number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        with contained:
            self._spool_the_rest()
        signal.raise_signal(number)

    def add(self, record: Record) -> None:
        if len(self._queue) >= MAX_QUEUED_SPANS:
            self._drop(1)
            return
        self._queue.append(record)
        if self._closed:
            self._spool_the_rest()
        elif self._unstarted:
            self.start()

    def flush(self, timeout_s: float) -> bool:
        self.start()
        request = _Flush(time.monotonic() + timeout_s)
        self._requests.put(request)
        return not self._closed and request.done.wait(timeout_s) and request.delivered

    def close(self) -> None:
        """Deliver what can be delivered quickly and leave the rest in the spool."""
        with contained:
            if self._queue or self._in_flight or self._unreported_drops or self._spool.files():
                self.flush(_EXIT_WAIT_S)
            self._closed = True
            self._requests.put(None)
            self._spool_the_rest()

    def _spool_the_rest(self) -> None:
        records, lost = self._in_flight or self._take_batch(), 0
        while records:
            if not self._spool.add(self._encode(records), len(records)):
                lost += sum(cast(int, record.attributes.get(_DROPPED, 1)) for record in records)
            records = self._take_batch()
        if lost:
            warn("Thinkmeter lost %d spans at exit: the service is down and the spool is full or read-only", lost)
            self._spool.add(self._encode([_drop_notice(lost)]), 1, is_notice=True)

    def _run(self) -> None:
        while not self._closed:
            request = None
            with suppress(Empty):
                request = self._requests.get(timeout=_INTERVAL_S)
            with contained:
                if request is not None:
                    self._serve(request)
                elif not self._closed:
                    self._ship()
            if request is not None:
                request.done.set()

    def _serve(self, request: _Flush) -> None:
        self._retry_at = 0
        delivered = self._ship()
        while not delivered and self._service_is_busy and self._retry_at < request.deadline:
            time.sleep(max(0, self._retry_at - time.monotonic()))
            delivered = self._ship()
        request.delivered = delivered and not self._lost_since_flush
        self._lost_since_flush = False

    def _ship(self) -> bool:
        """Whether everything that was waiting, in memory or on disk, has now been answered."""
        self._ship_queue()
        if time.monotonic() < self._retry_at:
            return False
        for file in self._spool.files():
            with suppress(FileNotFoundError):
                if not self._post(file.read_bytes(), self._spool.spans_in(file)):
                    return False
                file.unlink()
            if len(self._queue) >= _BATCH_SPANS:
                self._ship_queue()
        return time.monotonic() >= self._retry_at

    def _ship_queue(self) -> None:
        for _ in range(len(self._queue) // _BATCH_SPANS + 1):
            records = self._take_batch()
            if records:
                body = self._encode(records)
                if not self._post(body, len(records)) and not self._spool.add(body, len(records)):
                    self._hold_in_memory(records)
                    return
            self._in_flight = []

    def _hold_in_memory(self, records: list[Record]) -> None:
        """The spool is full or read-only. The queue's own limit now decides what is dropped."""
        self._queue.extendleft(reversed(records))
        self._in_flight = []

    def _take_batch(self) -> list[Record]:
        """The records count as in flight from the moment they leave the queue, so that an exit cannot miss them."""
        records: list[Record] = []
        self._in_flight = records
        with suppress(IndexError):
            while len(records) < _BATCH_SPANS:
                records.append(self._queue.popleft())
        if dropped := self._unreported_drops:
            self._unreported_drops -= dropped
            records.append(_drop_notice(dropped))
        return records

    def _encode(self, records: list[Record]) -> bytes:
        return gzip.compress(encode(records, self._resource()), compresslevel=1)

    def _post(self, body: bytes, spans: int) -> bool:
        if time.monotonic() < self._retry_at:
            return False
        reply = sender.post(self.destination.endpoint, self.destination.token, body, spans)
        self._service_is_busy = reply.retry_after_s is not None
        if reply.answered:
            self._backoff_s = 0
            self._lost_since_flush |= reply.rejected_spans > 0
            # A proxy may have refused it, so the service may not know. One span alone could be this very notice.
            if reply.is_refused_whole and spans > 1:
                self._unreported_drops += spans
        else:
            self._backoff_s = min(reply.retry_after_s or self._backoff_s * 2 or _INTERVAL_S, _MAX_BACKOFF_S)
            self._retry_at = time.monotonic() + self._backoff_s
        return reply.answered

    def _drop(self, spans: int) -> None:
        self._unreported_drops += spans
        self._lost_since_flush = True
        warn("Thinkmeter is dropping spans because its queue is full; the service will be told how many")
