"""Which batches of spans are not settled yet.

Writers commit out of order and their clocks can differ, so there is no watermark to trust. A batch is settled when
its number of rows equals the number on record.
"""

from collections.abc import Mapping

from thinkmeter_schema.store.connection import Store, literal

_RECENT_MS = 60_000
_PENDING = "(SELECT count() FROM spans) - (SELECT sum(spans) FROM settled WHERE batch = 0)"


def pending_spans(store: Store) -> int:
    return int(store.value(f"SELECT {_PENDING}"))


def unsettled(store: Store, *, thorough: bool = False) -> dict[int, int]:
    """For each batch that has changed, oldest first, by how many rows."""
    if not thorough:
        pending, latest = store.rows(f"SELECT {_PENDING}, (SELECT max(batch) FROM settled)")[0]
        if not pending:
            return {}
        recent = _changes(store, f"batch > {max(0, latest - _RECENT_MS)}")
        # Rows may have arrived since the count, but they are all recent and cannot hide an old batch for long.
        if sum(recent.values()) >= pending > 0:
            return recent
    return _changes(store, "batch > 0")


def still_unsettled(store: Store, changes: Mapping[int, int]) -> dict[int, int]:
    return _changes(store, f"batch IN {literal(changes)}")


def _changes(store: Store, condition: str) -> dict[int, int]:
    rows = store.rows(
        f"""SELECT batch, sum(change) AS total FROM (
            SELECT batch, toInt64(count()) AS change FROM spans WHERE {condition} GROUP BY batch
            UNION ALL SELECT batch, -spans FROM settled WHERE {condition})
        GROUP BY batch HAVING total != 0 ORDER BY batch"""
    )
    return dict(map(tuple, rows))


def mark_settled(store: Store, changes: Mapping[int, int]) -> None:
    store.insert("settled", ("batch", "spans"), [(0, sum(changes.values())), *changes.items()])
