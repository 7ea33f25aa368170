"""Recorded exports of gateways, frameworks and coding agents, whole or one record at a time."""

import json
from pathlib import Path

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.spans import SHARED_DATA

EMITTERS, FRAMEWORKS = SHARED_DATA / "emitters", Path(__file__).parents[1] / "samples" / "otlp"
CONTENT = ("marmalade", "heron", "walnut", "quince")
_JSON_KEYS = {"traces": ("resourceSpans", "scopeSpans", "spans"), "logs": ("resourceLogs", "scopeLogs", "logRecords")}
_PROTOBUF_KEYS = {
    "traces": (ExportTraceServiceRequest, "resource_spans", "scope_spans", "spans"),
    "logs": (ExportLogsServiceRequest, "resource_logs", "scope_logs", "log_records"),
}


def scenarios(folder):
    """By name, which is also the service's name in what `exports` gives."""
    lines = [json.loads(line) for line in (folder / "expected.jsonl").read_text().splitlines()]
    return {line["files"][-1].partition(".")[0].removesuffix("-2"): line for line in lines}


def exports(path, service, one_at_a_time=False):
    """Each is a signal, a content type and a body."""
    signal = path.suffixes[-2][1:]
    if path.suffix == ".json":
        resources, scopes, records = _JSON_KEYS[signal]
        request = json.loads(path.read_bytes())
        for group in request[resources]:
            group["resource"]["attributes"].append({"key": "service.name", "value": {"stringValue": service}})
        singles = [
            {resources: [group | {scopes: [scope | {records: [record]}]}]}
            for group in request[resources]
            for scope in group[scopes]
            for record in scope[records]
        ]
        return [(signal, "application/json", json.dumps(one)) for one in (singles if one_at_a_time else [request])]
    kind, resources, scopes, records = _PROTOBUF_KEYS[signal]
    request = kind.FromString(path.read_bytes())
    for group in getattr(request, resources):
        group.resource.attributes.add(key="service.name", value={"string_value": service})
    singles = [
        kind(**{resources: [{"resource": group.resource, scopes: [{"scope": scope.scope, records: [record]}]}]})
        for group in getattr(request, resources)
        for scope in getattr(group, scopes)
        for record in getattr(scope, records)
    ]
    form = "application/x-protobuf"
    return [(signal, form, one.SerializeToString()) for one in (singles if one_at_a_time else [request])]


def post(service, signal, form, body):
    response = service.http.post(f"/v1/{signal}", content=body, headers={"content-type": form})
    assert (response.status_code, response.content) in ((200, b""), (200, b"{}"))


def stored_text(service):
    """Files are compressed, so a search of them could miss content."""
    return str([service.store.rows(f"SELECT * FROM {table}") for (table,) in service.store.rows("SHOW TABLES")])
