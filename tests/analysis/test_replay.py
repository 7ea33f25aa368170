"""`thinkmeter replay` against a local provider that answers hard cases only at high effort."""

import json
from decimal import Decimal

import pytest

from tests.support.providers import JSON, response
from tests.support.servers import local_server
from thinkmeter_analysis.replay.cases import read_cases
from thinkmeter_schema.errors import Invalid

MODULE = """
import httpx2, thinkmeter

# As in production. A replay is still held to its limit, and billed to nobody.
@thinkmeter.task("answer", tenant="acme", environment="production", policy="its own")
def ask(case, policy):
    params = policy.params("openai.responses", model="gpt-5.5")
    return httpx2.post("{url}/v1/responses", json=params | {{"input": case["input"]}}).json()["output"]

def score(case, answer):
    return bool(answer) and answer[0]["content"][0]["text"] == "right"
"""


def test_it_stops_at_the_limit_resumes_and_reports_each_step(service, tmp_path):
    asked = []

    def respond(handler, body):
        sent = json.loads(body)
        number, effort = int(sent["input"]), sent["reasoning"]["effort"]
        asked.append((number, effort))
        tokens = (100, {"low": 200, "medium": 400, "high": 800}[effort], 0)
        answer = response("right" if number % 2 or effort == "high" else "wrong", tokens=tokens, model="gpt-5.5")
        if (number, effort) == (1, "low"):
            del answer["usage"]
        return (
            200,
            JSON,
            json.dumps(response(None, "incomplete", tokens, model="gpt-5.5") if number == 0 else answer).encode(),
        )

    (tmp_path / "cases.csv").write_text(
        "Replay set\n\nID;Input\n" + "".join(f"c{number};{number}\n" for number in range(20))
    )
    command = (
        "replay",
        "cases.csv",
        "--function",
        "mine:ask",
        "--scorer",
        "mine:score",
        "--max-tokens",
        1000,
        "--format",
        "json",
    )
    with local_server(respond) as url:
        (tmp_path / "mine.py").write_text(MODULE.format(url=url))
        assert "--max-usd" in service.command(*command, cwd=tmp_path).stderr
        stopped = service.command(*command, "--max-usd", 0.4, cwd=tmp_path)
        assert (stopped.returncode, "spending limit" in stopped.stderr) == (1, True)
        assert 0 < Decimal(service.total("cost_usd", environment="replay")["cost_usd"]) <= Decimal("0.4")
        finished = service.command(*command, "--max-usd", 2, cwd=tmp_path)
    assert len(asked) == len(set(asked)) == 60
    report = json.loads(finished.stdout)
    assert report["levels"][0]["failures"] == {"wrong": 9, "empty": 1}
    flat, better = report["steps"]
    assert (flat["verdict"], better["verdict"], better["gain"]) == ("no gain shown", "better", 0.45)
    assert flat["sentence"].endswith("the change in cost is not known, as 1 case had a call with no usage.")
    assert better["gain_per_usd"] == pytest.approx(0.45 / 0.012)
    assert better["gain_per_usd_interval"][0] < better["gain_per_usd"] < better["gain_per_usd_interval"][1]
    assert service.total("calls,tasks") == {"calls": 0, "tasks": 0}
    assert service.rows("cost_usd", group_by="environment") == [{"environment": "replay", "cost_usd": "0.8635"}]
    assert "right" not in (tmp_path / "cases.results.jsonl").read_text()


def test_cases_read_the_same_from_jsonl_and_csv(tmp_path):
    (tmp_path / "a.jsonl").write_text('\ufeff{"question": "a, b", "answer": "1"}\r\n\r\n')
    for above in ("\n", "sep=;\n", "Our cases;\n;\n", "Exported today\n"):
        (tmp_path / "a.csv").write_text(f"{above}Question;Answer\na, b;1\n")
        assert read_cases(tmp_path / "a.jsonl") == read_cases(tmp_path / "a.csv")
    (tmp_path / "a.jsonl").write_text('{"a": 1}\n[2]\n')
    with pytest.raises(Invalid, match="Line 2"):
        read_cases(tmp_path / "a.jsonl")
