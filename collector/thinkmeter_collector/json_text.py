"""Check and mend JSON before it is parsed. A body can hold millions of anything, so no step loops over its parts."""

import re

from thinkmeter_collector.limits import MAX_JSON_VALUES, TooLarge

_ESCAPED_BACKSLASH, _MASK = b"\\\\", b"\0\0"
_ALL_BUT_QUOTES_AND_COMMAS = bytes(byte for byte in range(256) if byte not in b'",')
_PIECE_BYTES = 2**20
_ANY_SURROGATE = re.compile(rb"\\u[dD]")
_LONE_SURROGATE = re.compile(
    rb"""\\u[dD] (?:
        [89abAB]\w\w (?! \\u[dD][c-fC-F] )                  # a first half with no second
        | (?<! \\u[dD][89abAB]\w\w \\u[dD] ) [c-fC-F]\w\w   # a second half with no first
    )""",
    re.VERBOSE,
)
# Any more are left for the parser to refuse.
_MAX_LONE_SURROGATES = 500_000


def check_value_count(body: bytes) -> None:
    """Raises TooLarge. Values are counted by the commas between them, because each takes memory once parsed."""
    if len(body) <= MAX_JSON_VALUES or body.count(b",") <= MAX_JSON_VALUES:
        return
    marks = body.replace(_ESCAPED_BACKSLASH, b"").replace(b'\\"', b"").translate(None, _ALL_BUT_QUOTES_AND_COMMAS)
    commas = quotes = 0
    for start in range(0, len(marks), _PIECE_BYTES):
        between_quotes = marks[start : start + _PIECE_BYTES].split(b'"')
        outside_strings = between_quotes[quotes % 2 :: 2]
        commas += sum(map(len, outside_strings))
        quotes += len(between_quotes) - 1
        if commas > MAX_JSON_VALUES:
            raise TooLarge(f"A JSON request may hold at most {MAX_JSON_VALUES:,} values")


def without_lone_surrogates(body: bytes) -> bytes:
    """JavaScript writes half a surrogate pair when it cuts a prompt short, which must not cost the whole request."""
    if not _ANY_SURROGATE.search(body):
        return body
    # With escaped backslashes masked, every backslash that is left starts an escape.
    masked = body.replace(_ESCAPED_BACKSLASH, _MASK)
    mended, found = _LONE_SURROGATE.subn(b"?", masked, _MAX_LONE_SURROGATES)
    return mended.replace(_MASK, _ESCAPED_BACKSLASH) if found else body
