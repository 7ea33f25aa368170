"""LiteLLM's proxy and SDK, in their three modes. Its spend logs share these rules."""

import re
from functools import lru_cache

import msgspec

from thinkmeter.fields import Span
from thinkmeter.flags import Flag, read_flags, write_flags
from thinkmeter.providers import provider_name
from thinkmeter_collector.dialects.corrections import zeros_are_no_counts
from thinkmeter_collector.dialects.dialect import Dialect, ignore
from thinkmeter_collector.dialects.usage import as_json, setting, usage_in_json
from thinkmeter_collector.wire import Fields, Record

_OPERATIONS = {
    "chat": r"completion|(?:compact_)?responses|anthropic_messages|generate_content(?:_stream)?|create_interaction",
    "text_completion": "text_completion",
    "embeddings": "embeddings?",
    **{name: name for name in ("rerank", "image_generation", "image_edit", "transcription", "speech", "ocr")},
}
_READS_AN_EARLIER_CALL = re.compile(r"a?(?:get|delete|cancel)_responses|a?list_input_items")
_ROUTES = re.compile(r"^(?:converse|converse_like|invoke|responses)/")
_OWNER_OF_MASTER_KEY = "default_user_id"


@lru_cache(maxsize=256)
def operation_of(call_type: str) -> str:
    """An async call's type has an `a` before it. Empty for a type that is not known to be a model call."""
    return next((name for name, types in _OPERATIONS.items() if re.fullmatch(f"a?(?:{types})", call_type)), "")


def reads_an_earlier_call(call_type: str) -> bool:
    return bool(_READS_AN_EARLIER_CALL.fullmatch(call_type))


@lru_cache(maxsize=1024)
def model_at(provider: str, deployment: str) -> str:
    """Without the provider and the route that stand before it, as in `bedrock/converse/`."""
    prefix, _, rest = deployment.partition("/")
    return _ROUTES.sub("", rest if rest and provider_name(prefix) == provider_name(provider) else deployment)


def user_of(customer: str | None, key_owner: str | None) -> str:
    return customer or (key_owner if key_owner and key_owner != _OWNER_OF_MASTER_KEY else "")


def _hidden_parameters(text: str) -> Fields:
    hidden = msgspec.json.decode(text)
    headers = hidden.get("additional_headers")
    # With the cache on, a model that it has no price for can have a key and cost nothing too.
    has_provider_headers = any(name.startswith("llm_provider-") for name in headers or ())
    if hidden.get("cache_hit") or (
        hidden.get("cache_key") and hidden.get("response_cost") == 0 and not has_provider_headers
    ):
        return {"cache_hit": True}
    is_bare = headers == {} and hidden["litellm_model_name"] is None and hidden["litellm_overhead_time_ms"] is None
    return {"has_no_request": True} if is_bare and hidden["model_id"] else {}


def _is_cache_hit(record: Record, fields: Fields) -> bool:
    """A stream from the cache has no key and its full cost. It is logged as a plain call that nothing was sent for."""
    is_plain_call = fields.get("vendor_operation") == "acompletion" and not fields.get("stream") and not record.failure
    return bool(fields.get("cache_hit")) or (is_plain_call and fields.keys() >= {"has_no_request", "model_group"})


def _counts_of_a_failure_are_its_own(span: Span, hints: Fields) -> None:
    """For a stream that broke off, it counts the tokens that it saw itself."""
    if span.error_type and span.input_tokens:
        span.flags = write_flags(read_flags(span.flags) | {Flag.PARTIAL_USAGE})


def _prepare(record: Record, fields: Fields) -> None:
    call_type = fields.get("operation") or fields.get("vendor_operation", "")
    if record.name == "raw_gen_ai_request":
        fields.update(role="detail", model=fields.get("answering_model", ""))
    elif record.name == "cache.get llm_response":
        # It is there on a miss too. The call's own span then outranks it.
        fields["role"] = "cached"
    elif reads_an_earlier_call(call_type):
        ignore(fields)
    elif not call_type and "input_tokens" not in fields:
        fields["role"] = "other"
    else:
        fields["operation"] = operation_of(call_type) or call_type
        _find_model(fields)
        fields["end_user"] = user_of(fields.get("end_user"), fields.get("key_user"))
        fields.setdefault("team", fields.get("team_alias") or fields.get("team_id", ""))
        if _is_cache_hit(record, fields):
            fields["role"] = "cached"


def _find_model(fields: Fields) -> None:
    """The proxy writes the name that its client asked for over the provider's."""
    if asked := fields.get("model_group") or fields.get("request_model"):
        fields["name"] = asked
    if deployment := fields.get("deployment"):
        fields["request_model"] = model_at(fields.get("provider") or fields.get("system", ""), deployment)
    if fields.get("model") == asked and "request_model" in fields:
        fields.pop("model", None)


CORRECTIONS = (zeros_are_no_counts, _counts_of_a_failure_are_its_own)
_KEY = {
    "user_api_key_end_user_id": "end_user",
    "user_api_key_user_id": "key_user",
    "user_api_key_team_alias": "team_alias",
    "user_api_key_team_id": "team_id",
}
DIALECT = Dialect(
    "litellm",
    75,
    CORRECTIONS,
    is_gateway=True,
    prepare=_prepare,
    attributes={
        **{f"{prefix}metadata.{name}": hint for name, hint in _KEY.items() for prefix in ("", "litellm.")},
        "llm.user": "end_user",
        "litellm.team.alias": "team_alias",
        "litellm.team.id": "team_id",
        "litellm.model_group": "model_group",
        "litellm.provider.model": "deployment",
        "litellm.provider.error.code": "http_status",
        "litellm.cost.total": "stated_cost_usd",
        "litellm.cache_hit": "cache_hit",
        "hidden_params": _hidden_parameters,
        "metadata.usage_object": lambda text: usage_in_json(as_json(text)),
        # The request and the answer, on a span of their own. The provider's name stands in the middle.
        "llm.*.model": "answering_model",
        "llm.*.reasoning_effort": "effort",
        **{f"llm.*.{cap}": "max_output_tokens" for cap in ("max_tokens", "max_completion_tokens", "max_output_tokens")},
        **{f"llm.*.{name}": setting(name) for name in ("reasoning", "thinking", "output_config", "generationConfig")},
    },
)
