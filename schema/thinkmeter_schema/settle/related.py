"""Stage one for spans that may bear on others: resends, new prices, jobs, twins, and calls that need an ancestor."""

from operator import attrgetter

import msgspec
from msgspec.structs import replace

from thinkmeter.fields import Span
from thinkmeter_schema.settle import index
from thinkmeter_schema.settle.affected import Affected
from thinkmeter_schema.settle.copies import REPORT_ROLES
from thinkmeter_schema.settle.distant import distant_twins
from thinkmeter_schema.settle.index import Entry
from thinkmeter_schema.settle.links import span_hash
from thinkmeter_schema.settle.reading import RoundReader
from thinkmeter_schema.settle.resolving import ResolvedCall, resolve
from thinkmeter_schema.settle.staging import IDENTITY_COLUMNS, TASK_SPAN_COLUMNS, TASK_SPAN_FIELDS, TASK_SPAN_ROLES
from thinkmeter_schema.settle.surroundings import Surroundings, entries_of_merge

_identity = attrgetter(*IDENTITY_COLUMNS)
_task_span = attrgetter(*TASK_SPAN_FIELDS)


class Staged(msgspec.Struct):
    has_large_traces: bool
    replaces_calls: bool
    """If so, the reports that they may have been made from are in `settled_reports`."""
    crowded_keys: list[int]
    """The spans that are filed under these must be visited again."""


def stage_calls(reader: RoundReader, arrived: list[Span]) -> Staged:
    """Fill `settling`, `large_traces`, `resolved` and `task_spans`."""
    session, around = reader.session, Surroundings(reader, arrived)
    affected = Affected(around, arrived)
    reports = [around.spans.reports[span_id] for span_id in affected.report_ids]
    affected.add(distant_twins(reader, around, reports))
    growing = around.growing_traces(affected.spans)
    # These must now be filed one by one, and so must their merges, which until now were found in memory.
    earlier = [span for spans in growing.values() for span in spans]
    affected.add(earlier)
    large = around.large_traces | growing.keys()
    session.insert("large_traces", ("trace_id", "is_growing"), [(trace, trace in growing) for trace in large])
    index.copy_spans(reader, "settling", {(span.batch or 0, span_hash(span)) for span in (*affected.spans, *earlier)})

    resolutions = list(resolve(affected.report_ids, around.spans))
    session.insert("resolved", ResolvedCall.__struct_fields__, [found.call for found in resolutions if found.call])
    merges = [
        entry for found in resolutions if len(found.reports) > 1 for entry in entries_of_merge(found.reports, large)
    ]
    session.insert("index_changes", Entry.__struct_fields__, merges)
    owners = {_identity(found.call): found.inferred_from for found in resolutions if found.call and found.inferred_from}
    inferred = [(*task, *_task_span(replace(owner, role="inferred"))) for task, owner in owners.items()]
    described = [(*_identity(span), *_task_span(span)) for span in affected.spans if span.role in TASK_SPAN_ROLES]
    session.insert("task_spans", TASK_SPAN_COLUMNS, described + inferred)

    # A stored call has the start and the ids of one of its reports.
    settled_reports = {
        (span.started_us, span.span_id, span.trace_id)
        for span_id in affected.report_ids & around.settled.keys()
        for span in around.settled[span_id]
        if span.role in REPORT_ROLES
    }
    if settled_reports:
        reader.stage(
            "settled_reports", {"started_us": "Int64", "span_id": "UInt64", "trace_id": "UUID"}, settled_reports
        )
    return Staged(bool(large), bool(settled_reports), [link.key() for link in affected.crowded_links])
