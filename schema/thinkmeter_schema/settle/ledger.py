"""Which batches of spans are not settled yet.

Writers commit out of order and their clocks can differ, so there is no watermark to trust. A batch is settled when
its number of rows equals the number on record. Batch 0 of the record holds the total.
"""

from collections.abc import Mapping

import msgspec

from thinkmeter_schema.store.connection import Session

_RECENT_MS = 60_000
_MOST_BATCHES = 100_000
PENDING_SQL = "(SELECT count() FROM spans) - (SELECT sum(spans) FROM settled WHERE batch = 0)"


class Batch(msgspec.Struct, gc=False):
    number: int
    """The time of its insert, in milliseconds."""
    spans: int
    recorded: int


def unsettled(session: Session, *, thorough: bool = False) -> tuple[list[Batch], bool]:
    """Oldest first, and whether those are all. It takes `thorough` to be sure once rows have been deleted."""
    if not thorough:
        pending, latest = session.rows(f"SELECT {PENDING_SQL}, (SELECT max(batch) FROM settled)")[0]
        if not pending:
            return [], True
        recent = _differing(session, f"batch > {max(0, latest - _RECENT_MS)}")
        # Rows may have arrived since the count, but they are all recent and cannot hide an old batch for long.
        if sum(batch.spans - batch.recorded for batch in recent) >= pending > 0:
            return recent, len(recent) < _MOST_BATCHES
    batches = _differing(session, "batch > 0")
    return batches, len(batches) < _MOST_BATCHES


def falls_short(session: Session, batches: list[Batch]) -> bool:
    """Whether any of these batches has fewer spans on record than it had."""
    within = f"batch BETWEEN {batches[0].number} AND {batches[-1].number}"
    recorded = dict(map(tuple, session.rows(f"SELECT batch, sum(spans) FROM settled WHERE {within} GROUP BY batch")))
    return any(recorded.get(batch.number, 0) < batch.spans for batch in batches)


def _differing(session: Session, condition: str) -> list[Batch]:
    rows = session.rows(
        f"""SELECT batch, sum(stored), sum(recorded)
        FROM (
            SELECT batch, toInt64(count()) AS stored, toInt64(0) AS recorded FROM spans WHERE {condition} GROUP BY batch
            UNION ALL
            SELECT batch, 0, spans FROM settled WHERE {condition})
        GROUP BY batch HAVING sum(stored) != sum(recorded)
        ORDER BY batch LIMIT {_MOST_BATCHES}"""
    )
    return [Batch(*row) for row in rows]


def record(session: Session, batches: list[Batch], spans_read: Mapping[int, int]) -> None:
    """What the round read, and not what was counted before it: the two can differ, as on a node that lags."""
    changes = {batch.number: spans_read.get(batch.number, 0) - batch.recorded for batch in batches}
    session.insert("settled", ("batch", "spans"), [(0, sum(changes.values())), *changes.items()])
