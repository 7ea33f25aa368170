"""The counts in a usage object, and the facts in a whole answer, in the shapes that frameworks pass on."""

import re
from functools import lru_cache
from typing import Any

import msgspec

from thinkmeter.call import Call
from thinkmeter.capture.apis.openai_usage import USUAL_KEYS, read_usage
from thinkmeter.knobs import dig, first_count
from thinkmeter.vocabulary import UNIT_PREFIX, Digest, invocation_knobs
from thinkmeter_collector.wire import Fields

# Buckets that LangChain gives beside the others, and not in place of a part of them.
_OVERLAPPING = re.compile(r"total|.*_(?:priority|flex)(?:_|$)|cached_content")


def as_json(python_text: str) -> str:
    """Enough for an object of numbers and plain words."""
    for python, json in (("'", '"'), (": None", ": null"), (": True", ": true"), (": False", ": false")):
        python_text = python_text.replace(python, json)
    return python_text


def setting(name: str) -> Digest:
    """For an attribute that holds one of a request's settings, such as `thinking`."""
    return lambda text: invocation_knobs(f'{{"{name}": {as_json(text)}}}')


def usage_in_json(text: str) -> Fields:
    return usage_fields(msgspec.json.decode(text))


def usage_fields(usage: Any) -> Fields:
    """Input includes the cache, and output includes reasoning. What is unknown is left out."""
    if not isinstance(usage, dict):
        return {}
    if "prompt_tokens" in usage or "completion_tokens" in usage:
        fields = _of_openai(usage)
    elif "input" in usage or "output" in usage:
        fields = _of_buckets(usage)
    elif "input_token_details" in usage or "output_token_details" in usage:
        fields = _of_langchain(usage)
    elif "input_tokens" in usage or "output_tokens" in usage:
        fields = _of_openai(usage)
    else:
        fields = _of_gemini({name.replace("_", "").lower(): first_count(count) for name, count in usage.items()})
    return {name: value for name, value in fields.items() if value is not None}


def _of_openai(usage: Fields) -> Fields:
    call = Call("chat", "")
    read_usage(call, usage)
    fields = {
        "input_tokens": call.input_tokens,
        "cache_read_tokens": call.cache_read_tokens,
        "cache_write_tokens": call.cache_write_tokens,
        "output_tokens": call.output_tokens,
        "reasoning_tokens": call.reasoning_tokens,
    }
    if "total_tokens" not in usage and call.input_tokens == usage.get("input_tokens") is not None:
        # Anthropic's own object has no total, and leaves the cache out of the input.
        parts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        fields["input_tokens"] = sum(first_count(usage.get(part)) or 0 for part in parts)
    if call.cache_write_tokens:
        for_1h = dig(usage, "prompt_tokens_details", "cache_creation_token_details", "ephemeral_1h_input_tokens")
        fields["cache_write_1h_tokens"] = first_count(call.cache_write_1h_tokens, for_1h)
    return fields | _bearing_on_price(usage, call) if call.units or not usage.keys() <= USUAL_KEYS else fields


def _bearing_on_price(usage: Fields, call: Call) -> Fields:
    return {
        "web_searches": first_count(call.web_searches, dig(usage, "server_tool_use", "web_search_requests")),
        "tier": "fast" if usage.get("speed") == "fast" else usage.get("service_tier"),
        "region": "us" if usage.get("inference_geo") == "us" else None,
        "usage_cost_usd": call.reported_cost_usd,
        **{UNIT_PREFIX + unit: quantity for unit, quantity in (call.units or {}).items()},
    }


def _of_langchain(usage: Fields) -> Fields:
    """A tier's name may stand before a detail's, as in `priority_cache_read`."""
    inputs, outputs = usage.get("input_token_details") or {}, usage.get("output_token_details") or {}

    def detail(details: Fields, ending: str) -> int | None:
        return first_count(*(count for name, count in details.items() if name.endswith(ending)))

    for_5m, for_1h = detail(inputs, "5m_input_tokens") or 0, detail(inputs, "1h_input_tokens") or 0
    return {
        "input_tokens": usage.get("input_tokens"),
        "cache_read_tokens": detail(inputs, "cache_read") or 0,
        "cache_write_tokens": detail(inputs, "cache_creation") or for_5m + for_1h,
        "cache_write_1h_tokens": for_1h,
        "output_tokens": usage.get("output_tokens"),
        "reasoning_tokens": detail(outputs, "reasoning"),
        UNIT_PREFIX + "input_audio_tokens": inputs.get("audio") or None,
        UNIT_PREFIX + "output_audio_tokens": outputs.get("audio") or None,
    }


def _of_gemini(counts: dict[str, int | None]) -> Fields:
    """Gemini's names, and Genkit's. The output leaves out the thoughts."""
    tokens_in = first_count(counts.get("prompttokencount"), counts.get("inputtokens"))
    if tokens_in is None:
        return {}
    thoughts = first_count(counts.get("thoughtstokencount"), counts.get("thoughtstokens"))
    visible = first_count(counts.get("candidatestokencount"), counts.get("outputtokens")) or 0
    return {
        "input_tokens": tokens_in + (counts.get("tooluseprompttokencount") or 0),
        "cache_read_tokens": first_count(counts.get("cachedcontenttokencount"), counts.get("cachedcontenttokens"), 0),
        "output_tokens": visible + (thoughts or 0),
        "reasoning_tokens": thoughts,
    }


def _of_buckets(usage: Fields) -> Fields:
    """Langfuse's own shape, in which each token is under one key. The total shows a sender that breaks that rule."""
    fields: Fields = {}
    for name, value in usage.items():
        for field in _fields_of_bucket(name) if value is not None else ():
            if (count := _whole(value)) or not field.startswith(UNIT_PREFIX):
                fields[field] = fields.get(field, 0) + count
    tokens_in, tokens_out = _whole(usage.get("input") or 0), _whole(usage.get("output") or 0)
    total, sum_in, sum_out = (
        _whole(usage.get("total") or 0),
        fields.get("input_tokens", 0),
        fields.get("output_tokens", 0),
    )
    if total and total != sum_in + sum_out:
        readings = ((tokens_in, tokens_out), (tokens_in, sum_out), (sum_in, tokens_out))
        fitting = next((reading for reading in readings if sum(reading) == total), (sum_in, sum_out))
        fields["input_tokens"], fields["output_tokens"] = fitting
    return fields


@lru_cache(maxsize=1024)
def _fields_of_bucket(name: str) -> tuple[str, ...]:
    if _OVERLAPPING.match(name):
        return ()
    if "cache_creation" in name or "cache_write" in name or "ephemeral" in name:
        return ("input_tokens", "cache_write_tokens", *(["cache_write_1h_tokens"] if "1h" in name else []))
    if "cache" in name:
        return "input_tokens", "cache_read_tokens"
    if "reasoning" in name or "thought" in name:
        return "output_tokens", "reasoning_tokens"
    side = "input" if name.startswith("input") else "output" if name.startswith("output") else ""
    audio = [f"{UNIT_PREFIX}{side}_audio_tokens"] if "audio" in name else []
    return (f"{side}_tokens", *audio) if side else ()


def _whole(count: Any) -> int:
    """ClickHouse quotes large integers. Raises ValueError or TypeError."""
    return count if type(count) is int else int(float(count))


def answer_in_json(text: str) -> Fields:
    """Of a provider's answer, also as LangChain, Genkit or Haystack wraps it. Of all else, nothing."""
    answer = msgspec.json.decode(text)
    if generations := answer.get("generations"):
        message = generations[0][0]["message"]
        message = message.get("kwargs", message)
        answer = message["response_metadata"] | {"usage": message.get("usage_metadata")}
    elif isinstance(inner := dig((answer.get("replies") or [None])[0], "meta"), dict):
        answer = inner
    if not (generations or answer.get("usage") or answer.get("usage_metadata")):
        return {}
    last = (answer.get("choices") or answer.get("candidates") or [answer])[-1]
    endings = (last.get("finish_reason"), last.get("finishReason"), answer.get("stop_reason"))
    return usage_fields(answer.get("usage") or answer.get("usage_metadata")) | {
        "response_id": answer.get("id") or answer.get("response_id") or dig(answer, "custom", "responseId"),
        "model": answer.get("model") or answer.get("model_name") or answer.get("model_version"),
        "finish_word": next(filter(None, endings), dig(answer, "incomplete_details", "reason") or answer.get("status")),
        "tier": answer.get("service_tier"),
        "http_status": answer.get("status_code"),
    }
