"""Derive calls, tasks and rollups again from the spans. The totals of expired calls stay as they are."""

from datetime import UTC, datetime

import msgspec

from thinkmeter_schema.settle import Settler
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.records import audit


class Rebuild(msgspec.Struct):
    began_at: datetime
    """It is done when the figures are as of this time."""
    spans: int


def rebuild(store: Store, settler: Settler, by: str) -> Rebuild:
    """Returns once the old figures are gone. The spans are then settled like any others, also after a restart."""
    settler.start_afresh()
    begun = Rebuild(datetime.now(UTC), settler.progress().pending_spans)
    audit(store, by, "rebuild", spans=begun.spans)
    return begun
