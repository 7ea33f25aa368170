"""Write a round's changes, so that after a crash at any point they come to be applied whole and once.

ClickHouse has no transaction over several tables. So all the changes go to the journal first, in one insert, and a
journal that is found at a start is applied again.
"""

from collections.abc import Callable
from datetime import date
from typing import TypeVar
from zoneinfo import ZoneInfo

import msgspec

from thinkmeter_schema.rows import CALLS_TABLE, TASKS_TABLE, encode_rows
from thinkmeter_schema.settle import revisits, rollups
from thinkmeter_schema.settle.calls import StoredCall
from thinkmeter_schema.settle.index import Entry
from thinkmeter_schema.settle.task_context import TaskMinute
from thinkmeter_schema.settle.tasks import StoredTask
from thinkmeter_schema.store.connection import Session
from thinkmeter_schema.times import HOUR_US

Signed = TypeVar("Signed", StoredCall, StoredTask)


class PolicyUse(msgspec.Struct, array_like=True):
    id: str
    version: str
    definition: str
    first_used_us: int
    last_used_us: int


class Changes(msgspec.Struct):
    calls: list[StoredCall] = []
    tasks: list[StoredTask] = []
    entries: list[Entry] = []
    minutes: list[TaskMinute] = []
    policies: list[PolicyUse] = []
    crowded_keys: list[int] = []


def taken_back(row: Signed) -> Signed:
    return msgspec.structs.replace(row, sign=-1)


class _Rows(msgspec.Struct):
    columns: list[str]
    encoded: bytes


class Journal(msgspec.Struct):
    """It names its columns, so that a later version can still apply it."""

    tables: dict[str, _Rows]
    crowded_keys: list[int]
    cause: revisits.Cause


# The temporary table in which each signed table's changes wait, and what tells one of its rows from all others.
_STAGED = {CALLS_TABLE: "call_changes", TASKS_TABLE: "task_changes"}
_ROW_ID = "(round, trace_id, span_id, task_id, toString(task_type), toString(tenant), toString(environment))"


class ChangeWriter:
    def __init__(self, session: Session, zone: ZoneInfo, check_lead: Callable[[], None]) -> None:
        """`check_lead` raises if another replica may be writing by now."""
        self._session, self._zone, self._check_lead = session, zone, check_lead
        for table, staged in _STAGED.items():
            session.stage(staged, f"SELECT * FROM {table} LIMIT 0")

    def prepare(self, changes: Changes, cause: revisits.Cause) -> Journal:
        """This writes nothing that lasts. A row that the engine cannot take fails here, and not once committed."""
        rows: dict[str, list[msgspec.Struct]] = {
            CALLS_TABLE: [*changes.calls],
            TASKS_TABLE: [*changes.tasks],
            "span_index": [*changes.entries],
            "task_minutes": [*changes.minutes],
            "llm_reasoning_policy": [*changes.policies],
        }
        tables = {
            table: _Rows(list(each[0].__struct_fields__), encode_rows(each)) for table, each in rows.items() if each
        }
        journal = Journal(tables, changes.crowded_keys, cause)
        self._stage(journal)
        return journal

    def commit(self, journal: Journal) -> None:
        if not (journal.tables or journal.crowded_keys):
            return
        self._check_lead()
        self._session.insert_encoded("journal", ["changes"], msgspec.msgpack.encode(journal), "RawBLOB")
        for table, staged in _STAGED.items():
            if table in journal.tables:
                self.write(f"INSERT INTO {table} SELECT * FROM {staged}")
        for statement in rollups.additions(self._zone, "call_changes", "task_changes"):
            self.write(statement)
        self._finish(journal)

    def recover(self, recount: Callable[[list[date]], None]) -> None:
        """Sums do not show what has been added to them, so the rollups of the journal's days are counted again."""
        if not (encoded := self._session.raw("SELECT changes FROM journal LIMIT 1", "RawBLOB")):
            return
        self._stage(journal := msgspec.msgpack.decode(encoded, type=Journal))
        days: set[str] = set()
        for table, staged in _STAGED.items():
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

    def _stage(self, journal: Journal) -> None:
        for table, staged in _STAGED.items():
            self._session.run(f"TRUNCATE TABLE {staged}")
            if rows := journal.tables.get(table):
                self._session.insert_encoded(staged, rows.columns, rows.encoded)

    def _finish(self, journal: Journal) -> None:
        """These writes do no harm when they are repeated."""
        for table, rows in journal.tables.items():
            if table not in _STAGED:
                self._check_lead()
                self._session.insert_encoded(table, rows.columns, rows.encoded)
        revisits.add_filed_under(self._session, journal.crowded_keys, journal.cause)
        self.write("TRUNCATE TABLE journal")

    def write(self, statement: str) -> None:
        self._check_lead()
        self._session.run(statement)
