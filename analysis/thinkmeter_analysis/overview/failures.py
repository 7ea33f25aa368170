"""Where and when calls or tasks failed most in a range."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from thinkmeter_analysis.alerts.failing import Subject, Tally
from thinkmeter_analysis.alerts.results import Labels
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.query import Query

LEAST_FAILURES = 5
_GROUPS_SEEN_BY_DAY = 100


class Failures(NamedTuple):
    labels: Labels
    day: date | None
    """None for the whole range."""
    tally: Tally


def worst_failure(workspace: Workspace, query: Query, subject: Subject, above: float) -> Failures | None:
    """The group and period with the most failures beyond the share `above`, which is the closest fit to an outage."""

    def excess(found: Failures) -> float:
        return found.tally.failed - above * found.tally.total

    if workspace.total(query, subject.failed_metric)[subject.failed_metric] < LEAST_FAILURES:
        return None
    candidates: list[Failures] = []
    for by in subject.groupings:
        groups = list(_failures(workspace, query, subject, by))
        most = sorted(groups, key=lambda found: -found.tally.failed)[:_GROUPS_SEEN_BY_DAY]
        among_most = replace(
            query, filters={**query.filters, **{name: [one.labels[name] for one in most] for name in by}}
        )
        candidates += groups
        candidates += _failures(workspace, among_most, subject, (*by, "day")) if most else []
    return max((found for found in candidates if excess(found) > 0), key=excess, default=None)


def _failures(workspace: Workspace, query: Query, subject: Subject, by: tuple[str, ...]) -> Iterator[Failures]:
    for row in workspace.rows(query.ask(subject.failed_metric, subject.total_metric, by=by)):
        if row[subject.failed_metric] >= LEAST_FAILURES:
            labels = {name: row[name] or "" for name in by if name != "day"}
            day = date.fromisoformat(row["day"]) if "day" in by else None
            yield Failures(labels, day, Tally(row[subject.failed_metric], row[subject.total_metric]))
