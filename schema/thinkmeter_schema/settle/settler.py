"""Rounds of settling: resolve the new spans with their relatives, then write the difference from what is stored.

Because it writes differences, a round can be repeated after a crash. Only the rollups could be left half updated, so
the days that a round is about to change are noted first, and recounted if the note is still there afterwards.
"""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime

import msgspec

from thinkmeter_schema.errors import Unavailable
from thinkmeter_schema.settle import definitions, keys, ledger, rollups
from thinkmeter_schema.settle.progress import Progress
from thinkmeter_schema.store.connection import Session, Store
from thinkmeter_schema.store.lease import Lease
from thinkmeter_schema.store.records import Records
from thinkmeter_schema.times import EARLIEST, microseconds

ROUND_SPANS = 250_000
_MAX_WAIT_S = 30
_QUICK_SPANS, _QUICK_LAG_S = 10_000, 4


class _State(msgspec.Struct):
    zone: str
    unfinished_days: list[date] = []


class Settler:
    """One process leads, and runs the rounds. Where the others need exact figures, they wait for it."""

    def __init__(self, store: Store, *, may_lead: bool = True) -> None:
        self._may_lead = may_lead
        self.lease = Lease(store) if may_lead and store.is_shared else None
        self._term = 0
        self.as_of = datetime.now(UTC)
        """Every span acknowledged before this time is in the figures, as far as this process knows."""
        self._store = store
        self._state = Records(store, "settler", _State)
        self._lock = threading.RLock()
        self._session: Session | None = None
        self._columns: dict[str, dict[str, str]] = {}
        self._caught_up_with = -1.0
        self._is_settling = self._is_paused = False

    @property
    def leads(self) -> bool:
        return self.lease.is_held() if self.lease else self._may_lead

    def pending_spans(self) -> int:
        return max(0, ledger.pending_spans(self._store))

    @property
    def has_rollups(self) -> bool:
        """False while the rollups are cut in another time zone than the configured one."""
        return True

    def progress(self) -> Progress:
        pending = self.pending_spans()
        return Progress(self.as_of, pending)

    def settle_if_quick(self) -> Progress:
        """Catch up, unless that would take long or fails."""
        pending = self.pending_spans()
        if 0 < pending <= _QUICK_SPANS and self.leads and not self._is_paused and self.lag_s() < _QUICK_LAG_S:
            with suppress(Unavailable):
                self.catch_up()
        return self.progress()

    def lag_s(self) -> float:
        """How far behind the figures are while a round is running, and 0 otherwise."""
        return (datetime.now(UTC) - self.as_of).total_seconds() if self._is_settling else 0

    def catch_up(self, timeout_s: float | None = None) -> None:
        """Return once the figures include every span that was acknowledged before this call."""
        asked = time.monotonic()
        if not self.leads and self._wait_for_leader():
            return
        with self._lock:
            if self.lease and self.lease.term != self._term:
                self.close()  # Another replica may have led in between, and stopped in mid-round.
                self._term = self.lease.term
            if self._caught_up_with > asked:
                return
            began, began_at = time.monotonic(), datetime.now(UTC)
            recovering = self._session is None
            with self._own_session() as session:
                for changes in _in_rounds(ledger.unsettled(self._store, thorough=recovering)):
                    self._round(session, changes)
                    self.as_of = max(self.as_of, min(began_at, datetime.fromtimestamp(max(changes) / 1000, UTC)))
            self._caught_up_with, self.as_of = began, began_at

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For work that deletes stored rows. The next round checks every batch."""
        if not self.leads:
            raise Unavailable("This runs only on the replica that leads (`leader` in the config)")
        with self._lock:
            self.catch_up()
            self._is_paused = True
            try:
                yield
            finally:
                self._is_paused = False
                self.close()

    def close(self) -> None:
        with self._lock:
            if self._session is not None:
                self._session.close()
            self._session, self._caught_up_with = None, -1.0

    def _wait_for_leader(self) -> bool:
        """False if this replica has come to lead in the meantime."""
        began_at, deadline = datetime.now(UTC), time.monotonic() + _MAX_WAIT_S
        waiting = ledger.unsettled(self._store)
        while waiting:
            if self.leads:
                return False
            if time.monotonic() > deadline:
                raise Unavailable("The leading replica is down or behind. Ask with settled=true for its last figures")
            time.sleep(0.05)
            waiting = ledger.still_unsettled(self._store, waiting)
        self.as_of = began_at
        return True

    @contextmanager
    def _own_session(self) -> Iterator[Session]:
        self._is_settling = True
        try:
            if self._session is None:
                self._session = self._store.pinned_session("settler")
                self._recover(self._session)
            yield self._session
        except BaseException:
            self.close()
            raise
        finally:
            self._is_settling = False

    def _recover(self, session: Session) -> None:
        # After a move to another ClickHouse replica, it must have all that we wrote to the last one.
        for table in (
            ("records", "settled", "span_keys", "calls", "tasks", *rollups.TABLES) if self._store.cluster else ()
        ):
            session.run(f"SYSTEM SYNC REPLICA {table} LIGHTWEIGHT")
        for table in ("calls", "tasks"):
            described = session.rows(f"DESCRIBE {table}")
            self._columns[table] = {name: kind for name, kind, default, *_ in described if not default}
        zone, state = self._store.zone.key, self._state.get("state")
        if state is not None and state.zone == zone and not state.unfinished_days:
            return
        days = state.unfinished_days if state and state.zone == zone else rollups.all_days(self._store)
        rollups.recount(self._store, days)
        self._state.put("state", _State(zone))

    def _round(self, session: Session, changes: Mapping[int, int]) -> None:
        zone = self._store.zone
        revisits = keys.gather(session, changes)
        definitions.resolve(session)
        self._stage_changes(session, revisits)
        days, has_policies = session.rows(
            f"SELECT groupUniqArray(day), (SELECT count() FROM touched WHERE policy_definition != '') FROM ("
            f"SELECT {rollups.local_day(zone)} AS day FROM calls_changes UNION ALL "
            f"SELECT {rollups.local_day(zone)} AS day FROM tasks_changes)"
        )[0]
        if not self.leads or (self.lease and self.lease.term != self._term):
            raise Unavailable("This replica has stopped leading")
        # First the index, so that a repeat of this round finds whatever it got as far as writing.
        keys.index_fresh_spans(session)
        if days:
            self._state.put("state", _State(zone.key, days))
            for table, columns in self._columns.items():
                session.run(
                    f"INSERT INTO {table} SELECT * FROM {table}_changes{_changed_only(table, columns, revisits)}"
                )
            rollups.add(session, zone, "calls_changes", "tasks_changes")
            self._state.put("state", _State(zone.key))
        if has_policies:
            session.run(
                "INSERT INTO llm_reasoning_policy SELECT if(policy = '', task_type, policy), policy_version, "
                "policy_definition, min(started_us), max(started_us) FROM touched "
                "WHERE policy_definition != '' GROUP BY 1, 2, 3"
            )
        if revisits:
            self._note_oversized(session)
        ledger.mark_settled(self._store, changes)
        session.run("DROP TEMPORARY TABLE touched, resolved, calls_changes, tasks_changes")

    def _stage_changes(self, session: Session, revisits: bool) -> None:
        """The new rows with sign 1 and the stored rows that they replace with sign -1."""
        in_trace = f"trace_id IN {keys.CHANGING_TRACES}"
        in_task = (
            f"task_id IN (SELECT task_id FROM resolved WHERE {in_trace} "
            f"UNION ALL SELECT task_id FROM touched WHERE {in_trace})"
        )
        new_rows = {
            "calls": f"SELECT * FROM resolved WHERE role = 'call' AND {in_trace if revisits else 'true'}",
            "tasks": definitions.tasks_sql(in_task if revisits else "true"),
        }
        replaced = {"calls": in_trace, "tasks": f"({in_trace} OR {in_task})"}
        is_open = f"started_us >= {microseconds(self._store.frozen_before or EARLIEST)}"
        round_id = time.time_ns() // 1000
        for table, columns in self._columns.items():
            names = ", ".join(list(columns)[2:])
            typed = ", ".join(f"{name} {kind}" for name, kind in columns.items())
            fresh = f"SELECT 1 AS sign, {round_id} AS round, {names} FROM ({new_rows[table]}) WHERE {is_open}"
            session.stage(f"{table}_changes ({typed})", fresh)
            if revisits:
                session.run(
                    f"INSERT INTO {table}_changes SELECT -1, round, {names} FROM {table} FINAL "
                    f"PREWHERE {keys.stored_rows_condition()} WHERE {replaced[table]} AND {is_open} "
                    "SETTINGS use_skip_indexes_if_final_exact_mode = 0"
                )

    def _note_oversized(self, session: Session) -> None:
        session.run(
            "INSERT INTO losses SELECT key, toUnixTimestamp64Micro(now64(6)), '', 'oversized', 0 "
            "FROM located WHERE empty(batches)"
        )


def _changed_only(table: str, columns: Mapping[str, str], revisits: bool) -> str:
    """Leaves out each stored row that has come out the same, together with its replacement."""
    if not revisits:
        return ""
    values = [f"ifNull({name}, 0), isNull({name})" if "Nullable" in kind else name for name, kind in columns.items()]
    digest = f"cityHash64({', '.join(values[2:])})"
    return (
        f" WHERE {digest} NOT IN (SELECT {digest} AS digest FROM {table}_changes "
        f"WHERE span_id IN (SELECT span_id FROM {table}_changes WHERE sign < 0) GROUP BY digest HAVING sum(sign) = 0)"
    )


def _in_rounds(changes: Mapping[int, int]) -> Iterator[dict[int, int]]:
    current: dict[int, int] = {}
    spans = 0
    for batch, change in changes.items():
        current[batch] = change
        spans += max(change, 1)
        if spans >= ROUND_SPANS:
            yield current
            current, spans = {}, 0
    if current:
        yield current
