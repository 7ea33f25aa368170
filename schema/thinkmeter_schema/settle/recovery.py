"""What a leader does before its first round: undo or finish whatever was cut off, by a crash or by a failure."""

from collections.abc import Iterable
from datetime import date

import msgspec

from thinkmeter_schema.rows import CALLS_TABLE, TASKS_TABLE
from thinkmeter_schema.settle import rollups
from thinkmeter_schema.settle.changes import ChangeWriter
from thinkmeter_schema.store.connection import Session, Store, literal
from thinkmeter_schema.store.horizon import settled_since
from thinkmeter_schema.store.records import Records

# The ledger is first, so that from then on all spans are shown as waiting.
_DERIVED_TABLES = (
    "settled",
    "journal",
    "revisits",
    "set_aside",
    "span_index",
    "task_minutes",
    CALLS_TABLE,
    TASKS_TABLE,
)
_NO_ZONE = ""


class _State(msgspec.Struct):
    zone: str
    """The one in which the rollups' days are cut."""


def rollups_zone(store: Store) -> str | None:
    """None for a store that has no rollups yet."""
    state = Records(store, "settler", _State).get("state")
    return None if state is None else state.zone


def ask_for_rebuild(store: Store) -> None:
    Records(store, "settler", bool).put("rebuild", True)


def end_rebuild(session: Session, writer: ChangeWriter) -> None:
    """Once all spans are settled."""
    if session.value("SELECT count() FROM rebuilding"):
        writer.write("TRUNCATE TABLE rebuilding")


def synchronise(store: Store, session: Session, tables: Iterable[str]) -> None:
    """On a cluster, have this node fetch all that the others hold."""
    for table in tables if store.cluster else ():
        session.run(f"SYSTEM SYNC REPLICA {table} LIGHTWEIGHT")


def recover(store: Store, session: Session, writer: ChangeWriter) -> None:
    """Each step is noted before it begins and after it ends, so this can be cut off too."""
    synchronise(store, session, ("records", "spans", "rebuilding", *_DERIVED_TABLES, *rollups.TABLES))
    states, rebuilds = Records(store, "settler", _State), Records(store, "settler", bool)
    first_day = settled_since(store).astimezone(store.zone).date()

    def recount(days: Iterable[date]) -> None:
        for day in days:
            for statement in rollups.recount(store.zone, day) if day >= first_day else ():
                writer.write(statement)

    if rebuilds.get("rebuild"):
        writer.write("INSERT INTO rebuilding SELECT now()")
        for table in _DERIVED_TABLES:
            writer.write(f"TRUNCATE TABLE {table}")
        for table in rollups.TABLES:
            writer.write(f"ALTER TABLE {table} DELETE WHERE day >= {literal(first_day)}")
        states.put("state", _State(store.zone.key))
        rebuilds.put("rebuild", None)
    is_recut = rollups_zone(store) != store.zone.key
    if is_recut:
        # Until all days are counted again, some are cut in one zone and some in the other.
        states.put("state", _State(_NO_ZONE))
    writer.undo(recount)
    if is_recut:
        recount(rollups.all_days(session, store.zone))
        states.put("state", _State(store.zone.key))
