"""Keep two replicas from settling at once, which would count the same changes twice.

Each replica that may lead keeps a claim alive in the store, and the oldest live claim leads. All times are the
database's, except that a leader stands down by its own clock well before others could think its claim dead.
"""

import threading
import time
import uuid
from contextlib import suppress

from thinkmeter_schema.errors import Unavailable
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.records import commit

_RENEW_S, _STAND_DOWN_S, _EXPIRES_S = 1, 8, 14
# Long enough for a claim that was made a moment earlier to become visible.
_SETTLE_CLAIM_S = 0.3


class Lease:
    def __init__(self, store: Store) -> None:
        self.term = 0
        """Goes up each time that this replica starts to lead."""
        self._store, self._key = store, uuid.uuid4().hex
        self._claimed_ns = ""
        self._is_oldest, self._renewed_at = False, -float(_EXPIRES_S)
        self._released = threading.Event()
        self._renew()
        self._thread = threading.Thread(target=self._keep, name="lease", daemon=True)
        self._thread.start()

    def is_held(self) -> bool:
        return self._is_oldest and time.monotonic() - self._renewed_at < _STAND_DOWN_S

    def release(self) -> None:
        self._released.set()
        self._thread.join(_STAND_DOWN_S)
        self._is_oldest = False
        with suppress(Unavailable):
            commit(self._store, [("lease", self._key, "")])

    def _keep(self) -> None:
        while not self._released.wait(_RENEW_S):
            with suppress(Unavailable):
                self._renew()

    def _renew(self) -> None:
        began = time.monotonic()
        # After a gap another replica may have taken over, so the claim goes to the back of the queue.
        if is_new := began - self._renewed_at >= _STAND_DOWN_S:
            self._is_oldest = False
            self._claimed_ns = str(self._store.value("SELECT toUnixTimestamp64Nano(now64(9))"))
        commit(self._store, [("lease", self._key, self._claimed_ns)])
        time.sleep(_SETTLE_CLAIM_S * is_new)
        oldest = self._store.rows(
            "SELECT key FROM records WHERE kind = 'lease' GROUP BY key HAVING argMax(body, version) != '' "
            f"AND max(version) > toUnixTimestamp64Nano(now64(9) - {_EXPIRES_S}) ORDER BY argMax(body, "
            "version), key LIMIT 1"
        )
        if time.monotonic() - self._renewed_at >= _STAND_DOWN_S and not is_new:
            return
        is_oldest = oldest == [[self._key]]
        self.term += is_oldest and not self._is_oldest
        self._is_oldest, self._renewed_at = is_oldest, began
