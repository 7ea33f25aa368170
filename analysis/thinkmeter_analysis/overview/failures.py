"""Where and when calls or tasks failed most in a range."""

from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

from thinkmeter_analysis.alerts.failing import Subject
from thinkmeter_analysis.alerts.results import Labels
from thinkmeter_analysis.alerts.tallies import Tally
from thinkmeter_analysis.overview.largest import among_largest
from thinkmeter_analysis.stats.intervals import proportion
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.query import Query

LEAST_FAILURES = 5
_FAILED = {"calls": {"errors": 1, "timeouts": 1}, "tasks": {"finished": 1, "successes": -1}}
_TOTAL = {"calls": "calls", "tasks": "finished"}


class Failures(NamedTuple):
    labels: Labels
    day: date | None
    """None for the whole range."""
    tally: Tally


def worst_failure(workspace: Workspace, query: Query, subject: Subject, above: float) -> Failures | None:
    """The group and period with the most failures beyond the share `above`, which is the closest fit to an outage."""

    def excess(found: Failures) -> float:
        return found.tally.failed - above * found.tally.total

    def stands_out(found: Failures) -> bool:
        # Of many days with little traffic, some pass the share by chance.
        share = proportion(found.tally.failed, found.tally.total)
        return share is not None and (share.low if found.day else share.value) > above

    if workspace.total(query, subject.failed_metric)[subject.failed_metric] < LEAST_FAILURES:
        return None
    failed, total = _FAILED[subject.of], _TOTAL[subject.of]
    beyond_share = {**failed, total: failed.get(total, 0) - above}
    candidates: list[Failures] = []
    for by in subject.groupings:
        likely = among_largest(workspace, query, subject.of, by, failed, beyond_share) if by else query
        if groups := list(_failures(workspace, likely, subject, by)):
            candidates += [*groups, *_failures(workspace, likely, subject, (*by, "day"))]
    return max(filter(stands_out, candidates), key=excess, default=None)


def _failures(workspace: Workspace, query: Query, subject: Subject, by: tuple[str, ...]) -> Iterator[Failures]:
    for row in workspace.rows(query.ask(subject.failed_metric, subject.total_metric, by=by)):
        if row[subject.failed_metric] >= LEAST_FAILURES:
            labels = {name: row[name] or "" for name in by if name != "day"}
            day = date.fromisoformat(row["day"]) if "day" in by else None
            yield Failures(labels, day, Tally(row[subject.failed_metric], row[subject.total_metric]))
