"""Choose groups inside the database, so that the overview's reads do not grow with the number of groups."""

from collections.abc import Mapping, Sequence

from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.answers import largest_groups
from thinkmeter_schema.query.query import Query

MOST_GROUPS = 200


def among_largest(
    workspace: Workspace, query: Query, of: str, by: Sequence[str], *rankings: Mapping[str, float]
) -> Query:
    """Narrowed to the first groups of each ranking, which weights measures. With few groups, it is the same query."""
    ranked = [largest_groups(workspace.reader, query.ask(by=by), of, weights, MOST_GROUPS + 1) for weights in rankings]
    if len(ranked[0]) <= MOST_GROUPS:
        return query
    return query.among(by, [group for groups in ranked for group in groups[:MOST_GROUPS]])
