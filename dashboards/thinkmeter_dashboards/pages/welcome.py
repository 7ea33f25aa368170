"""What a store without figures shows: the lines to paste into an application, or that spans are being counted."""

from dash import html
from flask import has_request_context, request

from thinkmeter.delivery import DEFAULT_ENDPOINT
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, card, code, note

_LINES = """import thinkmeter
from openai import OpenAI

thinkmeter.instrument(endpoint="{endpoint}")

with thinkmeter.task("contract_risk_review", tenant="acme"):
    OpenAI().responses.create(model="gpt-5.5", reasoning={{"effort": "high"}}, input="...")
"""


def render(view: View) -> list[Node]:
    endpoint = request.host_url.rstrip("/") if has_request_context() else DEFAULT_ENDPOINT
    return [
        html.H1("No calls yet"),
        card(
            "Add these lines to your application",
            code(_LINES.format(endpoint=endpoint)),
            note(
                "Anthropic, Gemini, Bedrock and OpenRouter calls are recorded the same way. "
                "If this service has tokens, set THINKMETER_TOKEN to one with the ingest role."
            ),
            note(
                f"Already on OpenTelemetry, a gateway or a coding agent? Send its traces and logs to {endpoint}. "
                "Data quality lists what arrives and cannot be read."
            ),
            note("To load past calls from LiteLLM, Langfuse or a table of your own, run thinkmeter import FILE."),
            note("This page fills in when the first call arrives. To look around first, run thinkmeter serve --demo."),
        ),
    ]


def counting() -> list[Node]:
    return [html.H1("Counting the stored spans"), note("This page fills in when that is done.")]
