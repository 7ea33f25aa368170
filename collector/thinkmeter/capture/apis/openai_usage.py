"""The usage object that Responses, Chat Completions and their imitators share."""

from decimal import Decimal
from typing import Any

from thinkmeter.call import Call
from thinkmeter.capture.apis.reader import Json
from thinkmeter.knobs import dig, first_count

_DETAILS_OF = {f"{name}_tokens": f"{name}_tokens_details" for name in ("input", "output", "prompt", "completion")}


def read_usage(call: Call, usage: Json, input_name: str, output_name: str) -> None:
    tokens_in, tokens_out = usage.get(input_name), usage.get(output_name)
    if type(tokens_in) is not int or type(tokens_out) is not int:
        tokens_in, tokens_out = first_count(tokens_in), first_count(tokens_out)
        if tokens_in is None and tokens_out is None:
            return
    details, output_details = usage.get(_DETAILS_OF[input_name]), usage.get(_DETAILS_OF[output_name])
    details = details if type(details) is dict else {}
    call.reasoning_tokens = (
        first_count(output_details.get("reasoning_tokens")) if type(output_details) is dict else None
    )
    total = first_count(usage.get("total_tokens"))
    if total is not None and tokens_in is not None and total > tokens_in + (tokens_out or 0):
        # The total decides. Mistral leaves audio out of the input; xAI's and Gemini's Chat leave reasoning out.
        if total == tokens_in + (tokens_out or 0) + (first_count(details.get("audio_tokens")) or 0):
            tokens_in = total - (tokens_out or 0)
        else:
            tokens_out = total - tokens_in
    call.input_tokens, call.output_tokens = tokens_in, tokens_out
    call.cache_read_tokens = first_count(
        details.get("cached_tokens"), usage.get("prompt_cache_hit_tokens"), usage.get("num_cached_tokens"), 0
    )
    call.cache_write_tokens = first_count(details.get("cache_write_tokens"), 0)
    if "cost" in usage or "cost_in_usd_ticks" in usage:
        call.reported_cost_usd = _reported_cost_usd(usage)
        call.web_searches = first_count(
            dig(usage, "server_tool_use_details", "web_search_requests"),
            dig(usage, "server_side_tool_usage_details", "web_search_calls"),
            call.web_searches,
        )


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
