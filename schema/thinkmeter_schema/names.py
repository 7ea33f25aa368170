"""Names and ids as they are stored."""

import hashlib
import re

MAX_NAME_LENGTH = 256
"""A longer name is cut, and ends in a digest of the whole so that it stays distinct."""
_CUT_ENDING_LENGTH = 17
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f]")


def clean_name(text: str, limit: int = MAX_NAME_LENGTH) -> str:
    if len(text) > limit:
        text = f"{text[: limit - _CUT_ENDING_LENGTH]}…{hashlib.blake2b(text.encode(), digest_size=8).hexdigest()}"
    return text if text.isprintable() else _CONTROL_CHARACTERS.sub(" ", text)
