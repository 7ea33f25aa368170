"""Group commit: concurrent requests share one synced insert, and each is answered when that is done."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from thinkmeter_schema.errors import Unavailable
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.facts import Loss, Unread, add_encoded_spans, add_losses, add_unread

logger = logging.getLogger(__name__)

MAX_WAITING_BYTES = 128 * 2**20
_FAILING_FOR_S = 10


@dataclass
class _Write:
    rows: bytes
    losses: Sequence[Loss]
    unread: Sequence[Unread]
    done: Future[None] = field(default_factory=Future)


class Writer:
    def __init__(self, store: Store, pause_s: Callable[[], float]) -> None:
        """`pause_s` is asked before each insert how long to hold back, so that senders slow down without failing."""
        self.waiting_bytes = 0
        self._failed_at: float | None = None
        self._store, self._pause_s = store, pause_s
        self._waiting: list[_Write] = []
        self._wake = threading.Condition()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)
        self._thread.start()

    def write(self, rows: bytes, losses: Sequence[Loss] = (), unread: Sequence[Unread] = ()) -> Future[None]:
        """The future fails with Unavailable if the rows are not on disk."""
        write = _Write(rows, losses, unread)
        with self._wake:
            if self._closing:
                raise Unavailable("The service is shutting down")
            if self.waiting_bytes > MAX_WAITING_BYTES:
                raise Unavailable("The store is behind")
            self._waiting.append(write)
            self.waiting_bytes += len(rows)
            self._wake.notify()
        return write.done

    def is_failing(self) -> bool:
        """It wears off, because a load balancer that acts on it stops sending the spans that would clear it."""
        return self._failed_at is not None and time.monotonic() - self._failed_at < _FAILING_FOR_S

    def close(self) -> None:
        """Finish what was accepted."""
        with self._wake:
            self._closing = True
            self._wake.notify()
        self._thread.join()

    def _run(self) -> None:
        while True:
            with self._wake:
                self._wake.wait_for(lambda: self._waiting or self._closing)
                if not self._waiting:
                    return
            if pause_s := self._pause_s():
                time.sleep(pause_s)
            with self._wake:
                writes, self._waiting = self._waiting, []
            # A request that gave up waiting was told to send again.
            self._commit([write for write in writes if write.done.set_running_or_notify_cancel()])
            with self._wake:
                self.waiting_bytes -= sum(len(write.rows) for write in writes)

    def _commit(self, writes: list[_Write]) -> None:
        try:
            add_encoded_spans(self._store, b"".join(write.rows for write in writes))
            add_losses(self._store, [loss for write in writes for loss in write.losses])
            add_unread(self._store, [record for write in writes for record in write.unread])
        except Exception as error:
            if not self.is_failing():
                logger.error("Spans cannot be stored: %s", error)
            self._failed_at = time.monotonic()
            for write in writes:
                write.done.set_exception(Unavailable("The store cannot take spans now"))
        else:
            self._failed_at = None
            for write in writes:
                write.done.set_result(None)
