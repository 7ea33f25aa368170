"""How attributes are read: the field that each fills, and JSON that is boiled down."""

from collections.abc import Callable
from typing import Any

import msgspec

from thinkmeter.fields import Hints, Span, declared
from thinkmeter.flags import Flag
from thinkmeter.knobs import decode_settings, dig, first_word, read_knobs
from thinkmeter.units import UNITS

Digest = Callable[[str], dict[str, Any]]

TAG_PREFIX = "thinkmeter.tag."
UNIT_PREFIX = "unit."
"""Each billing unit is read as a field of its own, and then gathered into `units`."""

_DECLARED = declared(Span) | declared(Hints)
ATTRIBUTES_OF = {name: field.attributes for name, (_, field) in _DECLARED.items() if field.attributes}
ATTRIBUTES_OF |= {UNIT_PREFIX + name: (f"thinkmeter.usage.{name}", *unit.attributes) for name, unit in UNITS.items()}
FIELD_OF = {attribute: name for name, attributes in ATTRIBUTES_OF.items() for attribute in attributes}
NAME_OF = {name: attributes[0] for name, attributes in ATTRIBUTES_OF.items()}


def _fields_holding(kind: type) -> frozenset[str]:
    return frozenset(
        name for name, (held, field) in _DECLARED.items() if field.attributes and held in (kind, kind | None)
    )


COUNTS, NUMBERS, SWITCHES = _fields_holding(int), _fields_holding(float), _fields_holding(bool)


def invocation_knobs(text: str) -> dict[str, Any]:
    settings = decode_settings(text)
    knobs = read_knobs(settings)
    return {
        "request_model": settings.model if isinstance(settings.model, str) else None,
        "effort": knobs.effort,
        "thinking_level": knobs.thinking_level,
        "budget_tokens": knobs.budget_tokens,
        "max_output_tokens": knobs.max_output_tokens,
        "thinking_type": "disabled" if Flag.THINKING_OFF in knobs.flags else None,
    }


def _unified_thinking(text: str) -> dict[str, Any]:
    thinking = decode_settings(text).thinking
    return {"effort": first_word(thinking), "thinking_type": "disabled" if thinking is False else None}


def _output_parts(text: str) -> dict[str, Any]:
    parts = [part for message in msgspec.json.decode(text) for part in dig(message, "parts") or ()]
    # With content capture off, pydantic-ai keeps a text part's type and leaves out its content.
    return {
        "has_output": any(
            str(part.get("content", "kept")).strip() if part["type"] == "text" else part["type"] in _ANSWER_PARTS
            for part in parts
        )
    }


_ANSWER_PARTS = ("tool_call", "blob", "file", "uri")

# JSON attributes that may hold content. Each is boiled down to a few fields, and the text itself goes no further.
DIGESTS: dict[str, Digest] = {
    "llm.invocation_parameters": invocation_knobs,
    "model_request_parameters": _unified_thinking,
    "gen_ai.output.messages": _output_parts,
}


def digest(read: Digest, text: object) -> dict[str, Any]:
    """The fields that a JSON attribute yields; none if it was redacted, cut short or has another shape."""
    try:
        fields = read(text) if isinstance(text, str) else {}
    except (ValueError, RecursionError, TypeError, LookupError, AttributeError, OverflowError):
        return {}
    return {field: value for field, value in fields.items() if value is not None}
