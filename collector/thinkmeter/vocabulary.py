"""Every span attribute that we read, and the field it fills. Anything not named here is dropped unread.

The library exports only these attributes and the service stores only these fields, so this one table is what keeps
prompts and answers out of both.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from thinkmeter.knobs import decode_settings, dig, first_word, read_knobs

TAG_PREFIX = "thinkmeter.tag."

# The first name of each field is the one that our library writes.
TEXT: dict[str, tuple[str, ...]] = {
    "kind": ("thinkmeter.span.kind",),
    "task_id": ("thinkmeter.task.id",),
    "task_type": ("thinkmeter.task.type",),
    "step": ("thinkmeter.task.step",),
    "outcome": ("thinkmeter.task.outcome",),
    "outcome_note": ("thinkmeter.task.note",),
    "review": ("thinkmeter.task.review",),
    "policy": ("thinkmeter.policy.id",),
    "policy_version": ("thinkmeter.policy.version",),
    "policy_definition": ("thinkmeter.policy.definition",),
    "violation": ("thinkmeter.policy.violation",),
    "tenant": ("thinkmeter.tenant",),
    "team": ("thinkmeter.team",),
    "user": ("thinkmeter.user",),
    "account": ("thinkmeter.account",),
    "environment": ("thinkmeter.environment",),
    "operation": ("gen_ai.operation.name",),
    "vendor_operation": ("openinference.span.kind", "traceloop.span.kind", "ai.operationId", "llm.request.type"),
    "agent": ("gen_ai.agent.name", "gen_ai.workflow.name", "ai.telemetry.functionId", "traceloop.entity.name"),
    "provider": ("gen_ai.provider.name", "llm.provider"),
    "system": ("gen_ai.system", "llm.system", "ai.model.provider"),
    "request_model": ("gen_ai.request.model", "llm.request.model_name", "ai.model.id"),
    "model": ("gen_ai.response.model", "llm.model_name", "ai.response.model", "embedding.model_name"),
    "response_id": ("gen_ai.response.id", "ai.response.id"),
    "job": ("thinkmeter.call.job",),
    "flags": ("thinkmeter.call.flags",),
    "effort": ("gen_ai.request.reasoning.level", "gen_ai.request.reasoning_effort"),
    "thinking_level": (
        "thinkmeter.request.thinking_level",
        "gcp.gen_ai.operation.config.thinking_config.thinking_level",
    ),
    "thinking_type": ("anthropic.thinking.type",),
    "served_effort": ("thinkmeter.response.effort", "gen_ai.response.reasoning_effort"),
    "tier": (
        "thinkmeter.response.service_tier",
        "openai.response.service_tier",
        "gen_ai.openai.response.service_tier",
        "anthropic.response.service_tier",
        "gen_ai.response.service_tier",
    ),
    "finish_word": (
        "gen_ai.response.finish_reasons",
        "gen_ai.response.finish_reason",
        "gen_ai.completion.0.finish_reason",
        "anthropic.message.stop_reason",
        "llm.finish_reason",
        "ai.response.finishReason",
    ),
    "error_type": ("error.type",),
    "reported_cost_usd": ("thinkmeter.usage.reported_cost_usd",),
}
COUNTS: dict[str, tuple[str, ...]] = {
    "input_tokens": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "ai.usage.tokens",
    ),
    "cache_read_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.cache_read_tokens",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "ai.usage.cachedInputTokens",
    ),
    "cache_write_tokens": (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_tokens",
        "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
    ),
    "cache_write_1h_tokens": (
        "thinkmeter.usage.cache_write_1h_tokens",
        "anthropic.usage.cache_creation.ephemeral_1h_input_tokens",
        "gen_ai.usage.details.ephemeral_1h_input_tokens",
    ),
    "output_tokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
    ),
    "reasoning_tokens": (
        "gen_ai.usage.reasoning.output_tokens",
        "gen_ai.usage.reasoning_tokens",
        "llm.token_count.completion_details.reasoning",
        "ai.usage.outputTokenDetails.reasoningTokens",
        "ai.usage.reasoningTokens",
    ),
    "total_tokens": ("gen_ai.usage.total_tokens", "llm.usage.total_tokens"),
    "web_searches": ("thinkmeter.usage.web_searches", "anthropic.usage.server_tool_use.web_search_requests"),
    "max_output_tokens": ("gen_ai.request.max_tokens", "ai.settings.maxOutputTokens"),
    "budget_tokens": (
        "thinkmeter.request.budget_tokens",
        "anthropic.thinking.budget_tokens",
        "gcp.gen_ai.operation.config.thinking_config.thinking_budget",
    ),
    "attempt": ("thinkmeter.call.attempt",),
    "resend_count": ("http.request.resend_count",),
    "http_status": ("http.response.status_code",),
    "dropped_spans": ("thinkmeter.dropped_spans",),
}
NUMBERS: dict[str, tuple[str, ...]] = {
    "first_token_s": ("thinkmeter.response.time_to_first_visible_token",),
    "score": ("thinkmeter.task.score",),
}
SWITCHES: dict[str, tuple[str, ...]] = {
    "has_output": ("thinkmeter.response.has_output",),
    "stream": ("gen_ai.request.stream", "gen_ai.is_streaming", "llm.is_streaming"),
}

_FIELDS = TEXT | COUNTS | NUMBERS | SWITCHES
FIELD_OF = {name: field for field, names in _FIELDS.items() for name in names}
NAME_OF = {field: names[0] for field, names in _FIELDS.items()}

CALL_OPERATIONS = {
    "chat": "chat",
    "generate_content": "generate_content",
    "text_completion": "text_completion",
    "embeddings": "embeddings",
    "LLM": "chat",
    "EMBEDDING": "embeddings",
    "completion": "text_completion",
    "embedding": "embeddings",
    "ai.generateText.doGenerate": "chat",
    "ai.streamText.doStream": "chat",
    "ai.generateObject.doGenerate": "chat",
    "ai.streamObject.doStream": "chat",
    "ai.embed.doEmbed": "embeddings",
    "ai.embedMany.doEmbed": "embeddings",
}
AGENT_OPERATIONS = frozenset(
    {"invoke_agent", "invoke_workflow", "AGENT", "CHAIN", "agent", "workflow"}
    | {"ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject"}
)


def _invocation_knobs(text: str) -> dict[str, Any]:
    settings = decode_settings(text)
    knobs = read_knobs(settings)
    return {
        "request_model": settings.model if isinstance(settings.model, str) else None,
        "effort": knobs.effort,
        "thinking_level": knobs.thinking_level,
        "budget_tokens": knobs.budget_tokens,
        "max_output_tokens": knobs.max_output_tokens,
        "thinking_type": "disabled" if "thinking_off" in knobs.flags else None,
    }


def _unified_thinking(text: str) -> dict[str, Any]:
    thinking = decode_settings(text).thinking
    return {"effort": first_word(thinking), "thinking_type": "disabled" if thinking is False else None}


def _output_parts(text: str) -> dict[str, Any]:
    parts = [part for message in msgspec.json.decode(text) for part in dig(message, "parts") or ()]
    # With content capture off, pydantic-ai keeps a text part's type and leaves out its content.
    return {
        "has_output": any(
            str(part.get("content", "kept")).strip() if part["type"] == "text" else part["type"] in _ANSWER_PARTS
            for part in parts
        )
    }


_ANSWER_PARTS = ("tool_call", "blob", "file", "uri")

# JSON attributes that may hold content. Each is boiled down to a few fields, and the text itself goes no further.
DIGESTS: dict[str, Callable[[str], dict[str, Any]]] = {
    "llm.invocation_parameters": _invocation_knobs,
    "model_request_parameters": _unified_thinking,
    "gen_ai.output.messages": _output_parts,
}


def digest(name: str, text: object) -> dict[str, Any]:
    """The fields that a JSON attribute yields; none if it was redacted, cut short or has another shape."""
    try:
        fields = DIGESTS[name](text) if isinstance(text, str) else {}
    except (msgspec.DecodeError, RecursionError, TypeError, KeyError, AttributeError):
        return {}
    return {field: value for field, value in fields.items() if value is not None}
