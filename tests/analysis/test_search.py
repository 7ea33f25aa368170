"""Finding a task or a call by an id."""

import uuid

import pytest

from tests.support.spans import NOON, TEST_PRICES, call, task

OLD = task("Case-17", at=NOON - 900 * 86_400, environment="replay")
ITS_CALL = call(parent=OLD, response_id="resp_AbC123")
LONE_CALL = call(response_id="chatcmpl-9")
OTHER_IDS = ["case-170", "Straße 5 Ünï", "100%_done", "it's"]


@pytest.fixture(scope="module")
def filled(start_service):
    service = start_service(prices=TEST_PRICES)
    service.send(OLD, ITS_CALL, LONE_CALL, *map(task, OTHER_IDS), *(task(f"many-{n}", at=NOON + n) for n in range(120)))
    yield service
    service.close()


def found(service, text):
    return [
        (match["matched"], match["is_exact"], match["task"]["task_id"] if match["task"] else match["call"]["span_id"])
        for match in service.get("search", q=text)["matches"]
    ]


def test_a_task_id_is_found_whatever_its_age_case_spaces_and_quotes(filled):
    for text in ("Case-17", " “CASE - 17”\u00a0\n", "`case\u200b-17`,"):
        assert found(filled, text) == [("task_id", True, "Case-17"), ("task_id", False, "case-170")]
    assert found(filled, "STRASSE\u00a05üNÏ") == [("task_id", True, "Straße 5 Ünï")]
    assert found(filled, "%_") == [("task_id", False, "100%_done")]
    assert found(filled, "'it's'") == [("task_id", True, "it's")]
    assert found(filled, " ") == found(filled, "\\") == []


def test_a_trace_span_or_response_id_leads_to_its_task_or_else_its_call(filled):
    trace = OLD.trace_id.hex()
    for text in (trace.upper(), str(uuid.UUID(trace)), f"00-{trace}-{'1' * 16}-01"):
        assert found(filled, text) == [("trace_id", True, "Case-17")]
    for one in (OLD, ITS_CALL):
        assert found(filled, one.span_id.hex()) == [("span_id", True, "Case-17")]
    assert found(filled, " RESP_abc123") == [("response_id", True, "Case-17")]
    assert found(filled, "chatcmpl-9") == [("response_id", True, LONE_CALL.span_id.hex())]


def test_of_many_matches_the_newest_are_given(filled):
    answer = filled.get("search", q='"many"')
    assert [match["task"]["task_id"] for match in answer["matches"]] == [f"many-{n}" for n in range(119, 19, -1)]
    assert (answer["searched"], answer["has_more"]) == ("many", True)
    assert filled.http.get("/api/v1/search", params={"q": "x" * 1001}).status_code == 400
