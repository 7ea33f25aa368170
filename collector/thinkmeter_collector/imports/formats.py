"""The files that can be imported, and how a row of each becomes the fields of a call."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

from thinkmeter.finish import read_finish
from thinkmeter.flags import Flag
from thinkmeter.knobs import dig
from thinkmeter.operations import CALL_OPERATIONS
from thinkmeter.vocabulary import Digest, digest, invocation_knobs
from thinkmeter_analysis.tabular.streams import key_of
from thinkmeter_collector.calls import read_failure
from thinkmeter_collector.dialects import langfuse, litellm
from thinkmeter_collector.dialects.usage import usage_fields
from thinkmeter_collector.imports.cells import Cells, Refused, Skipped
from thinkmeter_collector.reading import unquoted
from thinkmeter_collector.sources import structure
from thinkmeter_collector.wire import Fields

_CACHE_HIT_ENDING = re.compile(r"_cache_hit[\d.]*$")
_HEX = re.compile(r"[0-9a-f]+")
_PLAIN_LABELS = (
    *("provider", "account", "tenant", "team", "user", "environment", "task_id", "task_type", "step", "policy"),
    *("policy_version", "response_id", "effort", "thinking_level", "tier", "error_type", "service"),
)
_PLAIN_COUNTS = (
    *("input_tokens", "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens", "output_tokens"),
    *("reasoning_tokens", "max_output_tokens", "budget_tokens", "http_status"),
)
_PLAIN_START = ("started_at", "timestamp", "time", "date")


@dataclass(frozen=True)
class Format:
    name: str
    title: str
    marks: tuple[tuple[str, ...], ...]
    """A file is of this format if it has one column of each group."""
    needs: tuple[tuple[str, ...], ...]
    """The same for the columns without which its costs would be wrong."""
    others: tuple[str, ...]
    """All else that is read."""
    read: Callable[[Cells], Fields]
    is_in_utc: bool = True

    @property
    def keys(self) -> set[str]:
        return {key_of(name) for names in (*self.marks, *self.needs, self.others) for name in names}


def missing_from(keys: Collection[str], groups: tuple[tuple[str, ...], ...]) -> list[str]:
    return [names[0] for names in groups if not any(key_of(name) in keys for name in names)]


def ids_from(*parts: object) -> Fields:
    """The same row always gets the same ids, so it counts once however often it is imported."""
    trace_id = xxh3_128_hexdigest(ascii(parts).encode())
    return {"trace_id": trace_id, "span_id": trace_id[:16]}


def _times(cells: Cells, starts: tuple[str, ...], ends: tuple[str, ...], durations_ms: tuple[str, ...]) -> Fields:
    if (started_us := cells.time_us(*starts)) is None:
        raise Refused(f"{starts[0]} is empty")
    ended_us = cells.time_us(*ends) or started_us + round((cells.amount(*durations_ms) or 0) * 1000)
    return {"started_us": started_us, "ended_us": ended_us}


def _from_object(read: Digest, value: dict[str, Any]) -> Fields:
    return digest(read, msgspec.json.encode(value).decode()) if value else {}


def _usage(column: str, usage: Any) -> Fields:
    try:
        return usage_fields(usage)
    except (ValueError, TypeError, AttributeError, OverflowError):
        raise Refused(f"{column} has a count that is not a number") from None


def _litellm(cells: Cells) -> Fields:
    """A row of LiteLLM_SpendLogs, of the log page's CSV, or of what its callbacks write."""
    call_type, request_id = cells.text("call_type") or "completion", cells.text("request_id", "id")
    fields = _times(cells, ("startTime",), ("endTime",), ("request_duration_ms", "duration_ms"))
    if not request_id:
        raise Refused("request_id is empty")
    metadata, provider = cells.object("metadata"), cells.text("custom_llm_provider", "provider")
    tokens = {"prompt_tokens": cells.count("prompt_tokens"), "completion_tokens": cells.count("completion_tokens")}
    spend_usd, operation = cells.amount("spend", "spend_usd", "response_cost"), litellm.operation_of(call_type)
    if not operation and not spend_usd and (litellm.reads_an_earlier_call(call_type) or not any(tokens.values())):
        raise Skipped("requests that ran no model")
    if "mcp" in call_type:
        raise Skipped("calls of MCP tools")
    details = metadata.get("usage_object") or metadata.get("additional_usage_values") or {}
    fields |= _usage("metadata", details | {name: count for name, count in tokens.items() if count is not None})
    if not details and "metadata" not in cells.row:
        fields.update(cache_read_tokens=None, cache_write_tokens=None, flags=Flag.CACHING_UNREPORTED)
    fields |= _from_object(invocation_knobs, cells.object("model_parameters"))
    response_id = _CACHE_HIT_ENDING.sub("", request_id)
    fields |= ids_from("litellm", request_id, fields["started_us"] // 10**6)
    fields.update(
        role="cached" if response_id != request_id or cells.text("cache_hit").lower() in ("true", "t") else "call",
        operation=operation or "chat",
        provider=provider,
        request_model=litellm.model_at(provider, cells.text("model")),
        name=cells.text("model_group"),
        response_id=response_id,
        stated_cost_usd=spend_usd,
        user=litellm.user_of(cells.label("end_user"), cells.label("user") or metadata.get("user_api_key_user_id")),
        team=metadata.get("user_api_key_team_alias")
        or cells.label("team_id", "team")
        or metadata.get("user_api_key_team_id"),
    )
    if call_type.endswith("_batch"):
        # One row holds a whole batch, whose sum says nothing of the size of its prompts.
        fields.update(tier="batch", flags=Flag.SERVER_TOOLS)
    if cells.text("status").lower() == "failure":
        error = cells.object("error_information") or metadata.get("error_information")
        status = str(dig(error, "error_code"))
        fields["error_type"] = dig(error, "error_class") or "error"
        fields["http_status"] = int(status) if re.fullmatch(r"[45]\d\d", status) else None
    return fields


def _langfuse(cells: Cells) -> Fields:
    """An observation from blob storage, the table's export or the API."""
    kind, model = cells.text("type").upper(), cells.text("provided_model_name", "model")
    usage = cells.object("usage_details", "provided_usage_details", "usage")
    if kind not in ("GENERATION", "EMBEDDING") and (kind or not (model or usage)):
        raise Skipped("observations that are no generation or embedding")
    fields = _times(cells, ("start_time",), ("end_time",), ())
    trace, observation, parent = (cells.text(name) for name in ("trace_id", "id", "parent_observation_id"))
    if not observation:
        raise Refused("id is empty")
    # The SDKs send the same ids over OTLP, which is how a call that came both ways counts once.
    fields["trace_id"] = _hex_id(trace or observation, 32)
    fields.update(span_id=_hex_id(observation, 16), parent_id=parent and _hex_id(parent, 16))
    fields |= _usage("usage_details", usage) | _from_object(
        langfuse.parameters_in_json, cells.object("model_parameters")
    )
    environment = cells.label("environment")
    # It is the user's own, and can be any JSON.
    metadata = structure(unquoted(cells.raw("metadata")))
    words = {hint: unquoted(dig(metadata, key)) for key, hint in langfuse.IN_METADATA.items()}
    fields |= {hint: word for hint, word in words.items() if isinstance(word, str)}
    fields.update(
        operation="embeddings" if kind == "EMBEDDING" else "chat",
        model=model,
        task_id=trace and (fields["trace_id"] if len(trace) == 32 else trace),
        task_type=trace and (cells.label("trace_name") or "unnamed"),
        user=cells.label("user_id"),
        environment="" if environment == "default" else environment,
        stated_cost_usd=cells.amount("total_cost", "calculated_total_cost"),
    )
    if fields["stated_cost_usd"] is None:
        fields |= _from_object(langfuse.cost_in_json, cells.object("cost_details"))
    langfuse.read_metadata(fields)
    if cells.text("level").upper() == "ERROR":
        http_status, timed_out = read_failure(cells.text("status_message"))
        fields.update(error_type="timeout" if timed_out else "error", http_status=http_status)
    return fields


def _hex_id(given: str, digits: int) -> str:
    bare = given.replace("-", "").lower()
    return bare if len(bare) == digits and _HEX.fullmatch(bare) else xxh3_128_hexdigest(given.encode())[:digits]


def _plain(cells: Cells) -> Fields:
    fields = _times(cells, _PLAIN_START, ("ended_at",), ("duration_ms", "latency_ms"))
    fields |= {name: cells.label(name) for name in _PLAIN_LABELS if key_of(name) in cells.row}
    fields |= {name: cells.count(name) for name in _PLAIN_COUNTS if key_of(name) in cells.row}
    operation, finish = cells.text("operation").lower() or "chat", cells.text("finish")
    if operation not in CALL_OPERATIONS:
        raise Refused("operation is not one that we know, such as chat or embeddings")
    if finish and not read_finish(finish)[0]:
        raise Refused("finish is not a reason that we know, such as stop, length or error")
    for whole, parts in (
        ("input_tokens", ("cache_read_tokens", "cache_write_tokens")),
        ("output_tokens", ("reasoning_tokens",)),
    ):
        if sum(fields.get(part) or 0 for part in parts) > (fields.get(whole) or 0):
            raise Refused(f"{whole} must include {' and '.join(parts)}, and is less")
    fields.update(
        operation=CALL_OPERATIONS[operation],
        model=cells.text("model"),
        finish_word=finish,
        reported_cost_usd=cells.amount("reported_cost_usd"),
        stated_cost_usd=cells.amount("cost_usd"),
    )
    fields |= {f"tag.{name}": str(value) for name, value in cells.object("tags").items() if value is not None}
    # An id may be no more than a row's number in its file.
    if given_id := cells.text("id", "response_id"):
        fields |= ids_from("plain", given_id, fields["started_us"] // 10**6)
    return fields


# The first that fits applies.
FORMATS = (
    Format(
        "litellm",
        "LiteLLM spend logs",
        marks=(("startTime",), ("request_id", "call_type", "custom_llm_provider")),
        needs=(("request_id", "id"), ("model",), ("prompt_tokens",), ("completion_tokens",)),
        others=(
            *("endTime", "request_duration_ms", "duration_ms", "metadata", "provider", "spend", "spend_usd", "status"),
            *("response_cost", "model_parameters", "cache_hit", "model_group", "end_user", "user", "team_id", "team"),
            "error_information",
        ),
        read=_litellm,
    ),
    Format(
        "langfuse",
        "Langfuse observations",
        marks=(("start_time",), ("trace_id", "usage_details", "provided_model_name")),
        needs=(("id",), ("provided_model_name", "model"), ("usage_details", "provided_usage_details", "usage")),
        others=(
            *("type", "end_time", "parent_observation_id", "model_parameters", "metadata", "trace_name", "user_id"),
            *("environment", "total_cost", "calculated_total_cost", "cost_details", "level", "status_message"),
        ),
        read=_langfuse,
    ),
    Format(
        "plain",
        "the plain format",
        marks=(_PLAIN_START, ("model", "input_tokens", "output_tokens")),
        needs=(("model",), ("input_tokens",), ("output_tokens",)),
        others=(
            *(*_PLAIN_LABELS, *_PLAIN_COUNTS, "ended_at", "duration_ms", "latency_ms", "operation", "finish"),
            *("reported_cost_usd", "cost_usd", "tags", "id"),
        ),
        read=_plain,
        is_in_utc=False,
    ),
)


def format_of(keys: Collection[str]) -> Format | None:
    return next((form for form in FORMATS if not missing_from(keys, form.marks)), None)
