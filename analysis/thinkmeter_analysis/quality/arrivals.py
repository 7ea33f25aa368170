"""What has reached a service that has no call yet, so that a newcomer learns why."""

from thinkmeter_analysis.words import counted
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.losses import span_counts
from thinkmeter_schema.reads.sql_source import every_row
from thinkmeter_schema.reads.unread import unread_totals


def what_arrived(workspace: Workspace) -> list[str]:
    """A sentence for each way in which something came and made no call, at any time."""
    spans = span_counts(workspace.reader)
    unread = sum(shape.records for shape in every_row(unread_totals(workspace.reader, Query())))
    sentences = [
        f"{_were(refused.requests, 'request')} refused. The answer was: {refused.message}."
        for refused in workspace.refusals.latest_first()
    ]
    if spans.rejected:
        sentences.append(f"{_were(spans.rejected, 'span')} rejected.")
    if spans.dropped:
        sentences.append(f"{_were(spans.dropped, 'span')} dropped by the library in the application.")
    if unread:
        sentences.append(f"{_were(unread, 'record')} unread: there were token counts, but no call that we know.")
    elif spans.stored:
        sentences.append(f"{_were(spans.stored, 'span')} stored, with no call to a model in any of them.")
    return sentences


def _were(number: int, noun: str) -> str:
    return f"{counted(number, noun)} {'was' if number == 1 else 'were'}"
