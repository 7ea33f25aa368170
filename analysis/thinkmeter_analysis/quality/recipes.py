"""The fewest lines that send a first call from each kind of source. A test holds them to the manual."""

import json
import shlex
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

ANY_FOLDER = "/path/to/thinkmeter"


class Step(NamedTuple):
    text: str
    lines: str


class Recipe(NamedTuple):
    title: str
    steps: list[Step]
    more: str
    manual: str
    """The page of the manual that has the rest."""


def installed_from() -> str:
    """Thinkmeter is on no package index, so an application needs the folder or wheel that this service came from."""
    origin = urlsplit(json.loads(distribution("thinkmeter").read_text("direct_url.json") or "{}").get("url", ""))
    path = url2pathname(origin.path)
    return path if origin.scheme == "file" and Path(path).exists() else ANY_FOLDER


def recipes(endpoint: str, package: str, *, needs_token: bool) -> dict[str, Recipe]:
    """`package` is what pip is given to install Thinkmeter."""
    sender = _Sender(endpoint, package, needs_token)
    return {
        "python": _python(sender),
        "no-code": _no_code(sender),
        "any-language": _any_language(sender),
        "opentelemetry": _opentelemetry(sender),
        "gateways": _gateways(sender),
        "agents": _coding_agents(sender),
        "import": _import(sender),
    }


class _Sender(NamedTuple):
    endpoint: str
    package: str
    needs_token: bool

    def install(self, *others: str, extra: str = "") -> Step:
        whose = "Give" if self.package == ANY_FOLDER else "On another machine, give"
        text = f"Install Thinkmeter. {whose} the path of your copy of its repository."
        return Step(text, shlex.join(["pip", "install", self.package + extra, *others]))

    def token(self, role: str) -> list[Step]:
        step = Step(f"Set a token that has the {role} role.", "export THINKMETER_TOKEN=TOKEN")
        return [step] if self.needs_token else []

    def with_token(self, lines: list[str], token_line: str) -> str:
        return "\n".join([*lines, token_line] if self.needs_token else lines)

    def otlp_variables(self, *more: str) -> str:
        lines = [
            f"export OTEL_EXPORTER_OTLP_ENDPOINT={shlex.quote(self.endpoint)}",
            "export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf",
            *more,
        ]
        return self.with_token(lines, _OTLP_TOKEN)


_OTLP_TOKEN = 'export OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20TOKEN"'


def _python(sender: _Sender) -> Recipe:
    lines = f"""import openai
import thinkmeter

thinkmeter.instrument(endpoint={json.dumps(sender.endpoint)})

with thinkmeter.task("contract_risk_review", tenant="acme"):
    openai.OpenAI().responses.create(model="gpt-5.5", reasoning={{"effort": "high"}}, input="Hello")"""
    return Recipe(
        "Python",
        [
            sender.install(),
            *sender.token("ingest"),
            Step("Add instrument() where your application starts, and task() around each piece of work.", lines),
        ],
        "Calls to Anthropic, Gemini, Bedrock, OpenRouter and others are recorded in the same way.",
        "instrumenting",
    )


def _no_code(sender: _Sender) -> Recipe:
    start = f"THINKMETER_ENDPOINT={shlex.quote(sender.endpoint)} opentelemetry-instrument python app.py"
    return Recipe(
        "No code change",
        [
            sender.install("opentelemetry-instrumentation"),
            *sender.token("ingest"),
            Step("Start your Python application like this.", start),
        ],
        "It also goes in front of gunicorn, uvicorn and other commands. Tasks and tenants need the library's task().",
        "hosts",
    )


def _any_language(sender: _Sender) -> Recipe:
    lines = """import OpenAI from "openai";

const defaultHeaders = { "Thinkmeter-Task-Type": "ticket_reply", "Thinkmeter-Tenant": "acme" };
const client = new OpenAI({ baseURL: "http://127.0.0.1:4319/openai/v1", defaultHeaders });
await client.responses.create({ model: "gpt-5.5", reasoning: { effort: "low" }, input: "Hello" });"""
    return Recipe(
        "Any language",
        [
            sender.install(extra="[gateway]"),
            *sender.token("ingest"),
            Step(
                "Start the gateway beside your application.",
                f"THINKMETER_ENDPOINT={shlex.quote(sender.endpoint)} thinkmeter gateway",
            ),
            Step("Change your SDK's base URL, and name the task in headers. In JavaScript:", lines),
        ],
        "Anthropic, Gemini and OpenRouter are at /anthropic, /gemini and /openrouter/api/v1.",
        "gateway",
    )


def _opentelemetry(sender: _Sender) -> Recipe:
    attributes = (
        *("gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model"),
        *("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"),
    )
    return Recipe(
        "OpenTelemetry",
        [
            Step("Point the OTLP exporter that you already run at this service.", sender.otlp_variables()),
            Step(
                "If nothing records your calls yet, make a span for each with these attributes.", "\n".join(attributes)
            ),
        ],
        "There is nothing to install. Spans of OpenInference, OpenLLMetry, the Vercel AI SDK and others are read too.",
        "sources",
    )


def _gateways(sender: _Sender) -> Recipe:
    return Recipe(
        "Other gateways",
        [
            Step("LiteLLM proxy: set these variables.", sender.otlp_variables()),
            Step("Then add this to its config.", "litellm_settings:\n  callbacks: [otel]"),
            Step(
                "OpenRouter: under Settings, Observability, Broadcast, add an OpenTelemetry Collector with this. "
                "OpenRouter must be able to reach the address, by HTTPS and with a token.",
                sender.with_token([f"{sender.endpoint}/v1/traces"], "Authorization: Bearer TOKEN"),
            ),
        ],
        "A call that both a gateway and its application report counts once.",
        "sources",
    )


def _coding_agents(sender: _Sender) -> Recipe:
    claude_code = sender.otlp_variables(
        "export CLAUDE_CODE_ENABLE_TELEMETRY=1 OTEL_LOGS_EXPORTER=otlp",
        "export CLAUDE_CODE_ENHANCED_TELEMETRY_BETA=1 OTEL_TRACES_EXPORTER=otlp",
    )
    codex = [
        "[otel.exporter.otlp-http]",
        f"endpoint = {json.dumps(f'{sender.endpoint}/v1/logs')}",
        'protocol = "binary"',
    ]
    gemini = {"enabled": True, "otlpEndpoint": sender.endpoint, "otlpProtocol": "http", "logPrompts": False}
    return Recipe(
        "Coding agents",
        [
            Step("Claude Code: set these variables.", claude_code),
            Step(
                "Codex: add this to ~/.codex/config.toml.",
                sender.with_token(codex, 'headers = { Authorization = "Bearer TOKEN" }'),
            ),
            Step("Gemini CLI: add this to ~/.gemini/settings.json.", json.dumps({"telemetry": gemini})),
            *([Step("Then give it a token.", _OTLP_TOKEN)] if sender.needs_token else []),
        ],
        "Each prompt becomes a task. Its text is not stored.",
        "sources",
    )


def _import(sender: _Sender) -> Recipe:
    return Recipe(
        "Import a file",
        [
            sender.install(extra="[server]"),
            *sender.token("admin"),
            Step(
                "Import LiteLLM's spend logs, Langfuse's observations, or a table of your own with the columns "
                "started_at, model, input_tokens and output_tokens.",
                f"thinkmeter import calls.csv --endpoint {shlex.quote(sender.endpoint)}",
            ),
        ],
        "It reads CSV, JSON Lines and Parquet. No prompt or answer leaves your machine.",
        "importing",
    )
