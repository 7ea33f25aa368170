"""The retention horizon: before it there are daily totals, and no calls or tasks."""

from datetime import datetime

import msgspec

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.records import Records
from thinkmeter_schema.times import EARLIEST


class Horizon(msgspec.Struct):
    detail_since: datetime
    zone: str
    origin: str
    """Tells this store's expired totals from another's, which must never replace them."""
    still_settling_since: datetime | None = None
    """The last horizon, until the spans that were accepted under it are in the totals."""


def horizons(store: Store) -> Records[Horizon]:
    return Records(store, "retention", Horizon)


def load_horizon(store: Store) -> None:
    if (horizon := horizons(store).get("horizon")) is None:
        return
    if horizon.zone != store.zone.key:
        raise Invalid(f"timezone: this store has totals of expired calls, cut in {horizon.zone}, which cannot be recut")
    store.detail_since = max(horizon.detail_since, store.detail_since or EARLIEST)


def settled_since(store: Store) -> datetime:
    """The totals of earlier days no longer change."""
    horizon = horizons(store).get("horizon")
    return EARLIEST if horizon is None else horizon.still_settling_since or horizon.detail_since
