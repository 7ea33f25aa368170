"""The usage object that OpenAI's APIs and their imitators share."""

from decimal import Decimal
from typing import Any

from thinkmeter.call import Call
from thinkmeter.capture.apis.reader import Json
from thinkmeter.knobs import dig, first_count

# The counts, and their details, as Chat Completions, Responses, and Realtime and transcription spell them.
_CHAT_NAMES = ("prompt_tokens", "completion_tokens", "prompt_tokens_details", "completion_tokens_details")
_RESPONSES_NAMES = ("input_tokens", "output_tokens", "input_tokens_details", "output_tokens_details")
_REALTIME_NAMES = ("input_tokens", "output_tokens", "input_token_details", "output_token_details")
USUAL_KEYS = frozenset({*_CHAT_NAMES, *_RESPONSES_NAMES, "total_tokens"})
_MODALITY_KEYS = ("audio_tokens", "image_tokens", "video_tokens")
# DeepSeek's, Mistral's, Together's and Moonshot's, and that of gateways in front of Claude.
_CACHE_READ_KEYS = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens")
_CACHE_CREATION = "cache_creation_input_tokens"


def read_usage(call: Call, usage: Json) -> None:
    is_usual = usage.keys() <= USUAL_KEYS
    names = _CHAT_NAMES if "prompt_tokens" in usage or "completion_tokens" in usage else _RESPONSES_NAMES
    if not is_usual and ("input_token_details" in usage or "output_token_details" in usage):
        names = _REALTIME_NAMES
    tokens_in, tokens_out, details, output_details = map(usage.get, names)
    if type(tokens_in) is not int or type(tokens_out) is not int:
        tokens_in, tokens_out = first_count(tokens_in), first_count(tokens_out)
    if tokens_in is not None or tokens_out is not None:
        call.input_tokens, call.output_tokens = tokens_in, tokens_out
        call.cache_read_tokens = call.cache_write_tokens = 0
        call.reasoning_tokens = None
        if type(details) is dict:
            call.cache_read_tokens = first_count(details.get("cached_tokens"), 0)
            call.cache_write_tokens = first_count(details.get("cache_write_tokens") or details.get(_CACHE_CREATION), 0)
            _read_modalities(call, "input", details)
        if type(output_details) is dict:
            call.reasoning_tokens = first_count(output_details.get("reasoning_tokens"))
            _read_modalities(call, "output", output_details)
        if tokens_in is not None:
            gap = (first_count(usage.get("total_tokens")) or 0) - tokens_in - (tokens_out or 0)
            if gap > 0 or not is_usual:
                _add_what_is_left_out(call, usage, tokens_in, gap)
    if not is_usual:
        _read_additions(call, usage)


def _add_what_is_left_out(call: Call, usage: Json, tokens_in: int, gap: int) -> None:
    """`gap` is by how much the total exceeds input and output."""
    read = call.cache_read_tokens = call.cache_read_tokens or first_count(*map(usage.get, _CACHE_READ_KEYS)) or 0
    written = call.cache_write_tokens = call.cache_write_tokens or first_count(usage.get(_CACHE_CREATION)) or 0
    is_anthropics = "cache_read_input_tokens" in usage or _CACHE_CREATION in usage
    if is_anthropics and (read + written > tokens_in or gap == read + written):
        call.input_tokens = tokens_in + read + written  # A gateway passed on a count that leaves the cache out.
    elif gap > 0 and (gap == dig(call.units, "input_audio_tokens") or usage.get("prompt_audio_seconds")):
        call.input_tokens = tokens_in + gap  # Mistral leaves audio out of the input.
    elif gap > 0:
        call.output_tokens = (call.output_tokens or 0) + gap  # xAI and Gemini leave reasoning out of the output.


def _read_modalities(call: Call, direction: str, details: Json) -> None:
    for key in _MODALITY_KEYS:
        if details.get(key):
            call.used(f"{direction}_{key}", details[key])
            call.used(f"cache_{key.removesuffix('_tokens')}_read_tokens", dig(details, "cached_tokens_details", key))


def _read_additions(call: Call, usage: Json) -> None:
    """What other hosts, and OpenAI's audio routes, put beside the usual counts."""
    call.used("audio_seconds", usage.get("seconds") or usage.get("prompt_audio_seconds"))
    call.used("rerank_searches", usage.get("search_units"))
    if "cost" in usage or "cost_in_usd_ticks" in usage:
        call.reported_cost_usd = _reported_cost_usd(usage)
    tools = usage.get("server_side_tool_usage_details")
    call.web_searches = first_count(
        dig(usage, "server_tool_use_details", "web_search_requests"),
        dig(tools, "web_search_calls"),
        usage.get("num_search_queries"),
        call.web_searches,
    )
    call.used("social_searches", dig(tools, "x_search_calls"))
    if call.input_tokens is None:
        return
    call.cache_write_1h_tokens = first_count(dig(usage, "cache_creation", "ephemeral_1h_input_tokens"))
    reasoning, citations = first_count(usage.get("reasoning_tokens")), first_count(usage.get("citation_tokens"))
    if call.output_tokens is not None and (call.provider == "perplexity" or citations is not None):
        # Perplexity keeps both outside the output and the total.
        call.output_tokens += (reasoning or 0) + (citations or 0)
        call.used("output_citation_tokens", citations)
    call.reasoning_tokens = first_count(call.reasoning_tokens or None, reasoning, call.reasoning_tokens)


def _reported_cost_usd(usage: Json) -> str | None:
    if (ticks := first_count(usage.get("cost_in_usd_ticks"))) is not None:
        return str(Decimal(ticks).scaleb(-10))
    cost = _amount(dig(usage, "cost", "total_cost") if type(usage.get("cost")) is dict else usage.get("cost"))
    if cost is not None and usage.get("is_byok") is True:
        # With the user's own key, OpenRouter's figure is only its fee.
        upstream = _amount(dig(usage, "cost_details", "upstream_inference_cost"))
        cost = None if upstream is None else cost + upstream
    return None if cost is None else str(cost)


def _amount(value: Any) -> Decimal | None:
    return Decimal(repr(value)) if type(value) in (int, float) and value >= 0 else None
