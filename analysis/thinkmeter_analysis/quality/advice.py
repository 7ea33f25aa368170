"""What to change about a gap, in terms that fit whoever sent the data."""

from thinkmeter.gateway_marks import INSTRUMENTATION as _GATEWAY

# Only an application in Python can add our library.
_IN_PYTHON = (
    *("opentelemetry.instrumentation.", "openinference.", "openlit.", "com.anthropic.sdk.python", "pydantic-ai"),
    *("strands.", "logfire", "semantic_kernel.", "agent_framework", "mlflow."),
)
_ADD_LIBRARY = "Add thinkmeter.instrument(), which reads it from the wire. A call reported by both counts once."
_CLAUDE_CODE, _CODEX, _GEMINI_CLI = "com.anthropic.claude_code", ("codex_", "codex-"), "gemini-cli"
_CODING_AGENTS = (_CLAUDE_CODE, *_CODEX, _GEMINI_CLI)
_NODE = "@opentelemetry/instrumentation-openai"
_IMPORTS = "import."
_NOT_IN_FILE = "The imported file does not say. Calls that are sent as they happen can."
_MAP = "name your own attribute under [[sources]] in the config"

# For each gap, the first entry that has the start of the instrumentation's name.
_ADVICE: dict[str, dict[str | tuple[str, ...], str]] = {
    "usage_coverage": {
        _IMPORTS: "These rows have no token counts. Export the columns with the usage too.",
        _CODEX: "Codex logs no counts for an answer that was cut off, failed or was interrupted. Check the bill.",
        _CODING_AGENTS: "The agent logs no counts for a request that was interrupted or timed out.",
        ("litellm", "openrouter"): "The gateway has no counts for a request that timed out or was given up.",
        "openlit": f"OpenLIT invents counts for streams that end without usage, so we discard those. {_ADD_LIBRARY}",
        "": "Set include_usage in stream_options on Chat Completions streams, and read streams to their end. "
        "A call that timed out has no usage to give. Nor has one to a route that we cannot read, and some models "
        "for embeddings, speech and transcription report none.",
    },
    "reasoning_coverage": {
        "thinkmeter": "The provider sent no count. Bedrock and models that do not reason never do.",
        _IMPORTS: _NOT_IN_FILE,
        _CLAUDE_CODE: "Only Claude Code's traces have it. "
        "Set CLAUDE_CODE_ENHANCED_TELEMETRY_BETA=1 and OTEL_TRACES_EXPORTER=otlp as well.",
        "litellm": "With LITELLM_OTEL_V2, LiteLLM leaves it out. Otherwise the provider sent no count.",
        (*_CODING_AGENTS, "openrouter", "langsmith"): "The provider sent no count.",
        "langfuse-sdk": "Pass the provider's whole usage object as usage_details. Some models send no count.",
        _NODE: "Node's stock instrumentation leaves it out, and cached tokens too. "
        "Send the calls through thinkmeter gateway, which reports both.",
        "gen_ai": "In the Vercel AI SDK, use new OpenTelemetry({ usage: true }).",
        _IN_PYTHON: f"This instrumentation leaves the count out. {_ADD_LIBRARY}",
        "": "This instrumentation leaves the count out. Set gen_ai.usage.reasoning.output_tokens on the call's span.",
    },
    "effort_coverage": {
        "thinkmeter": "These requests leave reasoning to the model's default. Set a level.",
        _IMPORTS: _NOT_IN_FILE,
        _GEMINI_CLI: "Gemini CLI does not export its thinking level.",
        _CODEX: "None is set. Set model_reasoning_effort in Codex's config.toml.",
        _CLAUDE_CODE: "Claude Code sends no effort for a model that takes none.",
        "litellm": "Either none was set, or the proxy runs with LITELLM_OTEL_V2 or OTEL_SEMCONV_STABILITY_OPT_IN. "
        "Only its default mode exports the effort.",
        "openrouter": "Either none was set, or Broadcast's Privacy Mode removes the request's settings.",
        "opentelemetry.instrumentation.google_genai": "Set OTEL_GOOGLE_GENAI_GENERATE_CONTENT_CONFIG_INCLUDES=* in the "
        "application.",
        _NODE: "Node's stock instrumentation leaves it out. Send the calls through thinkmeter gateway.",
        "pydantic-ai": f"Only pydantic-ai's unified thinking= setting reaches its spans. {_ADD_LIBRARY}",
        _IN_PYTHON: f"Either none was set or this instrumentation leaves it out. {_ADD_LIBRARY}",
        "": "Either none was set or this instrumentation leaves it out. "
        f"Set gen_ai.request.reasoning.level on the call's span, or {_MAP}.",
    },
    "task_coverage": {
        _GATEWAY: "Send the header Thinkmeter-Task-Type with these requests.",
        "thinkmeter": "Wrap the work in thinkmeter.task(...).",
        _IMPORTS: "The file names no task. If a column does, name it under [[sources]], undo the import and repeat it.",
        _CODING_AGENTS: "The agent made these calls outside a prompt, or its log of the prompt did not arrive.",
        ("litellm", "openrouter"): f"A gateway knows no task. Have the application report its calls too, or {_MAP}.",
        "": f"Send the trace's root span too, set thinkmeter.task.id and thinkmeter.task.type on the calls, or {_MAP}.",
    },
    "price_coverage": {"": "Add a price or an alias. The Cost page has a button and the config lines for each."},
    "unread": {
        _CODEX: "Codex's spans name no model. Send its logs: set otel.exporter in its config.toml.",
        "": "If these are model calls, name the attributes with the model and the counts under [[sources]] in the "
        "config. That holds for records that arrive from then on.",
    },
}


def advice_for(gap: str, instrumentation: str) -> str:
    return next(text for start, text in _ADVICE[gap].items() if instrumentation.startswith(start))
