"""Calls from records that share only the id of their conversation, and so belong together by their order.

A `detail` is a prompt or the conversation's settings, a `call` is a request as far as its headers, and a `result` is
the end of a request's stream.
"""

from collections.abc import Iterator
from copy import copy
from operator import attrgetter

from thinkmeter.fields import Span
from thinkmeter_schema.settle.merging import fill, take

_FROM_CONTEXT = ("task_id", "task_type", "effort")
_FROM_REQUEST = ("trace_id", "span_id", "parent_id", "started_us", "attempt", "task_id", "task_type")


def calls_of_conversation(records: list[Span]) -> Iterator[Span]:
    context = Span()
    unanswered: list[Span] = []
    ended: list[Span] = []
    last_request: Span | None = None
    for record in map(copy, sorted(records, key=attrgetter("ended_us", "span_id"))):
        fill(record, context, _FROM_CONTEXT)
        if record.role == "detail":
            context = record
        elif record.role == "result":
            yield _answered(unanswered.pop(), record) if unanswered else record
        else:
            if last_request and last_request.finish in ("error", "timeout") and last_request.attempt < record.attempt:
                ended.pop()  # It was tried again, and the attempts are one call.
            (unanswered if record.finish == "pending" else ended).append(last_request := record)
    yield from ended
    for request in unanswered:
        if request is not last_request:
            request.finish = "cancelled"
        yield request


def _answered(request: Span, result: Span) -> Span:
    take(result, request, _FROM_REQUEST)
    return result
