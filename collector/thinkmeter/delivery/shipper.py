"""The background thread that sends what is in one spool."""

import os
import queue
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from opentelemetry import context as otel

from thinkmeter.delivery import application
from thinkmeter.delivery.batch import DROPPED, Batch, Resource
from thinkmeter.delivery.record import Record, new_span_id, new_trace_id, to_line
from thinkmeter.delivery.sender import Sender
from thinkmeter.delivery.spool import BATCH_SPANS, Spool
from thinkmeter.faults import contained, warn

MAX_SPANS_IN_MEMORY = 200_000
_INTERVAL_S = 0.5
_MAX_BACKOFF_S = 15
_POLL_S = 0.02


@dataclass(frozen=True)
class Destination:
    sender: Sender
    spool_dir: Path


@dataclass
class _Flush:
    deadline: float
    known_losses: object
    done: threading.Event = field(default_factory=lambda: threading.Event())
    delivered: bool = False


class Shipper:
    """It serves the process that made it. `add` takes no lock, so it is safe on any thread and inside a finaliser."""

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self._pid = os.getpid()
        self._spool = Spool(destination.spool_dir)
        self.unfinished = self._spool.unfinished
        self._unwritten: deque[bytes] = deque()
        self._unreported_drops = 0
        self._losses = 0
        self._losses_at_last_flush = self._losses_so_far()
        self._answers = 0
        self._waited_in_vain = False
        self._retry_at = 0.0
        self._backoff_s = 0.0
        self._service_is_busy = False
        self._is_stopped = False
        # Looked up now and not at import, because gevent replaces them.
        self._requests: queue.SimpleQueue[_Flush] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="thinkmeter", daemon=True)

    def start(self) -> None:
        # RuntimeError: the interpreter is shutting down. The spool keeps the spans for the next process.
        with suppress(RuntimeError):
            self._thread.start()

    def stop(self) -> None:
        self._is_stopped = True

    def add(self, line: bytes) -> None:
        if self._spool.append(line):
            return
        warn("Thinkmeter cannot write to %s, so spans wait in memory and may be lost", self.destination.spool_dir)
        if len(self._unwritten) < MAX_SPANS_IN_MEMORY:
            self._unwritten.append(line)
        else:
            self._unreported_drops += 1
            self._losses += 1

    def flush(self, timeout_s: float) -> bool:
        request = self._request(timeout_s)
        return request.done.wait(timeout_s) and request.delivered

    def deliver_before_exit(self, patience_s: float, at_most_s: float, *, is_worker: bool) -> None:
        """Go on for as long as the service answers every `patience_s`. What is left stays in the spool."""
        # Workers come and go, so they share what they learn, and only the first waits for a service that hangs.
        is_hopeless = self._waited_in_vain or (is_worker and self._spool.was_silent_for(patience_s))
        if not is_hopeless and self.destination.sender.works_in_this_process():
            request, answers = self._request(at_most_s), self._answers
            while not request.done.wait(patience_s) and time.monotonic() < request.deadline + _POLL_S:
                if answers == self._answers:
                    break
                answers = self._answers
            if not request.done.is_set() and answers == self._answers:
                self._waited_in_vain = True
                self._spool.note_silence(patience_s)
        if lost := len(self._unwritten) + self._unreported_drops:
            warn("Thinkmeter loses %d spans at exit: they could be neither sent nor written to disk", lost)

    def _request(self, timeout_s: float) -> _Flush:
        request = _Flush(time.monotonic() + timeout_s, self._losses_at_last_flush)
        self._requests.put(request)
        return request

    # On the background thread

    def _run(self) -> None:
        otel.attach(otel.set_value(otel._SUPPRESS_INSTRUMENTATION_KEY, True))
        # Under gevent this is a greenlet, which would live on in a forked child.
        while not self._is_stopped and os.getpid() == self._pid:
            with contained:
                self._ship(of_everyone=False)
            with suppress(queue.Empty):
                while os.getpid() == self._pid:
                    request = self._requests.get(timeout=_INTERVAL_S)
                    with contained:
                        self._serve(request)
                    request.done.set()

    def _serve(self, request: _Flush) -> None:
        """Other processes may be sending some of the files, so it is done when the files have gone."""
        waiting = self._spool.files_of_lines()
        self._retry_at = 0
        while True:
            self._ship(of_everyone=True)
            waiting &= self._spool.files_of_lines()
            if not (waiting or self._unwritten or self._spool.has_kept_requests()):
                request.delivered = self._losses_so_far() == request.known_losses
                break
            pause_s = max(self._retry_at - time.monotonic(), _POLL_S)
            has_failed = self._retry_at > 0 and not self._service_is_busy
            if has_failed or time.monotonic() + pause_s >= request.deadline:
                break
            time.sleep(pause_s)
        self._losses_at_last_flush = self._losses_so_far()

    def _losses_so_far(self) -> object:
        return self._losses, self._spool.last_loss()

    def _note_loss(self) -> None:
        self._losses += 1
        self._spool.note_loss()

    def _ship(self, *, of_everyone: bool) -> None:
        if time.monotonic() < self._retry_at or not self.destination.sender.works_in_this_process():
            return
        self._retry_at = 0
        # Lines pile up where each process ends before a service that hangs has timed out.
        if self._spool.has_too_many_lines():
            self._ship_lines(of_everyone=True, may_send=False)
        for body, spans in self._spool.kept_requests():
            if not self._send(body, self._ours(spans)):
                break
        self._ship_lines(of_everyone=of_everyone, may_send=True)
        while lines := [self._unwritten[place] for place in range(min(len(self._unwritten), BATCH_SPANS))]:
            if not self._deal_with(lines):
                return
            for _ in lines:
                self._unwritten.popleft()
            if dropped := self._unreported_drops:
                self._unreported_drops -= dropped
                self._report_loss(self._ours(dropped), "they could be neither sent nor written to disk")

    def _ship_lines(self, *, of_everyone: bool, may_send: bool) -> None:
        for lines in self._spool.new_lines(of_everyone=of_everyone):
            if not self._deal_with(lines, may_send=may_send):
                break

    def _deal_with(self, lines: list[bytes], *, may_send: bool = True) -> bool:
        """Send them, keep them compressed, or count them as lost. False if they must stay where they are."""
        batch = Batch(lines)
        body, losses = batch.gzipped(), batch.losses()
        if losses and not (may_send and self._send(body, losses)):
            if not self._spool.has_room_for(body):
                self._report_loss(losses, "the service is away and the spool is full")
            elif not self._spool.keep(body, losses.total()):
                return False
        if batch.unreadable_lines:
            self._report_loss(self._ours(batch.unreadable_lines), "they could not be read")
        return True

    def _send(self, body: bytes, spans: Counter[Resource]) -> bool:
        """Whether it is dealt with. After one failure, nothing more is tried in this pass."""
        if self._retry_at:
            return False
        reply = self.destination.sender.send(body, spans.total())
        self._service_is_busy = reply.retry_after_s is not None
        if reply.answered and not reply.is_refused_whole:
            self._answers += 1
            self._backoff_s, self._waited_in_vain = 0, False
            self._spool.forget_silence()
            if reply.rejected_spans:
                self._note_loss()
            return True
        self._backoff_s = min(reply.retry_after_s or self._backoff_s * 2 or _INTERVAL_S, _MAX_BACKOFF_S)
        self._retry_at = time.monotonic() + self._backoff_s
        # A proxy may have refused it, so the service may not know.
        if reply.is_refused_whole:
            self._report_loss(spans, "they were refused")
        return reply.is_refused_whole

    def _ours(self, spans: int) -> Counter[Resource]:
        return Counter({tuple(application.resource().items()): spans})

    def _report_loss(self, losses: Counter[Resource], reason: str) -> None:
        warn("Thinkmeter dropped %d spans because %s; the service will be told how many", losses.total(), reason)
        self._note_loss()
        now_ns = time.time_ns()
        for resource, spans in losses.items():
            notice = Record(new_trace_id(), new_span_id(), 0, "dropped", now_ns, now_ns, {DROPPED: spans})
            notice.resource = dict(resource)
            if not self._spool.append(line := to_line(notice)):
                self._unwritten.append(line)
