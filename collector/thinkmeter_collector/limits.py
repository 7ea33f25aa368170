"""What one request may hold. Each limit is far above real use; docs/limits.md lists them for users."""

from thinkmeter_schema.rows import MAX_COST_PICO

MAX_BODY_BYTES = 64 * 2**20
"""Before and after decompression."""
MAX_SPANS_PER_REQUEST = 100_000
MAX_NAME_LENGTH = 256
"""A longer name is cut, and ends in a digest of the whole so that it stays distinct."""
MAX_TAGS = 20
MAX_TOKENS = 1_000_000_000
MAX_CALL_COST_USD = MAX_COST_PICO // 10**12
MAX_FUTURE_S = 24 * 3600


class Malformed(ValueError):
    """The whole request cannot be read."""


class TooLarge(ValueError):
    pass


class InvalidSpan(ValueError):
    """One span cannot be right. The message names the kind of fault and never quotes a value."""
