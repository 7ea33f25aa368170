"""One running service: the store and everything that works on it."""

import time

from thinkmeter.pricing import PriceBook
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_collector.ingest import Ingest
from thinkmeter_collector.writer import Writer
from thinkmeter_schema.migrate import migrate
from thinkmeter_schema.settle import Settler
from thinkmeter_schema.store import Store
from thinkmeter_service.config import Config
from thinkmeter_service.jobs import Jobs

# Large rounds cost less for each span, so the more that is arriving, the longer the next one waits, up to a point.
# Exact answers never wait for this: they start a round themselves.
_TRICKLE_SPANS, _TRICKLE_WAIT_S = 10_000, 2
_FULL_ROUND_SPANS, _LONGEST_WAIT_S = 120_000, 10
_SLOW_SENDERS_AFTER_LAG_S = 20
_MAX_PAUSE_S = 1.0


class Service:
    def __init__(self, store: Store, config: Config, *, is_demo: bool = False) -> None:
        migrate(store)
        self.config, self.store = config, store
        self.settler = Settler(store)
        prices = PriceBook(config.prices, config.aliases, config.timezone)
        self.workspace = Workspace(store, self.settler, config, prices, is_demo)
        self.writer = Writer(store, self._pause_s)
        self.ingest = Ingest(store, prices, self.writer)
        self.jobs = Jobs()
        self._settled_at, self._accepted_when_settled = 0.0, 0

    def start_jobs(self) -> None:
        self.jobs.every(0.25, "settle", self._settle)

    def _settle(self) -> None:
        arrived = self.ingest.accepted_spans - self._accepted_when_settled
        wait_s = _TRICKLE_WAIT_S if arrived < _TRICKLE_SPANS else _LONGEST_WAIT_S if arrived < _FULL_ROUND_SPANS else 0
        if time.monotonic() - self._settled_at >= wait_s:
            self._accepted_when_settled = self.ingest.accepted_spans
            self.settler.catch_up()
            self._settled_at = time.monotonic()

    def _pause_s(self) -> float:
        """Slow senders down rather than refuse them: stock exporters drop what is refused for long."""
        return min(_MAX_PAUSE_S, max(0.0, self.settler.lag_s() - _SLOW_SENDERS_AFTER_LAG_S) / 20)

    def close(self) -> None:
        self.writer.close()
        if self.jobs.stop(timeout_s=10):
            self.settler.close()
            self.store.close()
