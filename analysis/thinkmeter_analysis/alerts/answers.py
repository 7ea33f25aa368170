"""The figures that rules read."""

from thinkmeter.scope import REPLAY
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.answers import histograms
from thinkmeter_schema.query.measures import middle_of
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.query.query import Query


class Answers:
    """Answers for one evaluation. Rules that ask the same thing share the answer."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._answers: dict[str, list[Row]] = {}

    def rows(self, query: Query, slower_than_ms: float | None = None) -> list[Row]:
        """With `slower_than_ms`, each row has `calls` with a latency and how many of them are `slow`."""
        key = repr((query, slower_than_ms))
        if key not in self._answers:
            rows = self.workspace.rows(query) if slower_than_ms is None else self._slow_calls(query, slower_than_ms)
            shows_replay = "environment" in query.filters
            self._answers[key] = [row for row in rows if shows_replay or row.get("environment") != REPLAY]
        return self._answers[key]

    def _slow_calls(self, query: Query, limit_ms: float) -> list[Row]:
        return [
            dict(zip(query.group_by, key, strict=True))
            | {"calls": sum(bins.values()), "slow": sum(n for at, n in bins.items() if middle_of(at) > limit_ms * 1000)}
            for key, bins in histograms(self.workspace.reader, query, "latency").items()
        ]
