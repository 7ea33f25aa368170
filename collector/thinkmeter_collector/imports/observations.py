"""Langfuse's observations: from blob storage, the table's export or the API."""

import re
from functools import lru_cache
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

from thinkmeter.knobs import dig
from thinkmeter.vocabulary import Digest, digest
from thinkmeter_collector.calls import read_failure
from thinkmeter_collector.dialects import langfuse
from thinkmeter_collector.imports.cells import Cells, Refused, Skipped
from thinkmeter_collector.imports.format import Format, times, usage_in
from thinkmeter_collector.reading import unquoted
from thinkmeter_collector.sources import structure
from thinkmeter_collector.wire import Fields

_OTHER_TYPES = ("SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "GUARDRAIL")
_HEX = re.compile(r"[0-9a-f]+")


def _read(cells: Cells) -> Fields:
    kind, model = cells.text("type").upper(), cells.text("provided_model_name") or cells.text("model")
    if kind in _OTHER_TYPES or not (kind or model):
        raise Skipped("observations that are no generation or embedding")
    if kind not in ("GENERATION", "EMBEDDING", ""):
        raise Refused("type is not one of Langfuse's, such as GENERATION")
    usage = cells.object("usage_details") or cells.object("provided_usage_details") or cells.object("usage")
    fields = times(cells, "start_time", "end_time") | _ids(cells) | usage_in("usage_details", usage)
    fields |= _found_in(cells.row.get("model_parameters"), langfuse.parameters_in_json)
    if (total_usd := cells.amount("total_cost")) is None:
        fields |= _found_in(cells.row.get("cost_details"), langfuse.cost_in_json)
    else:
        fields["stated_cost_usd"] = total_usd
    fields.update(operation="embeddings" if kind == "EMBEDDING" else "chat", model=model, user=cells.label("user_id"))
    if (environment := cells.label("environment")) != "default":
        fields["environment"] = environment
    # It is the user's own, and can be any JSON.
    metadata = structure(unquoted(cells.row.get("metadata")))
    for key, hint in langfuse.IN_METADATA.items() if metadata else ():
        if isinstance(word := unquoted(dig(metadata, key)), str):
            fields[hint] = word
    langfuse.read_metadata(fields)
    if cells.text("level").upper() == "ERROR":
        http_status, timed_out = read_failure(cells.text("status_message"))
        fields.update(error_type="timeout" if timed_out else "error", http_status=http_status)
    return fields


def _ids(cells: Cells) -> Fields:
    """The SDKs send the same ids over OTLP, which is how a call that came both ways counts once."""
    trace, parent = cells.text("trace_id"), cells.text("parent_observation_id")
    if not (observation := cells.text("id")):
        raise Refused("id is empty")
    ids: Fields = {"trace_id": _hex_id(trace or observation, 32), "span_id": int(_hex_id(observation, 16), 16)}
    if parent:
        ids["parent_id"] = int(_hex_id(parent, 16), 16)
    if trace:
        ids.update(task_id=trace, task_type=cells.label("trace_name") or "unnamed")
    return ids


def _hex_id(given: str, digits: int) -> str:
    bare = given.replace("-", "").lower()
    return bare if len(bare) == digits and _HEX.fullmatch(bare) else xxh3_128_hexdigest(given.encode())[:digits]


def _found_in(cell: Any, read: Digest) -> Fields:
    return _found_in_text(cell if isinstance(cell, str) else msgspec.json.encode(cell).decode(), read) if cell else {}


@lru_cache(maxsize=256)
def _found_in_text(text: str, read: Digest) -> Fields:
    """The same few settings recur in every row."""
    return digest(read, msgspec.json.encode(structure(unquoted(text))).decode())


FORMAT = Format(
    "langfuse",
    "Langfuse observations",
    marks=(("start_time",), ("trace_id", "usage_details", "provided_model_name")),
    needs=(("id",), ("provided_model_name", "model"), ("usage_details", "provided_usage_details", "usage")),
    others=(
        *("type", "end_time", "parent_observation_id", "model_parameters", "metadata", "trace_name", "user_id"),
        *("environment", "total_cost", "cost_details", "level", "status_message"),
    ),
    aliases={"calculated_total_cost": "total_cost"},
    read=_read,
)
