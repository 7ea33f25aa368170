"""Who settles, and when. One process leads and runs the rounds; where the others need exact figures, they wait."""

import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from thinkmeter_schema.errors import TooHeavy, Unavailable
from thinkmeter_schema.settle import ledger, recovery, revisits, rounds
from thinkmeter_schema.settle.changes import ChangeWriter
from thinkmeter_schema.settle.ledger import Batch
from thinkmeter_schema.settle.progress import Progress, ProgressWatch
from thinkmeter_schema.settle.rounds import Rounds
from thinkmeter_schema.store.connection import Session, Store
from thinkmeter_schema.store.horizon import settled_since
from thinkmeter_schema.store.lease import Lease
from thinkmeter_schema.times import microseconds

_WAIT_FOR_LEADER_S, _WAIT_FOR_OWN_ROUNDS_S = 30, 300
_SMALLEST_ROUND_SPANS = 1000
_QUICK_SPANS, _QUICK_S = 10_000, 2
# A server forgets a session that has been idle for a minute, unless it allows more.
_SESSION_IDLE_S = 45
_BEHIND = "The figures are still being counted. Try again, or ask with settled=true for the last ones"


@dataclass
class Workbench:
    """The leader's own connection, and what writes through it."""

    session: Session
    writer: ChangeWriter
    rounds: Rounds
    used_at: float
    has_checked_every_batch: bool = False


class Settler:
    def __init__(self, store: Store, *, may_lead: bool = True) -> None:
        self.lease = Lease(store) if may_lead and store.is_shared else None
        self.has_rollups = recovery.rollups_zone(store) in (None, store.zone.key)
        """False while the rollups are cut in another time zone than the configured one."""
        self._store, self._may_lead = store, may_lead
        self._watch = ProgressWatch(store)
        self._lock = threading.RLock()
        self._workbench: Workbench | None = None
        self._term = 0
        self._caught_up_with = -math.inf
        self._level_at = time.monotonic()
        self._behind_since: float | None = None
        self._is_paused = self._is_stopping = False
        self._in_background: Future[None] | None = None

    @property
    def leads(self) -> bool:
        return self.lease.is_held() if self.lease else self._may_lead

    @property
    def is_stalled(self) -> bool:
        """It asks the store nothing, so it may be a second old."""
        return self._watch.stalled_because() is not None

    def progress(self) -> Progress:
        return self._watch.progress()

    def watch(self) -> None:
        """For every replica to call each second or so."""
        self._watch.look()
        if not self.leads:
            self._watch.failure = None
            self.has_rollups = recovery.rollups_zone(self._store) in (None, self._store.zone.key)

    def lag_s(self) -> float:
        """How far behind the rounds are while they run. Spans of long ago, as in a rebuild, count from its start."""
        since, batch = self._behind_since, self._watch.oldest_batch
        if since is None or self._is_paused:
            return 0
        if batch is None:
            return time.monotonic() - since
        return min(time.time() - batch / 1000, time.monotonic() - self._level_at)

    def settle_if_quick(self) -> Progress:
        """Catch up, unless that would take long or fails."""
        progress = self.progress()
        if (
            0 < progress.pending_spans <= _QUICK_SPANS
            and self.leads
            and self.lag_s() < _QUICK_S
            and not self._is_paused
        ):
            with suppress(Unavailable):
                self.catch_up(_QUICK_S)
            return self.progress()
        return progress

    def catch_up(self, timeout_s: float | None = None) -> None:
        """Return once the figures include every span that was acknowledged before this call, or raise Unavailable.

        After `timeout_s` the rounds go on without the caller.
        """
        if not self._store.is_shared and not self._store.value(f"SELECT {ledger.PENDING_SQL}") and self._is_at_rest():
            return None
        if timeout_s is None:
            self._catch_up()
            return None
        deadline = time.monotonic() + timeout_s
        # An earlier attempt began too soon to be of use, and two would only queue up.
        if self._in_background is None or not wait([self._in_background], timeout_s).not_done:
            attempt = self._in_background = Future()
            threading.Thread(target=self._catch_up_into, args=(attempt,), name="catch-up", daemon=True).start()
            if not wait([attempt], deadline - time.monotonic()).not_done:
                return attempt.result()
        raise Unavailable(_BEHIND)

    def retry_set_aside(self) -> None:
        with self._turn() as workbench:
            revisits.retry_set_aside(workbench.session)
            self._settle_since(time.monotonic())

    def start_afresh(self) -> None:
        """Forget all that was derived. It needs no round to succeed first, so it also works on a stalled store."""
        self.require_lead()
        recovery.ask_for_rebuild(self._store)
        with self._lock:
            self._leave_workbench()
            with self._turn():
                self._watch.failure = None

    @contextmanager
    def paused(self) -> Iterator[Workbench]:
        """For upkeep: it starts with everything settled, and no other thread settles until it is over."""
        self.require_lead()
        with self._turn():
            self.retry_set_aside()
            self._is_paused = True
            try:
                yield self._open_workbench()
            finally:
                self._is_paused = False
                # Upkeep may have deleted rows or moved the horizon, so the next round starts as after a restart.
                self._leave_workbench()

    def stop(self) -> None:
        """Have a long catch-up end at its next write. It is taken up again at the next start."""
        self._is_stopping = True

    def close(self) -> None:
        self.stop()
        with self._lock:
            self._leave_workbench()
        if self.lease:
            self.lease.release()

    def require_lead(self) -> None:
        if not self.leads:
            raise Unavailable("This runs only on the replica that leads (`leader` in the config)")

    def _is_at_rest(self) -> bool:
        """Whether all that the ledger does not show is done too: recovery, revisits and upkeep."""
        return self._workbench is not None and self._behind_since is None and not self._is_paused

    def _catch_up_into(self, attempt: Future[None]) -> None:
        try:
            self._catch_up()
            attempt.set_result(None)
        except BaseException as error:
            attempt.set_exception(error)

    def _catch_up(self) -> None:
        if not self._store.is_shared:
            self._settle_since(time.monotonic())
            return
        # The connection that settles may be another process's, or on a node that does not have these spans yet.
        asked_at = time.monotonic()
        with self._store.session() as session:
            waiting, _ = ledger.unsettled(session)
            waiting_since = time.monotonic()
            while True:
                if self.leads and (waiting or not self._is_at_rest() or self._has_new_term()):
                    self._settle_since(asked_at)
                if not (waiting and ledger.falls_short(session, waiting)) and (
                    self.leads or revisits.are_done(session)
                ):
                    return
                if time.monotonic() - waiting_since > _WAIT_FOR_LEADER_S:
                    raise Unavailable(
                        "The leading replica is down or behind. Ask with settled=true for its last figures"
                    )
                time.sleep(0.05)
                asked_at = time.monotonic()

    def _settle_since(self, asked_at: float) -> None:
        most_spans = None
        while True:
            try:
                with self._turn() as workbench:
                    most_spans = workbench.rounds.most_spans = most_spans or rounds.ROUND_SPANS
                    if self._caught_up_with <= asked_at:
                        self._settle(workbench)
                    return
            except TooHeavy:
                # Rounds are cut by their number of spans, and spans can be far wider than usual.
                if most_spans is None or most_spans < _SMALLEST_ROUND_SPANS:
                    raise
                most_spans //= 4

    def _settle(self, workbench: Workbench) -> None:
        began_at, session = time.monotonic(), workbench.session
        recovery.synchronise(self._store, session, ["spans"])
        are_all = False
        while not are_all:
            batches, are_all = ledger.unsettled(session, thorough=not workbench.has_checked_every_batch)
            self._settle_batches(workbench, batches)
        while cause := revisits.next_generation(session):
            for _ in workbench.rounds.settle_revisits(cause):
                self._watch.moved()
        if not workbench.has_checked_every_batch:
            recovery.end_rebuild(session, workbench.writer)
        workbench.has_checked_every_batch = True
        self._caught_up_with = self._level_at = began_at
        self._watch.failure = None

    def _settle_batches(self, workbench: Workbench, batches: list[Batch]) -> None:
        try:
            for together in workbench.rounds.together(batches):
                self._watch.oldest_batch = together[0].number
                for _ in workbench.rounds.settle_batches(together):
                    self._watch.moved()
                self._watch.failure = None
        finally:
            self._watch.oldest_batch = None

    @contextmanager
    def _turn(self) -> Iterator[Workbench]:
        """The workbench, for this thread alone. After any failure the next turn begins with recovery."""
        if not self._lock.acquire(timeout=_WAIT_FOR_OWN_ROUNDS_S):
            raise Unavailable(_BEHIND)
        behind_before = self._behind_since
        self._behind_since = behind_before or time.monotonic()
        try:
            workbench = self._open_workbench()
            yield workbench
            workbench.used_at = time.monotonic()
        except BaseException as error:
            self._watch.failure = str(error) if isinstance(error, Unavailable) else "Settling failed. See the log"
            self._leave_workbench()
            raise
        finally:
            self._behind_since = behind_before
            self._lock.release()

    def _open_workbench(self) -> Workbench:
        if self._has_new_term():
            self._leave_workbench()  # Another replica may have led in between, and stopped in mid-round.
        earlier = self._workbench
        if earlier and (self._is_paused or not self.lease or time.monotonic() - earlier.used_at < _SESSION_IDLE_S):
            return earlier
        self._leave_workbench()
        self._term = self.lease.term if self.lease else 0
        self._check_lead()
        session = self._store.pinned_session("settle")
        try:
            writer = ChangeWriter(session, self._store.zone, self._check_lead)
            recovery.recover(self._store, session, writer)
            horizon_us = microseconds(settled_since(self._store))
        except BaseException:
            session.close()
            raise
        self.has_rollups = True
        has_checked = earlier is not None and earlier.has_checked_every_batch
        self._workbench = Workbench(session, writer, Rounds(session, writer, horizon_us), time.monotonic(), has_checked)
        return self._workbench

    def _leave_workbench(self) -> None:
        if self._workbench is not None:
            self._workbench.session.close()
        self._workbench, self._caught_up_with = None, -math.inf

    def _has_new_term(self) -> bool:
        return self.lease is not None and self.lease.term != self._term

    def _check_lead(self) -> None:
        if self._is_stopping:
            raise Unavailable("The service is shutting down")
        if not self.leads or self._has_new_term():
            raise Unavailable("This replica has stopped leading")
