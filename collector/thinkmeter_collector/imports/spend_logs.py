"""LiteLLM's spend logs: rows of LiteLLM_SpendLogs, of the log page's CSV, or of what its callbacks write."""

import re

import msgspec

from thinkmeter.flags import Flag
from thinkmeter.knobs import dig
from thinkmeter.vocabulary import digest, invocation_knobs
from thinkmeter_collector.dialects import litellm
from thinkmeter_collector.imports.cells import Cells, Refused, Skipped
from thinkmeter_collector.imports.format import Format, ids_from, times, usage_in
from thinkmeter_collector.wire import Fields


def _read(cells: Cells) -> Fields:
    fields = times(cells, "startTime", "endTime")
    if not (request_id := cells.text("request_id") or cells.text("id")):
        raise Refused("request_id is empty")
    call_type, metadata = cells.text("call_type") or "completion", cells.object("metadata")
    fields |= _usage(cells, metadata)
    spend_usd, operation = cells.amount("spend"), litellm.operation_of(call_type)
    if "mcp" in call_type:
        raise Skipped("calls of MCP tools")
    if not (operation or spend_usd) and (litellm.reads_an_earlier_call(call_type) or not fields.get("input_tokens")):
        raise Skipped("requests that ran no model")
    provider, response_id = cells.text("custom_llm_provider"), request_id.partition("_cache_hit")[0]
    fields.update(
        ids_from("litellm", request_id, fields["started_us"] // 10**6),
        operation=operation or "chat",
        provider=provider,
        request_model=litellm.model_at(provider, cells.text("model")),
        name=cells.text("model_group"),
        response_id=response_id,
        stated_cost_usd=spend_usd,
        user=litellm.user_of(cells.label("end_user"), cells.label("user") or metadata.get("user_api_key_user_id")),
        team=metadata.get("user_api_key_team_alias") or cells.label("team_id") or metadata.get("user_api_key_team_id"),
    )
    if response_id != request_id or cells.text("cache_hit").lower() in ("true", "t"):
        fields["role"] = "cached"
    if "model_parameters" in cells.row:
        fields |= digest(invocation_knobs, msgspec.json.encode(cells.object("model_parameters")).decode())
    if call_type.endswith("_batch"):
        # One row holds a whole batch, whose sum says nothing of the size of its prompts.
        fields.update(tier="batch", flags=Flag.SERVER_TOOLS)
    error = cells.object("error_information") or metadata.get("error_information")
    if dig(error, "error_class") == "ClientDisconnected":
        fields.update(finish_word="cancelled", error_type="ClientDisconnected")
    elif cells.text("status").lower() == "failure":
        status = str(dig(error, "error_code"))
        fields["error_type"] = dig(error, "error_class") or "error"
        fields["http_status"] = int(status) if re.fullmatch(r"[45]\d\d", status) else None
    return fields


def _usage(cells: Cells, metadata: Fields) -> Fields:
    details = metadata.get("usage_object") or metadata.get("additional_usage_values")
    usage = details if isinstance(details, dict) else {}
    for name in ("prompt_tokens", "completion_tokens"):
        if (count := cells.count(name)) is not None:
            usage[name] = count
    fields = usage_in("metadata", usage)
    if "metadata" not in cells.row:
        fields.update(cache_read_tokens=None, cache_write_tokens=None, flags=Flag.CACHING_UNREPORTED)
    return fields


FORMAT = Format(
    "litellm",
    "LiteLLM spend logs",
    marks=(("startTime",), ("request_id", "call_type")),
    needs=(("request_id", "id"), ("model",), ("prompt_tokens",), ("completion_tokens",)),
    others=(
        *("endTime", "duration_ms", "metadata", "custom_llm_provider", "spend", "status", "error_information"),
        *("model_parameters", "cache_hit", "model_group", "end_user", "user", "team_id"),
    ),
    aliases={
        "request_duration_ms": "duration_ms",
        "provider": "custom_llm_provider",
        "team": "team_id",
        "spend_usd": "spend",
        "response_cost": "spend",
    },
    read=_read,
)
