"""Agent frameworks and tracing libraries that depart from the conventions."""

import msgspec

from thinkmeter.vocabulary import invocation_knobs
from thinkmeter_collector.dialects.dialect import Dialect
from thinkmeter_collector.dialects.usage import answer_in_json, setting, usage_in_json
from thinkmeter_collector.wire import Failure, Fields, Record

_SIGNS_OF_AN_ANSWER = ("input_tokens", "response_id", "finish_word", "has_output")
_MLFLOW_OPERATIONS = {"CHAT_MODEL": "chat", "UNKNOWN": ""}


def _strands_answer(text: str) -> Fields:
    blocks = [block for block in msgspec.json.decode(text) if block.get("type") != "reasoning"]
    return {"has_output": any("toolUse" in block or str(block.get("text", "")).strip() for block in blocks)}


def _langsmith(record: Record, fields: Fields) -> None:
    """A run that fails after it was first exported keeps the status OK."""
    if "error_message" in fields:
        record.failure = Failure("error", fields["error_message"])


def _adk(record: Record, fields: Fields) -> None:
    """In version 1 only the outer span counts the thoughts, and Gemini's output leaves them out."""
    if record.name == "call_llm" and "thought_tokens" in fields and "output_tokens" in fields:
        fields.update(operation="chat", outranks_inner=True, reasoning_tokens=fields["thought_tokens"])
        if "gemini" in fields.get("request_model", ""):
            fields["output_tokens"] += fields["thought_tokens"]


def _logfire(record: Record, fields: Fields) -> None:
    """A stream is a span for its opening, and another with all the facts."""
    if fields.get("span_type") == "span" and not record.failure and fields.keys().isdisjoint(_SIGNS_OF_AN_ANSWER):
        fields["role"] = "other"


def _llama_index(record: Record, fields: Fields) -> None:
    if "._prepare_" in record.name:
        fields.update(role="other", vendor_operation="")


def _mlflow(record: Record, fields: Fields) -> None:
    if kind := fields.get("span_type"):
        fields["vendor_operation"] = _MLFLOW_OPERATIONS.get(kind, kind)


def _genkit(record: Record, fields: Fields) -> None:
    """The spans around a model's repeat its answer."""
    if fields.get("span_type") == "model":
        fields.update(operation="chat", request_model=fields.get("action", ""))
    else:
        fields.update(role="other", may_repeat=True)


DIALECTS = (
    Dialect("strands.", 50, attributes={"message": _strands_answer}, answers_in_events=True),
    Dialect(
        "langsmith",
        60,
        prepare=_langsmith,
        seeks_twins=True,
        answers_in_events=True,
        attributes={
            "exception.message": lambda text: {"error_message": text[:200]},
            # It says `chat` of a prompt template too.
            "gen_ai.operation.name": "",
            "langsmith.span.kind": "vendor_operation",
            "gen_ai.completion": answer_in_json,
            "langsmith.metadata.usage_metadata": usage_in_json,
            "langsmith.metadata.ls_provider": "provider",
            "langsmith.metadata.ls_invocation_params": invocation_knobs,
            "langsmith.metadata.ls_max_tokens": "max_output_tokens",
            "langsmith.metadata.reasoning_effort": "effort",
            "langsmith.metadata.user_id": "end_user",
            **{f"langsmith.metadata.{name}": setting(name) for name in ("reasoning", "thinking", "output_config")},
        },
    ),
    Dialect(
        "gcp.vertex.agent",
        50,
        prepare=_adk,
        attributes={
            "gen_ai.usage.experimental.reasoning_tokens": "thought_tokens",
            "gcp.vertex.agent.llm_response": answer_in_json,
        },
    ),
    Dialect(
        "logfire.",
        50,
        prepare=_logfire,
        attributes={"logfire.span_type": "span_type", "model_settings": invocation_knobs},
    ),
    Dialect("openinference.instrumentation.llama_index", 70, prepare=_llama_index),
    Dialect("openinference.instrumentation.smolagents", 70, loses_caching=True),
    Dialect("semantic_kernel.", 50, loses_caching=True),
    Dialect(
        "mlflow.",
        50,
        prepare=_mlflow,
        seeks_twins=True,
        quotes_text=True,
        attributes={
            "mlflow.spanType": "span_type",
            "mlflow.llm.model": "model",
            "mlflow.llm.provider": "provider",
            "mlflow.chat.tokenUsage": usage_in_json,
            "mlflow.spanOutputs": answer_in_json,
            "reasoning_effort": "effort",
        },
    ),
    Dialect(
        "genkit-tracer",
        50,
        prepare=_genkit,
        attributes={"genkit:metadata:subtype": "span_type", "genkit:name": "action", "genkit:output": answer_in_json},
    ),
)
