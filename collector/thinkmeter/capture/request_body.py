"""The settings in a request's body, which is JSON or a form with files."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from thinkmeter.capture.framing import decode
from thinkmeter.knobs import Settings, decode_settings

_FORM_FIELD = re.compile(rb'; name="(model|stream)"\r\n(?:[^\r\n]+\r\n){0,4}\r\n([^\r\n]{1,256})\r\n--')


def read_settings(body: Any) -> Settings:
    try:
        if not isinstance(body, bytes | str):
            return msgspec.convert(body or {}, Settings)
        if isinstance(body, bytes) and body.startswith(b"--"):
            return read_settings(form((name.decode(), value) for name, value in _FORM_FIELD.findall(body)))
        return _settings_in_json(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return Settings()


def _settings_in_json(body: bytes | str) -> Settings:
    try:
        return decode_settings(body)
    except (msgspec.DecodeError, UnicodeError):
        # A prompt that was cut to length can end with half a surrogate pair.
        return msgspec.convert(decode(body), Settings)


def form(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A form's settings, as JSON would have them."""
    texts = {name: value.decode(errors="replace") if isinstance(value, bytes) else value for name, value in fields}
    return {"model": texts.get("model"), "stream": str(texts.get("stream")).lower() == "true"}
