"""Send through an OpenTelemetry span exporter of the application's."""

import gzip
import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from thinkmeter.delivery.sender import Reply
from thinkmeter.faults import warn

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter


@dataclass(frozen=True)
class ExporterSender:
    address: str
    exporter: "SpanExporter | None"
    """None in a spawned process, since an exporter cannot be pickled."""
    made_in_pid: int = field(default_factory=os.getpid)

    def __reduce__(self) -> tuple[Any, ...]:
        return ExporterSender, (self.address, None, self.made_in_pid)

    def works_in_this_process(self) -> bool:
        """A child leaves its spans to the parent while that lives. A gRPC channel, for one, is not safe to fork."""
        return self.exporter is not None and (os.getpid() == self.made_in_pid or not _is_alive(self.made_in_pid))

    def send(self, gzipped: bytes, spans: int) -> Reply:
        try:
            readable = _read(gzip.decompress(gzipped))
        except Exception:
            warn("Thinkmeter dropped %d spans because a file in its spool is damaged", spans)
            return Reply(answered=True, rejected_spans=spans, is_refused_whole=True)
        try:
            result = self.exporter.export(readable).name if self.exporter else "no exporter"
        except Exception as error:
            result = type(error).__name__
        if result != "SUCCESS":
            warn("The exporter did not take Thinkmeter's spans (%s); they wait on disk", result)
        return Reply(answered=result == "SUCCESS")


def sender_for(exporter: "SpanExporter", resource: Mapping[str, str]) -> ExporterSender:
    """Only processes of one application with the same backend and key share a spool."""
    # Exporters have no public way to tell where they lead. The stock ones keep it in these attributes.
    headers = getattr(exporter, "_headers", None) or getattr(getattr(exporter, "_client", None), "_headers", None)
    keys = sorted(pair for pair in dict(headers or ()).items() if pair[0].lower() != "user-agent")
    kind, endpoint = type(exporter), getattr(exporter, "_endpoint", "")
    address = repr((kind.__module__, kind.__qualname__, str(endpoint), keys, sorted(resource.values())))
    return ExporterSender(hashlib.sha256(address.encode()).hexdigest(), exporter)


def _is_alive(pid: int) -> bool:
    """Only a forked process asks, so this never runs on Windows, where it would end the other process."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def _read(body: bytes) -> list[ReadableSpan]:
    spans = []
    for group in ExportTraceServiceRequest.FromString(body).resource_spans:
        resource = Resource(_attributes(group.resource.attributes))
        for scoped in group.scope_spans:
            scope = InstrumentationScope(scoped.scope.name)
            spans += [_readable(span, resource, scope) for span in scoped.spans]
    return spans


def _readable(span: Span, resource: Resource, scope: InstrumentationScope) -> ReadableSpan:
    def context(span_id: bytes) -> trace.SpanContext:
        sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
        return trace.SpanContext(int.from_bytes(span.trace_id), int.from_bytes(span_id), False, sampled)

    failed = span.status.code == Status.STATUS_CODE_ERROR
    return ReadableSpan(
        span.name,
        context(span.span_id),
        parent=context(span.parent_span_id) if span.parent_span_id else None,
        resource=resource,
        attributes=_attributes(span.attributes),
        kind=trace.SpanKind.CLIENT if span.kind == Span.SPAN_KIND_CLIENT else trace.SpanKind.INTERNAL,
        status=trace.Status(trace.StatusCode.ERROR if failed else trace.StatusCode.UNSET),
        start_time=span.start_time_unix_nano,
        end_time=span.end_time_unix_nano,
        instrumentation_scope=scope,
    )


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    if value.HasField("array_value"):
        return tuple(_value(item) for item in value.array_value.values)
    return getattr(value, value.WhichOneof("value") or "string_value")
