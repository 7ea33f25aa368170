"""Write a round's changes, so that a round which is cut off at any point can be undone.

ClickHouse has no transaction over several tables. So a round first notes in the journal, in one insert, all that it is
about to replace. A journal that is found later is put back, and the round's spans are settled again.
"""

from collections.abc import Callable, Sequence
from datetime import date
from zoneinfo import ZoneInfo

import msgspec

from thinkmeter_schema.rows import CALLS_TABLE, TASKS_TABLE
from thinkmeter_schema.settle import revisits, rollups, staging
from thinkmeter_schema.settle.revisits import Cause
from thinkmeter_schema.store.connection import Session, literal
from thinkmeter_schema.times import HOUR_US, from_microseconds

_CHANGES_OF = {CALLS_TABLE: "call_changes", TASKS_TABLE: "task_changes"}
_ROW_ID = "(round, trace_id, span_id, task_id, toString(task_type), toString(tenant), toString(environment))"
_EXTENTS = " UNION ALL ".join(
    f"SELECT '{table}', groupUniqArray(intDiv(started_us, {HOUR_US})), countIf(sign < 0) FROM {staged}"
    for table, staged in _CHANGES_OF.items()
)


class _Extent(msgspec.Struct):
    """Of a round's changes to one table."""

    hours: list[int]
    rows_taken_back: int


class Journal(msgspec.Struct):
    """Rows are in ClickHouse's Native format, which names its columns, so that a later version can read them."""

    round: int
    hours: list[int]
    """Those in which the changed calls and tasks start."""
    taken_back: dict[str, bytes]
    minutes_before: bytes


class ChangeWriter:
    def __init__(self, session: Session, zone: ZoneInfo, check_lead: Callable[[], None]) -> None:
        """`check_lead` raises if another replica may be writing by now."""
        self._session, self._zone, self.check_lead = session, zone, check_lead
        staging.create(session)

    def commit(self, round_number: int, cause: Cause, crowded_keys: Sequence[int] = ()) -> None:
        """What waits in the temporary tables."""
        # These need no undoing. A span that is filed and not settled is taken for related, and worked out in full.
        self.write("INSERT INTO span_index SELECT * FROM index_changes")
        self.write("INSERT INTO llm_reasoning_policy SELECT * FROM policy_changes")
        revisits.add_filed_under(self._session, crowded_keys, cause)
        extents = {table: _Extent(*extent) for table, *extent in self._session.rows(_EXTENTS)}
        self._write_journal(round_number, extents)
        # Most of a small round's time goes to planning its statements, which takes as long when they have no rows.
        changes = {table: staged for table, staged in _CHANGES_OF.items() if extents[table].hours}
        for table, staged in changes.items():
            self.write(f"INSERT INTO {table} SELECT * FROM {staged}")
        self.write(
            "INSERT INTO task_minutes SELECT id_hash, identity_hash, minute, calls, is_start FROM minute_changes"
        )
        for statement in rollups.additions(self._zone, changes.get(CALLS_TABLE), changes.get(TASKS_TABLE)):
            self.write(statement)
        self.write("TRUNCATE TABLE journal")
        staging.clear(self._session)

    def _write_journal(self, round_number: int, extents: dict[str, _Extent]) -> None:
        session = self._session
        minutes = (
            "SELECT id_hash, identity_hash, minute, calls_before AS calls, was_start AS is_start FROM minute_changes"
        )
        journal = Journal(
            round_number,
            sorted({hour for extent in extents.values() for hour in extent.hours}),
            {
                table: session.raw(f"SELECT * FROM {staged} WHERE sign < 0", "Native")
                if extents[table].rows_taken_back
                else b""
                for table, staged in _CHANGES_OF.items()
            },
            session.raw(minutes, "Native"),
        )
        self.check_lead()
        session.insert_encoded("journal", ["changes"], msgspec.msgpack.encode(journal), "RawBLOB")

    def undo(self, recount: Callable[[list[date]], None]) -> None:
        """The round in the journal, if there is one. It goes by what stands, so it can be cut off and repeated."""
        session = self._session
        if not (encoded := session.raw("SELECT changes FROM journal LIMIT 1", "RawBLOB")):
            return
        journal = msgspec.msgpack.decode(encoded, type=Journal)
        in_hours = f"hour IN {literal(journal.hours)}"
        for table, staged in _CHANGES_OF.items():
            session.insert_encoded(staged, None, journal.taken_back[table], "Native")
            standing = (
                f"SELECT {_ROW_ID} FROM {table} FINAL PREWHERE {in_hours} AND span_id IN (SELECT span_id FROM {staged})"
            )
            self.write(
                f"INSERT INTO {table} SELECT * REPLACE (1 AS sign) FROM {staged} WHERE {_ROW_ID} NOT IN ({standing})"
            )
            added = f"FROM {table} FINAL PREWHERE {in_hours} AND round = {journal.round}"
            self.write(f"INSERT INTO {table} SELECT * REPLACE (-1 AS sign) {added}")
        self.check_lead()
        session.insert_encoded("task_minutes", None, journal.minutes_before, "Native")
        # Sums do not show what has been added to them, so they are counted again.
        ends_us = [time_us for hour in journal.hours for time_us in (hour * HOUR_US, (hour + 1) * HOUR_US - 1)]
        recount(sorted({from_microseconds(time_us).astimezone(self._zone).date() for time_us in ends_us}))
        self.write("TRUNCATE TABLE journal")
        staging.clear(session)

    def write(self, statement: str) -> None:
        self.check_lead()
        self._session.run(statement)
