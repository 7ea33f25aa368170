"""The figures that rules read."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache, partial

from thinkmeter.scope import REPLAY
from thinkmeter_analysis.alerts.results import labels_of
from thinkmeter_analysis.alerts.tallies import Tally
from thinkmeter_analysis.policies.versions import ordered_versions
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.answers import histograms
from thinkmeter_schema.query.measures import middle_of
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.failures import Group, Minute, failure_counts, latest_minutes
from thinkmeter_schema.times import midnight

MINUTES_PER_GROUP = 100


def group_of(query: Query, row: Row) -> Group:
    return tuple(labels_of(query, row).values())


def _is_hidden_replay(query: Query, row: Row) -> bool:
    return row.get("environment") == REPLAY and "environment" not in query.filters


class Answers:
    """Rules that ask the same thing in one evaluation share the answer."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.in_order: Callable[[str, frozenset[str]], list[str]] = lru_cache(maxsize=10_000)(
            partial(ordered_versions, workspace.reader)
        )
        """A policy's versions, oldest first. It can take a long read, so it is kept until the versions change."""
        self._answers: dict[str, list[Row]] = {}

    def forget_figures(self) -> None:
        self._answers.clear()

    def whole_days(self, query: Query, days: int) -> Query:
        """Up to the end of the range's last day, so that rollups can answer."""
        zone = self.workspace.reader.zone
        today = query.end.astimezone(zone).date()
        return replace(query, time="started").between(
            midnight(today - timedelta(days), zone), midnight(today + timedelta(1), zone)
        )

    def failures(self, query: Query, of: str, also: Collection[Group] = ()) -> dict[Group, Tally]:
        """Of the groups with a failure, and those in `also`. The query's metrics are the failed and the total."""
        counts = failure_counts(self.workspace.reader, query, of, also)
        return {
            group: Tally(*pair)
            for group, pair in counts.items()
            if not _is_hidden_replay(query, dict(zip(query.group_by, group, strict=True)))
        }

    def latest_minutes(self, query: Query, of: str, groups: Collection[Group]) -> Mapping[Group, Sequence[Minute]]:
        return latest_minutes(self.workspace.reader, query, of, groups, MINUTES_PER_GROUP)

    def rows(self, query: Query, slower_than_ms: float | None = None) -> list[Row]:
        """With `slower_than_ms`, each row has `calls` with a latency and how many of them are `slow`."""
        key = repr((query, slower_than_ms))
        if key not in self._answers:
            rows = self.workspace.rows(query) if slower_than_ms is None else self._slow_calls(query, slower_than_ms)
            self._answers[key] = [row for row in rows if not _is_hidden_replay(query, row)]
        return self._answers[key]

    def _slow_calls(self, query: Query, limit_ms: float) -> list[Row]:
        return [
            dict(zip(query.group_by, key, strict=True))
            | {"calls": sum(bins.values()), "slow": sum(n for at, n in bins.items() if middle_of(at) > limit_ms * 1000)}
            for key, bins in histograms(self.workspace.reader, query, "latency").items()
        ]
