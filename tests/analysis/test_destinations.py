"""The requests that Apprise makes for each service, received by stand-ins on this machine."""

import email
import email.policy
import json
import socketserver
import threading
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import urlsplit

import msgspec
import pytest
import requests

from tests.support.servers import local_server
from thinkmeter_analysis.alerts import destinations
from thinkmeter_analysis.alerts.destinations import Destination
from thinkmeter_analysis.alerts.records import Message
from thinkmeter_analysis.alerts.results import Finding
from thinkmeter_analysis.alerts.states import Alert, resolved
from thinkmeter_schema.errors import Invalid

NOW = datetime(2026, 11, 10, 12, tzinfo=UTC)
KEY = "0123456789abcdef"
LINK = "https://thinkmeter.example.com/ui/latency?task_type=a_b&time=ended"
HOSTILE = "<!channel> <b>x</b> <at>ann</at> [go](https://evil.example)\r\nBcc: eve@example.com"
PAGERDUTY, OPSGENIE = "pagerduty://routing@fake", "opsgenie://fake"


def alert(severity="warning", name="chat"):
    finding = Finding({"task_type": name}, 1, 0.1, 9, "9 of 9 calls failed.", NOW)
    return Alert(KEY, "calls-failing", severity, "firing", finding, NOW, NOW, NOW, {"model": name}, LINK)


def send(url, *alerts):
    """Each from a new Destination, as after a restart."""
    return [Destination(url).send([one], NOW, timedelta(minutes=4)) for one in alerts]


@pytest.fixture(scope="module")
def _server():
    state = SimpleNamespace()

    def respond(handler, body):
        url = f"https:/{handler.path}"
        state.requests.append(SimpleNamespace(url=url, headers=handler.headers, body=json.loads(body)))
        if "slack.com" in url:
            return state.status or 200, {}, b"ok"
        return state.status or (200 if "victorops" in url else state.accepted), {}, b'{"requestId": "r1"}'

    with local_server(respond) as state.url:
        yield state


@pytest.fixture(autouse=True)
def stand_in(_server, monkeypatch):
    """Every request is turned to the stand-in before a connection is made, with its host as the start of its path."""
    really_send = requests.adapters.HTTPAdapter.send

    def send_locally(adapter, request, **options):
        request.url = f"{_server.url}/{urlsplit(request.url).hostname}{request.path_url}"
        return really_send(adapter, request, timeout=options["timeout"])

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send_locally)
    monkeypatch.setattr(destinations, "TEST_INCIDENT_S", 0)
    _server.requests, _server.status, _server.accepted = [], None, 202
    return _server


def test_pagerduty_resolves_the_incident_that_it_triggered(stand_in):
    assert send(PAGERDUTY, alert(name="long " * 300), resolved(alert(), NOW)) == [True, True]
    trigger, resolve = stand_in.requests
    assert trigger.url == resolve.url == "https://events.pagerduty.com/v2/enqueue"
    assert (trigger.body["event_action"], trigger.body["dedup_key"]) == ("trigger", KEY)
    assert (len(trigger.body["payload"]["summary"]) <= 1024, trigger.body["links"]) == (True, [{"href": LINK}])
    assert resolve.body == {"routing_key": "routing", "event_action": "resolve", "dedup_key": KEY}


def test_each_severity_keeps_its_meaning(stand_in):
    alerts = [alert(severity) for severity in ("critical", "error", "Warning", "info", "page")]
    for url in (PAGERDUTY, OPSGENIE, "splunk://routing@fake"):
        assert all(send(url, *alerts))
    bodies = [request.body for request in stand_in.requests]
    assert [body["payload"]["severity"] for body in bodies[:5]] == ["critical", "error", "warning", "info", "critical"]
    assert [body["priority"] for body in bodies[5:10]] == ["P1", "P2", "P3", "P5", "P1"]
    assert [body["message_type"] for body in bodies[10:]] == ["CRITICAL", "CRITICAL", "WARNING", "INFO", "CRITICAL"]


def test_a_mild_word_for_a_severity_counts_as_a_warning():
    words = ("warn", "Low", "minor", "ticket", "page", "high")
    assert [alert(word).known_severity for word in words] == ["warning"] * 4 + ["critical"] * 2


def test_a_severity_in_the_url_stands_and_a_key_in_it_is_a_prefix(stand_in):
    send(f"{PAGERDUTY}?severity=error&dedup=staging&region=eu", alert())
    (trigger,) = stand_in.requests
    assert (trigger.body["payload"]["severity"], trigger.body["dedup_key"]) == ("error", f"staging-{KEY}")
    assert trigger.url == "https://events.eu.pagerduty.com/v2/enqueue"


@pytest.mark.parametrize(
    ("url", "api"),
    [
        ("opsgenie://fake/#sre/#legal", "https://api.opsgenie.com/v2/alerts"),
        ("opsgenie://fake/#sre/#legal?region=eu", "https://api.eu.opsgenie.com/v2/alerts"),
        ("jira://fake/#sre/#legal", "https://api.atlassian.com/jsm/ops/integration/v2/alerts"),
    ],
)
def test_opsgenie_and_jira_close_by_alias(stand_in, url, api):
    assert send(url, alert(), resolved(alert(), NOW)) == [True, True]
    create, close = stand_in.requests
    assert (create.url, create.body["alias"]) == (api, KEY)
    assert [responder["name"] for responder in create.body["responders"]] == ["legal", "sre"]
    assert close.url == f"{api}/{KEY}/close?identifierType=alias"
    assert create.headers["authorization"] == close.headers["authorization"] == "GenieKey fake"


@pytest.mark.parametrize(
    ("url", "key_field", "state_field", "closed"),
    [
        ("splunk://routing@fake", "entity_id", "message_type", "RECOVERY"),
        ("victorops://routing@fake", "entity_id", "message_type", "RECOVERY"),
        ("amonit://fake@acme", "alias", "action", "resolve"),
        ("firehydrant://fake", "idempotency_key", "status", "CLOSED"),
        ("goalerts://goalert.example.com/00000000-0000-4000-8000-000000000000", "dedup", "action", "close"),
        ("ilert://fake", "alertKey", "eventType", "RESOLVE"),
        ("incidentio://source/fake", "deduplication_key", "status", "resolved"),
        ("opsimates://fake@opsimate.example.com", "id", "status", "resolved"),
        ("pagertree://int_fakefakefake", "id", "event_type", "resolve"),
        ("signl4://fake", "X-S4-ExternalID", "X-S4-Status", "resolved"),
        ("squadcast://fake", "event_id", "status", "resolve"),
        ("teampager://0123456789/tpwh_fake", "dedupKey", "status", "resolved"),
    ],
)
def test_other_pagers_close_under_the_same_key(stand_in, url, key_field, state_field, closed):
    stand_in.accepted = 200
    Destination(url).check()
    assert send(url, alert(), resolved(alert(), NOW)) == [True, True]
    opening, closing = (request.body for request in stand_in.requests)
    assert (opening[key_field], closing[key_field], closing[state_field]) == (KEY, KEY, closed)
    assert opening.get(state_field) != closed


def test_a_refused_message_is_not_delivered(stand_in):
    stand_in.status = 429
    for url in (PAGERDUTY, OPSGENIE, "slack://T1/B2/fake/#oncall"):
        assert send(url, alert(), resolved(alert(), NOW)) == [False, False]
    assert len(stand_in.requests) == 6


def test_one_bad_url_among_several_is_an_error():
    with pytest.raises(Invalid, match="not a valid Apprise URL"):
        Destination(f"{PAGERDUTY}, slak://fake").check()


def test_the_test_message_leaves_no_incident_open(stand_in):
    assert all(Destination(url).send_test(NOW) for url in (PAGERDUTY, OPSGENIE, "slack://T1/B2/fake/#oncall"))
    trigger, resolve, create, close, _chat = stand_in.requests
    assert (resolve.body["event_action"], resolve.body["dedup_key"]) == ("resolve", trigger.body["dedup_key"])
    assert f"/{create.body['alias']}/close" in close.url


def test_a_message_stored_by_the_first_release_is_sent(stand_in):
    stored = """{"destination": "d", "alert": {"key": "k", "rule": "timeouts", "severity": "warning",
        "state": "resolved", "finding": {"labels": {"provider": "openai"}, "value": 0.5, "threshold": 0.1, "calls": 40,
        "summary": "s", "since": "2026-11-10T11:30:00Z"}, "active_at": "2026-11-10T12:00:00Z",
        "evaluated_at": "2026-11-10T12:30:00Z", "fired_at": "2026-11-10T12:00:00Z", "cause": {}, "link": "",
        "notified": ["d"]}}"""
    assert send(PAGERDUTY, msgspec.json.decode(stored, type=Message).alert) == [True]
    assert stand_in.requests[0].body["dedup_key"] == "k"


def assert_is_text(*parts):
    assert not any(markup in part for part in parts for markup in ("<!", "<b>", "<at>", "](", "//evil", "\nBcc", "@"))


def test_names_stay_text_in_slack_teams_and_opsgenie(stand_in):
    for url in ("slack://T1/B2/fake/#oncall", "workflows://teams.example.com:443/flow/signature", OPSGENIE):
        assert send(url, alert(name=HOSTILE)) == [True]
    slack, teams, opsgenie = (request.body for request in stand_in.requests)
    (attachment,) = slack["attachments"]
    card = teams["attachments"][0]["content"]
    assert (slack["channel"], card["msteams"]) == ("#oncall", {"width": "full"})
    for title, text in (
        (attachment["title"], attachment["text"]),
        [block["text"] for block in card["body"]],
        (opsgenie["message"], opsgenie["description"]),
    ):
        assert "task type ‹!channel›" in title
        assert_is_text(title, text.replace(f"[Open in Thinkmeter]({LINK})", ""))
    assert f"]({LINK})" in card["body"][1]["text"]
    assert LINK in attachment["text"].replace("&amp;", "&")


class _Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if (word := line[:4].upper()) == b"RCPT":
                self.server.recipients.append(line.partition(b":")[2].strip().decode())
            elif word == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                self.server.mail = b"".join(iter(self.rfile.readline, b".\r\n"))
            self.wfile.write(b"221 bye\r\n" if word == b"QUIT" else b"250 ok\r\n")


def test_a_name_adds_no_header_or_markup_to_an_email():
    with socketserver.TCPServer(("127.0.0.1", 0), _Smtp) as server:
        server.recipients = []
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"mailto://127.0.0.1:{server.server_address[1]}?from=meter@example.com&to=sre@example.com"
        assert send(url, alert(name=HOSTILE)) == [True]
    mail = email.message_from_bytes(server.mail, policy=email.policy.default)
    assert (server.recipients, mail["bcc"]) == (["<sre@example.com>"], None)
    assert mail["subject"].startswith("FIRING calls-failing: task type ‹!channel› ‹b›x‹/b›")
    text = mail.get_body(("plain",)).get_content()
    assert_is_text(mail["subject"], text)
    assert LINK in text
