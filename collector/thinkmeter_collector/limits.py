"""What one request may hold. Each limit is far above real use; docs/limits.md lists them for users."""

from dataclasses import dataclass
from typing import Literal

from thinkmeter_schema.rows import MAX_COST_PICO

MAX_BODY_BYTES = 64 * 2**20
"""Before and after decompression."""
MAX_SPANS_PER_REQUEST = 100_000
MAX_ATTRIBUTES_PER_REQUEST = 4_000_000
MAX_MODELS_PER_REQUEST = 2000
"""Looking for the price of a model that is new to us takes as long as reading a hundred spans."""
MAX_ATTRIBUTES_PER_SPAN = 100_000
"""Also of one resource or event."""
MAX_PROTOBUF_FIELDS = 250_000
"""In one message of more than 4 MiB."""
MAX_JSON_VALUES = 4_000_000
MAX_ARRAY_BYTES = 64 * 2**10
"""An attribute that holds a larger array or map is ignored. Of a smaller one, MAX_ARRAY_VALUES are looked at."""
MAX_ARRAY_VALUES = 128
MAX_VALUE_DEPTH = 6
MAX_EVENTS = 8
"""Only the last events of a span are looked at."""
MAX_DIGEST_VALUES = 200_000
"""JSON inside an attribute is not read if it could hold more values."""
MAX_IMPORTED_ROWS = 20_000_000
MAX_TAGS = 20
MAX_UNREAD_NAMES = 40
MAX_TOKENS = 1_000_000_000
MAX_CALL_COST_USD = MAX_COST_PICO // 10**12
MAX_FUTURE_S = 24 * 3600


class Malformed(ValueError):
    """The whole request cannot be read."""


class TooLarge(Exception):
    """The whole request is past a limit. Not a ValueError, which decoders take for a fault of one span."""


@dataclass(frozen=True)
class Limits:
    body_bytes: int = MAX_BODY_BYTES
    spans: int = MAX_SPANS_PER_REQUEST
    """Or log records. Resources and scopes have the same limit, because a sender may give each span its own."""
    attributes: int = MAX_ATTRIBUTES_PER_REQUEST
    models: int = MAX_MODELS_PER_REQUEST


FULL_LIMITS = Limits()


class Tally:
    """Counts the parts of one request as it is read, and raises TooLarge at the first limit that is passed."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._parts = {"resources": 0, "scopes": 0, "spans": 0}
        self._attributes = 0
        self._models: set[tuple[str, str, str]] = set()

    def add(self, part: Literal["resources", "scopes", "spans"], count: int) -> None:
        self._parts[part] += count
        if self._parts[part] > self._limits.spans:
            raise TooLarge(f"A request may hold at most {self._limits.spans:,} {part}")

    def add_attributes(self, count: int) -> None:
        self._attributes += count
        if count > MAX_ATTRIBUTES_PER_SPAN:
            raise TooLarge(f"A span, resource or event may hold at most {MAX_ATTRIBUTES_PER_SPAN:,} attributes")
        if self._attributes > self._limits.attributes:
            raise TooLarge(f"A request may hold at most {self._limits.attributes:,} attributes")

    def add_model(self, provider: str, requested: str, served: str) -> None:
        self._models.add((provider, requested, served))
        if len(self._models) > self._limits.models:
            raise TooLarge(f"A request may name at most {self._limits.models:,} different models")


class InvalidSpan(ValueError):
    """One span cannot be right. The message names the kind of fault and never quotes a value."""
