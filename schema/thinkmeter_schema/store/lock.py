"""Let one request at a time, on any replica, check a record and then change it. ClickHouse has no transactions.

A request stores a claim and then reads the others. Of two that do so at once, at least one sees the other, so a
request that sees none is alone. Where claims meet, the later steps back until the earlier is done.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from thinkmeter_schema.errors import Unavailable
from thinkmeter_schema.store.connection import Store, literal
from thinkmeter_schema.store.records import Records, time_key

# The claim of a process that has died stands for this long.
_EXPIRES_S = 60
_WAIT_S, _POLL_S = 20, 0.05


@contextmanager
def locked(store: Store, name: str) -> Iterator[None]:
    """For a read and a write of records. Do slow work before, so that the claim cannot expire."""
    claims, own = Records(store, "lock", bool), f"{name}/{time_key(datetime.now(UTC))}"
    deadline = time.monotonic() + _WAIT_S
    others: list[str] = []
    is_claimed = False
    try:
        while True:
            is_first = all(own < other for other in others)
            if is_first or is_claimed:
                claims.put(own, True if is_first else None)
            is_claimed = is_first
            others = [claim for claim in _live_claims(store, name) if claim != own]
            if is_claimed and not others:
                break
            if time.monotonic() > deadline:
                raise Unavailable("Another request is doing the same. Try again in a minute")
            time.sleep(_POLL_S)
        yield
    finally:
        with suppress(Unavailable):
            claims.put(own, None)


def _live_claims(store: Store, name: str) -> list[str]:
    rows = store.rows(
        f"""SELECT key FROM records
        WHERE kind = 'lock' AND startsWith(key, {literal(f"{name}/")})
        GROUP BY key
        HAVING argMax(body, version) != '' AND max(version) > toUnixTimestamp64Nano(now64(9) - {_EXPIRES_S})"""
    )
    return [key for (key,) in rows]
