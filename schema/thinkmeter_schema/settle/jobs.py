"""Background and batch work: a call that was started, and a result that was fetched later."""

from collections import defaultdict
from collections.abc import Iterator
from copy import copy

from thinkmeter.fields import CONVERSATION_JOB, REQUEST_JOB, Part, Span, fields_of
from thinkmeter.flags import Flag, read_flags, write_flags
from thinkmeter_schema.settle.conversations import calls_of_conversation

_FROM_RESULT = (
    *fields_of(Part.USAGE),
    *fields_of(Part.COST),
    *fields_of(Part.ENDING),
    *("has_output", "tier", "served_effort"),
)


def collect_jobs(reports: list[Span]) -> Iterator[Span]:
    """Each call, with its result if it has one, however often and wherever that was fetched."""
    jobs: dict[str, list[Span]] = defaultdict(list)
    for report in reports:
        if report.job and not report.job.startswith(REQUEST_JOB):
            jobs[report.job].append(report)
        else:
            yield report
    for name, job in jobs.items():
        yield from calls_of_conversation(job) if name.startswith(CONVERSATION_JOB) else _calls_of_job(job)


def _calls_of_job(job: list[Span]) -> Iterator[Span]:
    calls = sorted((span for span in job if span.role == "call"), key=lambda span: (span.started_us, span.span_id))
    results = [span for span in job if span.role == "result"]
    results.sort(key=lambda span: (span.ended_us, span.span_id), reverse=True)
    for call in calls:
        yield _with_result(call, results.pop()) if call.finish == "pending" and results else call
    # A result whose start we never saw is a call only if it is known to be asynchronous work.
    if results and not calls and read_flags(results[-1].flags) & {Flag.BATCH, Flag.BACKGROUND}:
        yield results[-1]


def _with_result(call: Span, result: Span) -> Span:
    merged = copy(call)
    for name in _FROM_RESULT:
        setattr(merged, name, getattr(result, name))
    merged.model = result.model or call.model
    merged.ended_us = max(call.ended_us, result.ended_us)
    merged.flags = write_flags(read_flags(call.flags) | read_flags(result.flags))
    return merged
