"""Encoded attributes to fields, by the names that all senders share and those of one dialect."""

import re
import sys
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache, lru_cache

import msgspec

from thinkmeter.vocabulary import DIGESTS, FIELD_OF, TAG_PREFIX, Digest, digest
from thinkmeter_collector.attributes import IGNORED, Field, checked
from thinkmeter_collector.dialects.dialect import Dialect
from thinkmeter_collector.limits import MAX_DIGEST_VALUES
from thinkmeter_collector.wire import Encoding, Unreadable
from thinkmeter_schema.names import clean_name

DIGEST_PREFIX = "digest."
OTHER_COUNTS = "other_counts"
"""The field of any count of tokens under a name that we do not know."""
_RESOURCE_FIELDS = {
    "service.name": "resource_service",
    "deployment.environment.name": "resource_environment",
    "deployment.environment": "resource_older_environment",
}
_MEANINGS: dict[str, str | Digest] = {**FIELD_OF, **_RESOURCE_FIELDS, **DIGESTS}
_COUNT_NAME = re.compile(r"token|(?<![a-z])toks?(?![a-z])", re.IGNORECASE)
# Settings, speeds and credentials, and the sizes of texts that went to no model.
_NOT_SPENT = re.compile(
    r"max|limit|budget|remaining|window|threshold|tokeniz|expir|oauth|first|latency|duration|time|per.?(?:token|sec)"
    r"|before|after|(?<![a-z])(?:pre|post|result|ms|ttl|id|age|length|price|access|refresh|page|csrf)(?![a-z])",
    re.IGNORECASE,
)


class FieldCache(dict[bytes, Field]):
    """Fields by an attribute's encoded bytes.

    Most attributes recur from span to span, so a span is read by dictionary lookups that never leave C.
    """

    _MAX_ENTRIES = 50_000
    _MAX_ENTRY_BYTES = 400
    _SELDOM_RECUR = frozenset({"response_id", "job", "task_id", "user", "first_token_s"})

    def __init__(self, parse: Callable[[bytes], Field]) -> None:
        self._parse = parse

    def __missing__(self, encoded: bytes) -> Field:
        try:
            field = self._parse(encoded)
        except Unreadable:
            field = "fault", "an attribute cannot be decoded"
        if len(encoded) <= self._MAX_ENTRY_BYTES and field[0] not in self._SELDOM_RECUR:
            if len(self) >= self._MAX_ENTRIES:
                self.clear()
            self[encoded] = field
        return field


@cache
def reader_of(dialect: Dialect, encoding: Encoding) -> Callable[[bytes], Field]:
    meanings = {**_MEANINGS, **dialect.attributes}
    patterns = {name: meaning for name, meaning in dialect.attributes.items() if "*" in name}

    @lru_cache(maxsize=4096)
    def unlisted_meaning(name: str) -> str | Digest:
        if name.startswith(TAG_PREFIX):
            return f"tag.{clean_name(name.removeprefix(TAG_PREFIX))}"
        is_count = _COUNT_NAME.search(name) and not _NOT_SPENT.search(name)
        matches = (meaning for pattern, meaning in patterns.items() if fnmatchcase(name, pattern))
        return next(matches, OTHER_COUNTS if is_count else "")

    def meaning_of(name: str) -> str | Digest:
        if name in meanings:
            return meanings[name]
        # A name of any length must not be kept in the cache.
        return (unlisted_meaning if len(name) < 200 else unlisted_meaning.__wrapped__)(name)

    def read(encoded: bytes) -> Field:
        name, value = encoding.attribute(encoded, meaning_of)
        if value is None or not (meaning := meaning_of(name)):
            return IGNORED
        if not isinstance(meaning, str):
            return DIGEST_PREFIX + name, digested(meaning, value)
        if meaning == OTHER_COUNTS:
            field, count = checked("input_tokens", value)
            return (OTHER_COUNTS, True) if field == "input_tokens" and count else IGNORED
        return checked(sys.intern(meaning), unquoted(value) if dialect.quotes_text else value)

    return FieldCache(read).__getitem__


def digested(read: Digest, value: object) -> dict[str, object]:
    """The checked fields that JSON yields, whether it came as text or as a structure."""
    text = msgspec.json.encode(value).decode() if isinstance(value, dict | list) else value
    if isinstance(text, str) and len(text) > MAX_DIGEST_VALUES and sum(map(text.count, ",[{")) > MAX_DIGEST_VALUES:
        return {}
    fields = [checked(field, found) for field, found in digest(read, text).items()]
    return dict(field for field in fields if field is not IGNORED)


def unquoted(value: object) -> object:
    """Some libraries write each value as JSON."""
    if not (isinstance(value, str) and value.startswith('"')):
        return value
    try:
        return msgspec.json.decode(value)
    except msgspec.DecodeError:
        return value
