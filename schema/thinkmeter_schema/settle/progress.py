"""How far settling has got, and whether it is still moving."""

import time
from datetime import UTC, datetime

import msgspec

from thinkmeter_schema.settle import ledger
from thinkmeter_schema.store.connection import Store

STALLED_AFTER_S = 60


class Progress(msgspec.Struct, frozen=True):
    as_of: datetime
    """Every span that was acknowledged before this time is in the figures, unless it was set aside."""
    pending_spans: int = 0
    set_aside_spans: int = 0
    """Stored, but in no figure, because settling them fails."""
    stalled_because: str | None = None
    is_rebuilding: bool = False
    """All figures are being derived again, as after an upgrade."""


class _Counts(msgspec.Struct):
    stored: int
    settled: int
    revisits: int
    revisits_since_batch: int | None
    set_aside: int
    rebuilding: int

    @property
    def pending(self) -> int:
        # Just after spans have expired, more are on record than are stored.
        return max(0, self.stored - self.settled) + self.revisits


class ProgressWatch:
    """It goes by what is stored, so it is right after a restart and on a replica that does not lead."""

    def __init__(self, store: Store) -> None:
        self.failure: str | None = None
        """Why this process's last attempt to settle failed."""
        self.oldest_batch: int | None = None
        """While this process is settling: the oldest batch that it has yet to finish."""
        self._store = store
        self._position: tuple[int, int] | None = None
        self._moved_at = time.monotonic()

    def moved(self) -> None:
        self._moved_at = time.monotonic()

    def look(self) -> _Counts:
        """Call it often, so that a standstill is timed from its start."""
        (row,) = self._store.objects(
            """SELECT
                (SELECT count() FROM spans) AS stored,
                (SELECT sum(spans) FROM settled WHERE batch = 0) AS settled,
                (SELECT count() FROM revisits) AS revisits,
                (SELECT minOrNull(caused_by_batch) FROM revisits) AS revisits_since_batch,
                (SELECT count() FROM set_aside FINAL) AS set_aside,
                (SELECT count() FROM rebuilding) AS rebuilding"""
        )
        counts = _Counts(**row)
        position = (counts.settled, counts.revisits) if counts.pending else None
        if position is None or position != self._position:
            self.moved()
        self._position = position
        return counts

    def progress(self) -> Progress:
        as_of, counts = datetime.now(UTC), self.look()
        if not counts.pending:
            return Progress(as_of, 0, counts.set_aside)
        for batch in (self.oldest_batch or self._oldest_unsettled(), counts.revisits_since_batch):
            if batch is not None:
                as_of = min(as_of, datetime.fromtimestamp(batch / 1000, UTC))
        return Progress(as_of, counts.pending, counts.set_aside, self.stalled_because(), counts.rebuilding > 0)

    def stalled_because(self) -> str | None:
        """As of the last look."""
        if self._position is None:
            return None
        still_s = time.monotonic() - self._moved_at
        return self.failure or (f"No span has been counted for {still_s:.0f} s" if still_s > STALLED_AFTER_S else None)

    def _oldest_unsettled(self) -> int | None:
        with self._store.session() as session:
            batches, _ = ledger.unsettled(session)
        return batches[0].number if batches else None
