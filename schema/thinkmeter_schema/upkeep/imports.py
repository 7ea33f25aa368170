"""The record of each imported file, and taking an import back."""

from datetime import UTC, datetime
from typing import Literal

import msgspec

from thinkmeter_schema.errors import Invalid, NotFound
from thinkmeter_schema.settle import Settler, revisits
from thinkmeter_schema.settle.copies import REPORT_ROLES
from thinkmeter_schema.settle.links import SPAN_HASH_SQL, Kind, key_sql
from thinkmeter_schema.store.connection import Session, Store, literal
from thinkmeter_schema.store.pieces import in_pieces
from thinkmeter_schema.store.records import Records, audit_changes, commit
from thinkmeter_schema.times import DAY_US, from_microseconds


class CallImport(msgspec.Struct):
    id: str
    """The start of the file's digest."""
    name: str
    format: str
    by: str
    at: datetime
    state: Literal["unfinished", "partial", "done", "undoing", "undone"]
    """`partial` if some rows were refused."""
    rows: int | None = None
    """Those that were stored, and the times of the first and the last. They are known once the file has been read."""
    first_at: datetime | None = None
    last_at: datetime | None = None


def _records(store: Store) -> Records[CallImport]:
    return Records(store, "call_import", CallImport)


def get(store: Store, import_id: str) -> CallImport:
    if (found := _records(store).get(import_id)) is None:
        raise NotFound(f"No import has the id {import_id!r}")
    return found


def listed(store: Store) -> list[CallImport]:
    """The latest first."""
    return sorted(_records(store).all().values(), key=lambda record: record.at, reverse=True)


def is_done(store: Store, import_id: str) -> bool:
    found = _records(store).get(import_id)
    return found is not None and found.state == "done"


def begin(store: Store, import_id: str, name: str, form: str, by: str) -> None:
    if (earlier := _records(store).get(import_id)) and earlier.state == "undoing":
        raise Invalid("An earlier import of this file is being undone. Try again when that is done")
    _note(store, CallImport(import_id, name, form, by, datetime.now(UTC), "unfinished"), by, "import")


def end(store: Store, import_id: str, *, is_whole: bool) -> CallImport:
    record = require_open(store, import_id)
    record.rows, *times_us = store.rows(
        f"""SELECT uniqExact(cityHash64(trace_id, span_id)), minOrNull(started_us), maxOrNull(started_us)
        FROM spans WHERE import_id = {literal(import_id)}"""
    )[0]
    record.first_at, record.last_at = (time_us and from_microseconds(time_us) for time_us in times_us)
    record.state = "done" if is_whole else "partial"
    _records(store).put(import_id, record)
    return record


def require_open(store: Store, import_id: str) -> CallImport:
    if (record := get(store, import_id)).state in ("undoing", "undone"):
        raise Invalid("This import was undone while it ran")
    return record


def _note(store: Store, record: CallImport, by: str, action: str) -> None:
    entry = audit_changes(store, by, action, id=record.id, name=record.name)
    commit(store, _records(store).changes({record.id: record}) + entry)


def undo(store: Store, settler: Settler, import_id: str, by: str) -> CallImport:
    """A call that was also reported in another way stays, as the other reports give it."""
    record = get(store, import_id)
    settler.require_lead()
    if store.detail_since and record.first_at and record.first_at < store.detail_since:
        raise Invalid("Some of its calls have expired, and are in daily totals that no longer change")
    record.state = "undoing"
    _note(store, record, by, "undo import")
    finish_undoing(store, settler)
    return get(store, import_id)


def finish_undoing(store: Store, settler: Settler) -> None:
    """Each step is safe to repeat, so an undo that was cut off is finished later."""
    for record in _records(store).all().values():
        if record.state != "undoing":
            continue
        own = f"import_id = {literal(record.id)}"
        with settler.paused() as workbench:
            for piece in in_pieces(workbench.session, "spans", "batch", own):
                _revisit_other_reports(workbench.session, own, piece)
                workbench.rounds.take_back(f"FROM spans WHERE {own} AND {piece}")
            store.delete("spans", own)
        settler.catch_up()
        record.state = "undone"
        _records(store).put(record.id, record)


def _revisit_other_reports(session: Session, own: str, piece: str) -> None:
    """Those with the same ids or around and inside them, and those that they were merged with."""
    imported = f"FROM spans WHERE {own} AND {piece}"
    first_us, last_us = session.rows(f"SELECT min(started_us), max(started_us) {imported}")[0]
    # The index cannot find these: a copy that changed nothing was never filed.
    revisits.add(
        session,
        f"""SELECT batch, {SPAN_HASH_SQL} FROM spans
        WHERE started_us BETWEEN {first_us - DAY_US} AND {last_us + DAY_US}
            AND trace_id IN (SELECT trace_id {imported}) AND NOT {own} AND role IN {REPORT_ROLES}
        UNION ALL
        SELECT batch, span_hash FROM span_index
        WHERE key IN (SELECT {key_sql(Kind.MERGED_WITH, "trace_id", "span_id")} {imported})""",
    )
