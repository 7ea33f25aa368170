"""Attribute values to checked fields."""

import math
import re
from typing import Any

import msgspec

from thinkmeter.units import MAX_TURNS, UNITS, read_turns
from thinkmeter.vocabulary import COUNTS, NUMBERS, SWITCHES, UNIT_PREFIX
from thinkmeter_collector.limits import MAX_ARRAY_BYTES, MAX_TOKENS
from thinkmeter_schema.names import MAX_NAME_LENGTH, clean_name

Field = tuple[str, Any]
IGNORED: Field = ("ignored", None)
_LOWER_CASE = ("effort", "thinking_level", "served_effort", "tier", "region", "outcome", "review")
_RANGES = {
    "budget_tokens": (-1, MAX_TOKENS),
    "attempt": (1, 65_535),
    "resend_count": (0, 65_000),
    "http_status": (100, 599),
}
_REQUEST_COUNTS = ("max_output_tokens", *_RANGES)
_MAX_DEFINITION_LENGTH = 4096
_MAX_NUMBER, _MAX_DURATION_MS = 1e6, 1e9
# What a dialect reads to work out the declared fields.
_COUNTS = COUNTS | {
    "uncached_input_tokens",
    "visible_tokens",
    "tool_input_tokens",
    "thought_tokens",
    "answer_characters",
}
_SWITCHES = SWITCHES | {"cache_hit", "is_byok"}
_NO_VALUE = ("None", "null", "undefined")


def checked(field: str, value: object) -> Field:
    if field == "finish_word" and isinstance(value, str) and value.startswith(("[", "(", '"')):
        value = re.findall(r"""["']([^"']+)["']""", value[:MAX_NAME_LENGTH])
    if isinstance(value, list):
        # Of several finish reasons, one that is not a plain stop tells more.
        value = next((item for item in value if item != "stop"), value[0] if value else None)
    if value is None or value == "" or isinstance(value, dict | list):
        return IGNORED
    if field in _COUNTS:
        return IGNORED if value in _NO_VALUE else _count(field, value)
    if field.startswith(UNIT_PREFIX):
        return _quantity(field, value)
    if field == "turns":
        return _turns(str(value))
    if field == "duration_ms":
        number = _number(value)
        return (field, number) if number is not None and 0 <= number <= _MAX_DURATION_MS else IGNORED
    if field in NUMBERS:
        number = _number(value)
        return (field, number) if number is not None and abs(number) <= _MAX_NUMBER else IGNORED
    word = str(value).lower() if isinstance(value, bool) or field in _LOWER_CASE or field in _SWITCHES else str(value)
    if field in _SWITCHES:
        return (field, word in ("true", "1")) if word in ("true", "false", "1", "0") else IGNORED
    return field, clean_name(word, _MAX_DEFINITION_LENGTH if field == "policy_definition" else MAX_NAME_LENGTH)


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and not isinstance(value, bool) else None


def _count(field: str, value: object) -> Field:
    lowest, highest = _RANGES.get(field, (0, MAX_TOKENS))
    number = _number(value)
    if number is not None and number.is_integer() and lowest <= number <= highest:
        return field, int(number)
    # A strange setting is only unknown, but a strange count would corrupt the totals.
    return IGNORED if field in _REQUEST_COUNTS else ("fault", f"{field} is not a whole number from 0 to {highest:,}")


def _quantity(field: str, value: object) -> Field:
    number = _number(value)
    if number is None or not 0 <= number <= MAX_TOKENS:
        return "fault", f"{field.removeprefix(UNIT_PREFIX)} is not a number from 0 to {MAX_TOKENS:,}"
    return (field, int(number) if number.is_integer() else number) if number else IGNORED


def _turns(text: str) -> Field:
    try:
        turns = read_turns(text) if len(text) <= MAX_ARRAY_BYTES else []
    except (msgspec.DecodeError, RecursionError):
        turns = []
    counts: list[float] = []
    for turn in turns:
        turn.model = clean_name(turn.model)
        turn.units = {name: count for name, count in (turn.units or {}).items() if name in UNITS} or None
        counts += [count for count in msgspec.structs.astuple(turn) if isinstance(count, int)]
        counts += (turn.units or {}).values()
    if not 0 < len(turns) <= MAX_TURNS or not all(0 <= count <= MAX_TOKENS for count in counts):
        return "fault", f"turns is not a JSON list of 1 to {MAX_TURNS} objects with counts from 0 to {MAX_TOKENS:,}"
    return "turns", msgspec.json.encode(turns).decode()
