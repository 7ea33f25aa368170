"""The plain format: a call in each row, with the names of our own fields."""

import re

from thinkmeter.finish import read_finish
from thinkmeter.operations import CALL_OPERATIONS
from thinkmeter_collector.imports.cells import Cells, Refused
from thinkmeter_collector.imports.format import Format, ids_from, times
from thinkmeter_collector.wire import Fields

_LABELS = frozenset(
    {"provider", "account", "tenant", "team", "user", "environment", "task_id", "task_type", "step", "policy"}
    | {"policy_version", "response_id", "effort", "thinking_level", "tier", "error_type", "service", "request_model"}
)
_NAMES = ("tenant", "team", "user")
_COUNTS = (
    *("input_tokens", "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens", "output_tokens"),
    *("reasoning_tokens", "max_output_tokens", "budget_tokens", "http_status"),
)
_OTEL_IDS = re.compile(r"([0-9a-f]{32}) ([0-9a-f]{16})")
_PARTS = {"input_tokens": ("cache_read_tokens", "cache_write_tokens"), "output_tokens": ("reasoning_tokens",)}


def _read(cells: Cells) -> Fields:
    fields = times(cells, "started_at", "ended_at")
    fields |= {name: cells.label(name) if name in _NAMES else cells.text(name) for name in _LABELS & cells.row.keys()}
    fields |= {name: cells.count(name) for name in _COUNTS if name in cells.row}
    for whole, parts in _PARTS.items():
        if sum([fields.get(part) or 0 for part in parts]) > (fields.get(whole) or 0):
            raise Refused(f"{whole} must include {' and '.join(parts)}, and is less")
    operation, finish = cells.text("operation").lower() or "chat", cells.text("finish")
    if operation not in CALL_OPERATIONS:
        raise Refused("operation is not one that we know, such as chat or embeddings")
    if finish and not read_finish(finish)[0]:
        raise Refused("finish is not a reason that we know, such as stop, length or error")
    fields.update(operation=CALL_OPERATIONS[operation], model=cells.text("model"), finish_word=finish)
    cost_field = "reported_cost_usd" if cells.text("cost_source") == "reported" else "stated_cost_usd"
    for column, field in (("cost_usd", cost_field), ("reported_cost_usd", "reported_cost_usd")):
        if column in cells.row:
            fields[field] = cells.amount(column)
    if "tags" in cells.row:
        fields |= {f"tag.{name}": str(value) for name, value in cells.object("tags").items() if value is not None}
    if ids := _OTEL_IDS.fullmatch(f"{cells.text('trace_id')} {cells.text('span_id')}".lower()):
        fields.update(trace_id=ids[1], span_id=int(ids[2], 16))
    # An id may be no more than a row's number in its file.
    elif given_id := cells.text("id") or cells.text("response_id"):
        fields |= ids_from(
            "plain", given_id, fields["started_us"] // 10**6, fields["model"], fields.get("input_tokens")
        )
    return fields


FORMAT = Format(
    "plain",
    "the plain format",
    marks=(("started_at",),),
    needs=(("model",), ("input_tokens",), ("output_tokens",)),
    others=(
        *(*_LABELS, *_COUNTS, "ended_at", "duration_ms", "operation", "finish"),
        *("reported_cost_usd", "cost_usd", "cost_source", "tags", "id", "trace_id", "span_id"),
    ),
    aliases={"latency_ms": "duration_ms"},
    read=_read,
    is_in_utc=False,
)
