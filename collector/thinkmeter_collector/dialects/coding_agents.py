"""Claude Code, Codex and Gemini CLI. A prompt is the task, and the developer is the user."""

import re

from thinkmeter.fields import CONVERSATION_JOB, REQUEST_JOB
from thinkmeter_collector.dialects.dialect import IGNORE, Dialect, ignore
from thinkmeter_collector.wire import Failure, Fields, Record

_CLAUDE_PROVIDERS = {"firstParty": "anthropic", "bedrock": "bedrock", "vertex": "vertex", "foundry": "azure"}
_INCOMPLETE = re.compile(r"Incomplete response returned, reason: (\w+)")
_SHARED = {
    "event.name": "event",
    "model": "request_model",
    "duration_ms": "duration_ms",
    "status_code": "http_status",
    "session.id": "session",
    "user.email": "email",
}


def _name_work(fields: Fields, agent: str, prompt_id: str | None) -> None:
    if prompt_id:
        fields.setdefault("task_id", prompt_id)
        fields.setdefault("task_type", agent)
    # Claude Code has an id for its installation even without a sign-in.
    if user := fields.get("email") or fields.get("end_user"):
        fields["end_user"] = user


def _fail(record: Record, fields: Fields) -> None:
    record.failure = Failure(str(fields.get("http_status", "error")), fields.get("error_message", ""))


def _claude_code(record: Record, fields: Fields) -> None:
    event = fields.get("event", record.name).removeprefix("claude_code.")
    _name_work(fields, "claude-code", fields.get("prompt_id"))
    if event in ("api_request", "api_error", "llm_request"):
        _claude_request(fields)
        if event == "api_error":
            _fail(record, fields)
    elif event == "assistant_response" and "request_id" in fields and fields.get("answer_characters"):
        fields.update(role="detail", has_output=True, job=REQUEST_JOB + fields["request_id"])
    elif event == "interaction":
        fields.update(operation="invoke_agent", agent="claude-code")
    elif "uncached_input_tokens" in fields:
        fields["input_tokens"] = fields["uncached_input_tokens"]


def _claude_request(fields: Fields) -> None:
    fields.update(role="call", operation="chat")
    for name in fields.keys() & {"model", "request_model"}:
        fields[name] = fields[name].removesuffix("[1m]")
    # Its spans say `anthropic` on any host.
    fields.update(provider=_CLAUDE_PROVIDERS.get(fields.get("host", ""), ""), system="")
    if "uncached_input_tokens" in fields:
        parts = ("uncached_input_tokens", "cache_read_tokens", "cache_write_tokens")
        fields["input_tokens"] = sum(fields.get(part, 0) for part in parts)
    if fields.get("cache_ttl") == "1h" and "cache_write_tokens" in fields:
        fields.setdefault("cache_write_1h_tokens", fields["cache_write_tokens"])
    if fields.get("speed") == "fast":
        fields["tier"] = "fast"
    # Not every host gives a request an id.
    counts = f"{fields.get('session')} {fields.get('input_tokens')} {fields.get('output_tokens')}"
    if "request_id" in fields or "input_tokens" in fields:
        fields["job"] = REQUEST_JOB + fields.get("request_id", counts)


def _codex_log(record: Record, fields: Fields) -> None:
    """No record names its request or its prompt. `settle/conversations.py` puts them together."""
    event, conversation = fields.get("event", "").removeprefix("codex."), fields.get("conversation")
    is_prompt = event == "user_prompt"
    _name_work(fields, "codex", f"{conversation}-{record.ended_ns // 10**6}" if is_prompt else None)
    fields["operation"] = "chat"
    if event == "sse_event" and fields.get("event_kind") == "response.completed":
        _codex_answer(record, fields)
    elif event in ("api_request", "websocket_request") and fields.get("endpoint", "/responses").startswith(
        "/responses"
    ):
        # Only the plain route is a stream, whose end is logged.
        fields.update(role="call", finish_word="stop" if fields.get("endpoint", "").count("/") > 1 else "pending")
        if fields.get("http_status", 200) >= 300 or "error_message" in fields:
            _fail(record, fields)
    elif conversation and (is_prompt or event == "conversation_starts"):
        fields["role"] = "detail"
    if conversation:
        fields["job"] = CONVERSATION_JOB + conversation


def _codex_answer(record: Record, fields: Fields) -> None:
    if "input_tokens" not in fields and "error_message" not in fields:
        return  # The end of each stream is logged twice, and once without its counts.
    fields.update(role="result" if "conversation" in fields else "call", finish_word="stop", duration_ms=0)
    if incomplete := _INCOMPLETE.search(fields.get("error_message", "")):
        fields["finish_word"] = incomplete[1]
    elif "error_message" in fields:
        _fail(record, fields)


def _codex_span(record: Record, fields: Fields) -> None:
    """A turn has hundreds of spans. Those with counts name no model, and the logs have it all."""
    fields.update(role=IGNORE, may_repeat=True)


def _gemini_cli(record: Record, fields: Fields) -> None:
    event = fields.get("event", record.name).removeprefix("gemini_cli.")
    _name_work(fields, "gemini-cli", fields.get("prompt_id"))
    if "session" in fields and "timestamp" in fields:
        fields["job"] = f"{REQUEST_JOB}{fields['session']} {fields['timestamp']}"
    if event in ("api_response", "api_error"):
        fields.update(
            role="call", operation="chat", provider="vertex" if fields.get("auth") == "vertex-ai" else "gemini"
        )
        if "visible_tokens" in fields:
            fields["output_tokens"] = fields["visible_tokens"] + fields.get("reasoning_tokens", 0)
        if "input_tokens" in fields:
            fields["input_tokens"] += fields.get("tool_input_tokens", 0)
        if event == "api_error":
            _fail(record, fields)
    elif event == "gen_ai.client.inference.operation.details" and fields.keys() >= {"response_id", "job"}:
        fields["role"] = "detail"
    elif event == "gen_ai.client.inference.operation.details" or record.span_id:
        ignore(fields)


_CLAUDE_CODE = _SHARED | {
    "prompt.id": "prompt_id",
    "request_id": "request_id",
    "anthropic.provider": "host",
    "input_tokens": "uncached_input_tokens",
    "cache_read_tokens": "cache_read_tokens",
    "cache_creation_tokens": "cache_write_tokens",
    "cache_creation_1h_tokens": "cache_write_1h_tokens",
    "cache_ttl": "cache_ttl",
    "output_tokens": "output_tokens",
    "cost_usd": "stated_cost_usd",
    "effort": "effort",
    "speed": "speed",
    "attempt": "attempt",
    "stop_reason": "finish_word",
    "error": "error_message",
    "response_length": "answer_characters",
}
_CODEX = _SHARED | {
    "conversation.id": "conversation",
    "event.kind": "event_kind",
    "endpoint": "endpoint",
    "input_token_count": "input_tokens",
    "cached_token_count": "cache_read_tokens",
    "cache_write_token_count": "cache_write_tokens",
    "output_token_count": "output_tokens",
    "reasoning_token_count": "reasoning_tokens",
    "reasoning_effort": "effort",
    "model_reasoning_effort": "effort",
    "service_tier": "tier",
    "attempt": "resend_count",
    "error.message": "error_message",
}
_GEMINI_CLI = _SHARED | {
    "prompt_id": "prompt_id",
    "event.timestamp": "timestamp",
    "auth_type": "auth",
    "input_token_count": "input_tokens",
    "cached_content_token_count": "cache_read_tokens",
    "tool_token_count": "tool_input_tokens",
    "output_token_count": "visible_tokens",
    "thoughts_token_count": "reasoning_tokens",
    "finish_reasons": "finish_word",
    "error.message": "error_message",
}
DIALECTS = (
    # Only its events split the cache writes by lifetime.
    Dialect("com.anthropic.claude_code.events", 86, (), _CLAUDE_CODE, _claude_code, has_own_logs=True),
    Dialect("com.anthropic.claude_code", 85, (), _CLAUDE_CODE, _claude_code, has_own_logs=True),
    Dialect("codex_otel", 85, (), _CODEX, _codex_log, has_own_logs=True),
    *(Dialect(scope, 85, prepare=_codex_span, has_own_logs=True) for scope in ("codex_", "codex-")),
    Dialect("gemini-cli", 85, (), _GEMINI_CLI, _gemini_cli, has_own_logs=True),
)
