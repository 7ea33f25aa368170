"""The lines that a new service shows: they agree with the manual, and they work."""

import json
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.spans import pick
from tests.test_docs import ROOT, run  # noqa: F401
from thinkmeter.delivery import DEFAULT_ENDPOINT
from thinkmeter_analysis.quality.recipes import installed_from, recipes

# A span with the attributes that the page lists, through a stock exporter.
STOCK_SDK = """
import sys
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(OTLPSpanExporter()))
attributes = dict(zip(sys.argv[1:], ["chat", "openai", "house-model", 7, 7], strict=True))
provider.get_tracer("own").start_span("ask", attributes=attributes).end()
"""


@pytest.mark.parametrize("name", ["no-code", "any-language", "opentelemetry", "gateways", "agents"])
def test_the_lines_are_the_manuals(name):
    recipe = recipes(DEFAULT_ENDPOINT, ".", needs_token=True)[name]
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in (recipe.manual, "instrumenting"))
    lines = [line for step in recipe.steps for line in step.lines.splitlines()]
    own = ("pip install", "export THINKMETER_TOKEN", f"{DEFAULT_ENDPOINT}/v1/traces")
    assert [line for line in lines if line not in manual and not line.startswith(own)] == []


def test_tokens_are_named_only_where_they_are_needed():
    for needs_token in (True, False):
        for recipe in recipes(DEFAULT_ENDPOINT, ".", needs_token=needs_token).values():
            assert any("TOKEN" in step.lines for step in recipe.steps) == needs_token
            assert (ROOT / f"docs/{recipe.manual}.md").exists()


def test_the_install_line_names_the_project_and_an_address_stays_text():
    assert tomllib.loads((Path(installed_from()) / "pyproject.toml").read_text())["project"]["name"] == "thinkmeter"
    address = 'https://[::1]:4318/it\'s "$here"'
    found = recipes(address, "/my files/thinkmeter", needs_token=False)
    install, load = (shlex.split(step.lines) for step in found["import"].steps)
    assert (install, load[-1]) == (["pip", "install", "/my files/thinkmeter[server]"], address)
    _, codex, gemini = (step.lines for step in found["agents"].steps)
    assert tomllib.loads(codex)["otel"]["exporter"]["otlp-http"]["endpoint"] == f"{address}/v1/logs"
    assert json.loads(gemini)["telemetry"]["otlpEndpoint"] == address


def test_the_lines_send_a_call(service, run, tmp_path):  # noqa: F811
    lines = {
        name: [step.lines for step in one.steps] for name, one in recipes(service.url, ".", needs_token=False).items()
    }
    (tmp_path / "library.py").write_text(lines["python"][-1])
    (tmp_path / "stock.py").write_text(STOCK_SDK)
    (tmp_path / "calls.csv").write_text("started_at,model,input_tokens,output_tokens\n2026-03-01T09:30Z,gpt-5,9,9\n")
    (tmp_path / "app.py").write_text(
        "import os, requests\n"
        "requests.post(os.environ['OPENAI_BASE_URL'] + '/chat/completions', json={'model': 'gpt-5', 'messages': []})"
    )
    variables, attributes = lines["opentelemetry"]
    stock = shlex.join([sys.executable, "stock.py", *attributes.split()])
    script = [
        "unset THINKMETER_ENDPOINT",
        "python library.py",
        lines["no-code"][-1],
        lines["import"][-1],
        variables,
        stock,
    ]
    run("bash", "-euc", "\n".join(script))
    assert [pick(row, "instrumentation", "task_type", "output_tokens") for row in service.calls()] == [
        ("import.plain", None, 9),
        ("thinkmeter", "contract_risk_review", 1000),
        ("thinkmeter", None, 1000),
        ("own", None, 7),
    ]
