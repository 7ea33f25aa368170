"""Drop old calls and tasks, and keep their daily totals for good."""

import time
import uuid
from datetime import date, datetime

import msgspec

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.settle import Settler, keys
from thinkmeter_schema.store.connection import Store, literal
from thinkmeter_schema.store.records import Records, audit
from thinkmeter_schema.times import EARLIEST, microseconds, midnight

# Replicas look for a new horizon every second, and then stop taking spans from before it.
_REPLICAS_NOTICE_S = 3


class Horizon(msgspec.Struct):
    detail_since: datetime
    zone: str
    origin: str
    """Tells this store's expired totals from another's, which must never replace them."""


def horizons(store: Store) -> Records[Horizon]:
    return Records(store, "retention", Horizon)


def load_horizon(store: Store) -> None:
    if (horizon := horizons(store).get("horizon")) is None:
        return
    if horizon.zone != store.zone.key:
        raise Invalid(f"timezone: this store has totals of expired calls, cut in {horizon.zone}, which cannot be recut")
    if horizon.detail_since > (store.detail_since or EARLIEST):
        store.detail_since = store.frozen_before = horizon.detail_since


def expire(store: Store, settler: Settler, detail_months: int, now: datetime) -> None:
    """Keep this local month and that many whole months before it. Safe to repeat after an interruption."""
    today = now.astimezone(store.zone).date()
    year, month = divmod(today.year * 12 + today.month - 1 - detail_months, 12)
    since = max(midnight(date(year, month + 1, 1), store.zone), store.detail_since or EARLIEST)
    old = f"started_us < {microseconds(since)}"
    if not any(store.value(f"SELECT count() FROM {table} WHERE {old}") for table in ("calls", "tasks")):
        return
    with settler.paused():
        # A resend of a dropped span could not be told from a new one, so from here on they are refused.
        store.detail_since, before = since, horizons(store).get("horizon")
        horizons(store).put("horizon", Horizon(since, store.zone.key, before.origin if before else uuid.uuid4().hex))
        time.sleep(_REPLICAS_NOTICE_S * store.is_shared)
        settler.catch_up()
        store.frozen_before = since
        # Without its start, the rest of a task or a batch job would be taken for a new one and counted again.
        kept = literal([0, *keys.crossing(store, microseconds(since))])
        store.delete("spans", f"{old} AND NOT ({keys.has_any(kept)})")
        store.delete("span_keys", f"hour < {microseconds(since) // 3_600_000_000} AND key NOT IN {kept}")
        for table in ("calls", "tasks"):
            store.delete(table, old)
    audit(store, "thinkmeter", "expire calls", before=since)
