"""The manual's samples and the examples, run as written against the real service and a local provider."""

import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from docs.generate import current
from tests.support import providers
from tests.support.gateways import NODE, NODE_PROGRAMS, Gateway, Provider, needs_node_packages
from tests.support.servers import COMMAND, local_server, wait_for
from tests.support.spans import call, task
from thinkmeter_service.config import load_config

ROOT = Path(__file__).parent.parent
PAGES = sorted(ROOT.glob("docs/*.md"))
RUNNERS = {
    "python": [sys.executable, "-c"],
    "sh": ["bash", "-euc"],
}
FILES = {"csv": "bill.csv", "jsonl": "cases.jsonl"}
ANSWERS = {
    "responses": providers.response(model="gpt-5.5"),
    "completions": providers.completion({"prompt_tokens": 1000, "completion_tokens": 1000}),
    "messages": providers.message({"input_tokens": 1000, "output_tokens": 1000}),
    "generateContent": providers.candidate(1000, 1000),
    "converse": providers.CONVERSE_ANSWER,
}


@pytest.fixture
def run(service, tmp_path):
    def respond(handler, body):
        answer = next(answer for ending, answer in ANSWERS.items() if handler.path.endswith(ending))
        return 200, providers.JSON, msgspec.json.encode(answer)

    with local_server(respond) as url:
        environment = os.environ | {"THINKMETER_ENDPOINT": service.url, "AWS_DEFAULT_REGION": "us-east-1"}
        environment["PATH"] = f"{Path(COMMAND).parent}{os.pathsep}{environment['PATH']}"
        environment |= {f"{name}_BASE_URL": url for name in ("OPENAI", "ANTHROPIC", "GOOGLE_GEMINI", "OPENROUTER")}
        environment |= {f"{name}_API_KEY": "key" for name in ("OPENAI", "ANTHROPIC", "GEMINI", "OPENROUTER")}
        environment |= {"AWS_ENDPOINT_URL": url, "AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "key"}

        def run(*command):
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"
            return done.stdout

        yield run


def samples(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page)], ids=lambda page: page.stem)
def test_a_pages_samples_work(page, service, run, tmp_path):
    service.service.start_jobs()
    if page.stem != "instrumenting":
        service.send(parent := task("case-17", tenant="acme"), call(parent=parent))
    for language, text in samples(page):
        if named := re.match(r"# (\w+\.py)\n", text):
            (tmp_path / named[1]).write_text(text)
        elif language in RUNNERS:
            run(*RUNNERS[language], text)
        elif language in FILES or "[[policy]]" in text:
            (tmp_path / ("calls.csv" if page.stem == "importing" else FILES.get(language, "policies.toml"))).write_text(
                text
            )
        elif language == "toml":
            # Not where the command would find it: the samples name other people's hosts.
            (tmp_path / "sample.toml").write_text(text)
            assert load_config(tmp_path / "sample.toml").model_fields_set
    if page.stem == "hosts":
        run(sys.executable, "-c", f"import {', '.join(path.stem for path in tmp_path.glob('*.py'))}")
    if page.stem == "instrumenting":
        assert service.rows("successful_tasks,calls", group_by="task_type") == [
            {"task_type": "claim_triage", "successful_tasks": 1, "calls": 0},
            {"task_type": "contract_risk_review", "successful_tasks": 1, "calls": 1},
        ]


@needs_node_packages
def test_the_samples_for_node_work_through_the_gateway(service, tmp_path):
    scripts = [text for page in PAGES for language, text in samples(page) if language == "js"]
    with closing(Provider()) as provider, Gateway(service.url, provider, tmp_path) as gateway:
        for script in scripts:
            command = [NODE, "--input-type=module", "--eval", script.replace(":4319", f":{gateway.port}")]
            subprocess.run(command, cwd=NODE_PROGRAMS, env={"OPENAI_API_KEY": "key"}, check=True)
        wait_for(lambda: service.total("successful_tasks")["successful_tasks"] == 2, 20)
    assert [(row["task_type"], row["effort"]) for row in service.calls()] == [("ticket_reply", "low")] * 2


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_records_its_call(example, service, run):
    assert run(sys.executable, example) == "ok\n"
    (row,) = service.calls()
    assert (row["task_type"], row["output_tokens"], row["max_output_tokens"]) == ("clause_review", 1000, 4000)
    assert row["level"] != "default"


def test_the_reference_is_current():
    assert [page.name for page in PAGES if current(page) != page.read_text()] == [], "Run make docs"


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *PAGES):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
