"""Write a round's changes, so that after a crash at any point they come to be applied whole and once.

ClickHouse has no transaction over several tables. So all the changes go to the journal first, in one insert, and a
journal that is found at a start is applied again.
"""

from collections.abc import Callable, Sequence
from datetime import date
from zoneinfo import ZoneInfo

import msgspec

from thinkmeter_schema.rows import CALLS_TABLE, TASKS_TABLE
from thinkmeter_schema.settle import revisits, rollups, staging
from thinkmeter_schema.settle.revisits import Cause
from thinkmeter_schema.settle.staging import CHANGES_OF
from thinkmeter_schema.store.connection import Session
from thinkmeter_schema.times import HOUR_US

_SIGNED_TABLES = (CALLS_TABLE, TASKS_TABLE)
_ROW_ID = "(round, trace_id, span_id, task_id, toString(task_type), toString(tenant), toString(environment))"


class Journal(msgspec.Struct):
    rows: dict[str, bytes]
    """For each table, in ClickHouse's Native format. That names its columns, so a later version can still apply it."""
    crowded_keys: Sequence[int]
    cause: Cause


class ChangeWriter:
    def __init__(self, session: Session, zone: ZoneInfo, check_lead: Callable[[], None]) -> None:
        """`check_lead` raises if another replica may be writing by now."""
        self._session, self._zone, self._check_lead = session, zone, check_lead
        staging.create(session)

    def commit(self, cause: Cause, crowded_keys: Sequence[int] = ()) -> None:
        """What waits in the temporary tables."""
        waiting = {
            table: self._session.raw(f"SELECT * FROM {staged}", "Native") for table, staged in CHANGES_OF.items()
        }
        journal = Journal({table: rows for table, rows in waiting.items() if rows}, crowded_keys, cause)
        if not (journal.rows or crowded_keys):
            staging.clear(self._session)
            return
        self._check_lead()
        self._session.insert_encoded("journal", ["changes"], msgspec.msgpack.encode(journal), "RawBLOB")
        for table in _SIGNED_TABLES:
            if table in journal.rows:
                self.write(f"INSERT INTO {table} SELECT * FROM {CHANGES_OF[table]}")
        for statement in rollups.additions(self._zone, CHANGES_OF[CALLS_TABLE], CHANGES_OF[TASKS_TABLE]):
            self.write(statement)
        self._finish(journal)

    def recover(self, recount: Callable[[list[date]], None]) -> None:
        """Sums do not show what has been added to them, so the rollups of the journal's days are counted again."""
        if not (encoded := self._session.raw("SELECT changes FROM journal LIMIT 1", "RawBLOB")):
            return
        journal = msgspec.msgpack.decode(encoded, type=Journal)
        for table, rows in journal.rows.items():
            self._session.insert_encoded(CHANGES_OF[table], None, rows, "Native")
        days: set[str] = set()
        for table in _SIGNED_TABLES:
            staged = CHANGES_OF[table]
            # A new row is needed if it is not there, and a row that takes one back if that one still stands.
            self.write(
                f"""INSERT INTO {table} SELECT * FROM {staged}
                WHERE (sign < 0) = ({_ROW_ID} IN (
                    SELECT {_ROW_ID} FROM {table} FINAL
                    PREWHERE hour IN (SELECT intDiv(started_us, {HOUR_US}) FROM {staged})
                        AND span_id IN (SELECT span_id FROM {staged})))"""
            )
            days.update(self._session.value(f"SELECT groupUniqArray({rollups.local_day(self._zone)}) FROM {staged}"))
        recount(sorted(map(date.fromisoformat, days)))
        self._finish(journal)

    def _finish(self, journal: Journal) -> None:
        """These writes do no harm when they are repeated."""
        for table in journal.rows:
            if table not in _SIGNED_TABLES:
                self.write(f"INSERT INTO {table} SELECT * FROM {CHANGES_OF[table]}")
        revisits.add_filed_under(self._session, journal.crowded_keys, journal.cause)
        self.write("TRUNCATE TABLE journal")
        staging.clear(self._session)

    def write(self, statement: str) -> None:
        self._check_lead()
        self._session.run(statement)
