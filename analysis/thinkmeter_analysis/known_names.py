"""What to say when a name in the config matches no call."""

from collections.abc import Sequence
from difflib import get_close_matches

from thinkmeter_analysis.words import listed
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.query import Query

_COMPARED = 2000


def known_names(workspace: Workspace, period: Query, dimension: str) -> list[str]:
    """In the period and whatever its filters, the busiest first."""
    rows = workspace.rows(Query(("calls",), (dimension,), start=period.start, end=period.end, with_replay=True))
    return [row[dimension] for row in sorted(rows, key=lambda row: -row["calls"]) if row[dimension]]


def with_suggestions(sentence: str, workspace: Workspace, query: Query) -> str:
    """The sentence, and then a suggestion for each name in the query's filters that its range does not have."""
    hints = []
    for dimension, names in query.filters.items():
        known = known_names(workspace, query, dimension)
        hints += [suggestion(dimension, name, known) for name in names]
    return " ".join(filter(None, [sentence, *dict.fromkeys(hints)]))


def suggestion(dimension: str, given: str, known: Sequence[str]) -> str:
    """Empty if the name is known."""
    if given in known or not given:
        return ""
    noun, folded = dimension.replace("_", " "), given.strip().casefold()
    by_folded = {name.casefold(): name for name in reversed(known)}
    busiest = [name.casefold() for name in known[:_COMPARED]]
    if close := [folded] if folded in by_folded else get_close_matches(folded, busiest, 1):
        return f'Did you mean {noun} "{by_folded[close[0]]}"?'
    if not known:
        return f"No call names any {noun}."
    return f"The known names for {noun} are {listed(known)}."
