"""The lists behind Data quality and Policies are whole, in any order, and a newcomer learns what became of a span."""

import json
from dataclasses import replace

import grpc
import pytest

from tests.collector.test_otlp import EXPORT
from tests.service.test_access import TOKENS, bearer
from tests.support.servers import PROTOBUF, free_port
from tests.support.spans import NOON, TEST_PRICES, call, pick, request_body, span, task
from thinkmeter_analysis.glossary import glossary
from thinkmeter_analysis.policies.versions import VersionSource
from thinkmeter_analysis.quality.arrivals import what_arrived
from thinkmeter_analysis.quality.gaps import lost_spans, quality_lists
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.dimensions import DIMENSIONS
from thinkmeter_schema.query.metrics import METRICS
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads import policies
from thinkmeter_schema.reads.coverage import COVERAGE
from thinkmeter_schema.reads.sources import Wanted
from thinkmeter_service.access.gate import Keys
from thinkmeter_service.otlp_grpc import start_grpc

SENDERS = 510


@pytest.fixture(scope="module")
def many(start_service):
    service = start_service(prices=TEST_PRICES)
    spans = []
    for number in range(SENDERS):
        own = {"service": f"app-{number}"}
        spans += [task("t", f"idle-{number}", **own), call(seconds=-1, **own), span({"bot.input_tokens": 5}, **own)]
    spans += [
        call(service="Über's", reasoning_tokens=5, effort="low"),
        call(service="Über's", request_model="unlisted", task_id="t", task_type="busy"),
        call(service="Über's", input_tokens=None, output_tokens=None),
        call(service="pictures", operation="embeddings", output_tokens=None),
        call(service="plain"),
    ]
    for number in range(1, 13):
        content = json.dumps({"max_generated_tokens": 100 * number})
        # Version 10 is first used before version 9.
        at = NOON + {9: 10, 10: 9}.get(number, number)
        spans.append(task(f"v{number}", "busy", at=at, policy_version=str(number), policy_definition=content))
    service.http.post("/v1/traces", content=request_body(spans), headers=PROTOBUF)
    service.workspace.reader.exact()
    yield service
    service.close()


def pages(source, wanted):
    parts = [source.part(wanted)]
    while parts[-1].next:
        parts.append(source.part(replace(wanted, cursor=parts[-1].next)))
    return parts


def test_no_list_is_cut_short(many):
    found = many.get("quality")
    assert len(found["losses"]) == len(found["unread"]) == SENDERS
    assert sum(gap["task_type"].startswith("idle") for gap in found["gaps"] if gap["task_type"]) == SENDERS


def test_coverage_is_that_of_the_metrics(many):
    rows = many.get("quality")["coverage"]
    of_metrics = many.rows(",".join(["calls", *COVERAGE, "merged_reports"]), group_by="service,instrumentation")
    assert sorted(rows, key=lambda row: row["service"]) == of_metrics
    assert pick(rows[0], "service", *COVERAGE) == ("Über's", 2 / 3, 1 / 2, 1 / 3, 1 / 3, 1 / 2)


def test_a_list_is_paged_searched_and_exported_in_one_order(many):
    lists, losses = quality_lists(many.workspace, Query()), lost_spans(many.workspace, Query())
    wanted = Wanted("service", is_descending=False, search="APP-1 before", limit=50)
    parts = pages(losses, wanted)
    expected = sorted(f"app-{number}" for number in range(SENDERS) if str(number).startswith("1"))
    assert [row.service for part in parts for row in part.rows] == expected
    assert [row.service for chunk in losses.chunks(wanted) for row in chunk] == expected
    assert [(part.total, part.skipped) for part in parts] == [(111, 0), (111, 50), (111, 100)]
    assert (parts[0].last, parts[2].previous) == (parts[1].next, parts[0].next)
    assert losses.part(replace(wanted, search="app-509", cursor=parts[0].last)).total == 1
    assert {gap.service for gap in lists.gaps.part(Wanted(search="über's")).rows} == {"Über's"}
    for is_descending in (True, False):
        assert lists.coverage.part(Wanted("effort_coverage", is_descending)).rows[-1]["service"] == "pictures"
    with pytest.raises(Invalid, match="Unknown order"):
        lists.gaps.part(Wanted("nothing"))


@pytest.mark.parametrize(
    ("wanted", "versions"),
    [
        (Wanted(limit=7), range(12, 0, -1)),
        (Wanted("policy_version", is_descending=False, limit=7), range(1, 13)),
        (Wanted("first_used_at", limit=7), [12, 11, 9, 10, 8, 7, 6, 5, 4, 3, 2, 1]),
        (Wanted(search="BUSY 800"), [8]),
    ],
)
def test_in_any_order_a_version_is_set_against_the_one_that_it_followed(many, monkeypatch, wanted, versions):
    monkeypatch.setattr(policies, "_VERSIONS_IN_BATCH", 5)
    source = VersionSource(many.workspace, Query())
    rows = [row for part in pages(source, wanted) for row in part.rows]
    assert [(int(row.policy_version), row.changes) for row in rows] == [
        (number, {"max_generated_tokens": (100 * number - 100, 100 * number)} if number > 1 else None)
        for number in versions
    ]
    assert [row for chunk in source.chunks(wanted) for row in chunk] == rows


def test_a_newcomer_is_told_of_all_that_came_and_made_no_call(serve):
    service = serve(tokens=TOKENS)
    assert what_arrived(service.workspace) == []
    sent = {"headers": PROTOBUF | bearer("ingest")}
    service.http.post("/v1/traces", content=request_body([span()]), **sent)
    assert what_arrived(service.workspace) == ["1 span was stored, with no call to a model in any of them."]

    lost = [call(seconds=-1), call(seconds=-1), span(dropped_spans=7), span({"bot.input_tokens": 5})]
    service.http.post("/v1/traces", content=request_body(lost), **sent)
    service.http.post("/v1/traces", content=b"not protobuf", **sent)
    service.http.get("/v1/traces")
    service.http.post("/v1/traces", content=b"", headers=PROTOBUF)
    address, gate = f"127.0.0.1:{free_port()}", Keys(service.service.config.tokens).refusal_of_spans
    server = start_grpc(service.service.ingest, address, gate, service.workspace.refusals)
    with grpc.insecure_channel(address) as channel, pytest.raises(grpc.RpcError):
        channel.unary_unary(EXPORT)(b"")
    server.stop(0)
    assert what_arrived(service.workspace) == [
        "2 requests were refused. The answer was: Send a valid token, as Authorization: Bearer <token>, or sign in.",
        "1 request was refused. The answer was: The body is not a protobuf ExportTraceServiceRequest.",
        "2 spans were rejected.",
        "7 spans were dropped by the library in the application.",
        "1 record was unread: there were token counts, but no call that we know.",
    ]
    refused = service.http.get("/api/v1/quality", headers=bearer("read")).json()["refused"]
    assert [pick(row, "status", "requests") for row in refused] == [(401, 2), (400, 1)]


def test_each_word_names_one_thing_and_is_defined_in_plain_text():
    entries = glossary()
    assert len({entry.word.lower() for entry in entries}) == len(entries)
    assert {name for entry in entries for name in entry.api_name.split(", ") if name} == {*METRICS, *DIMENSIONS}
    for entry in entries:
        assert entry.meaning.endswith(".")
        assert not [
            word for word in ("`", "spend", "spent", "without usage") if word in f"{entry.word} {entry.meaning}".lower()
        ]
