"""Small facts about a request or its answer. They travel and are stored as names with commas between them."""

from collections.abc import Iterable
from enum import StrEnum, auto
from functools import lru_cache


class Flag(StrEnum):
    # The request
    BACKGROUND = auto()
    BATCH = auto()
    CHAT_API = auto()
    CONTEXT_SET = auto()
    DISPLAY_OMITTED = auto()
    EFFORT = auto()
    """The level attribute of a call to Google holds an effort, and not a thinking level."""
    LEGACY_CONFLICT = auto()
    LEGACY_EXCLUDE = auto()
    LEGACY_INCLUDE = auto()
    MODE_PRO = auto()
    PASSED_BACK_CHANGED = auto()
    PASSED_BACK_REORDERED = auto()
    REASONING_EXCLUDED = auto()
    STREAMED = auto()
    THINKING_OFF = auto()
    THROUGH_GATEWAY = auto()
    """Our library saw that our gateway passed this call on, so there is a second report of it."""
    TRACED = auto()
    """The application runs other instrumentation, which may report this call too."""
    USAGE_NOT_REQUESTED = auto()
    # The answer
    MEDIA = auto()
    OUTPUT_INFERRED = auto()
    """Whether there was output was told from token counts."""
    PARTIAL_USAGE = auto()
    REFUSAL = auto()
    SEVERAL_MODELS = auto()
    TEXT = auto()
    TOOL_CALL = auto()
    # What bears on the price
    CACHING_UNREPORTED = auto()
    REFUSAL_KIND_UNREPORTED = auto()
    SEARCH_PREVIEW = auto()
    """OpenAI's earlier web search, which has a fee of its own."""
    SERVER_TOOLS = auto()
    """The provider ran tools, so the input count sums several prompts."""
    UNBILLED = auto()
    """The provider reported tokens, and does not charge for them."""
    # Where the answer holds its reasoning
    REASONING_DETAILS = auto()
    REASONING_ENCRYPTED = auto()
    REASONING_FIELD = auto()
    REASONING_IN_CONTENT = auto()
    REASONING_ITEM = auto()
    REASONING_REDACTED = auto()
    REASONING_SUMMARY = auto()
    REASONING_TEXT = auto()
    REASONING_UNKNOWN_TYPE = auto()
    THINKING_BLOCK = auto()


REASONING_SEEN = (
    *(Flag.REASONING_FIELD, Flag.REASONING_IN_CONTENT, Flag.REASONING_TEXT, Flag.REASONING_SUMMARY),
    Flag.THINKING_BLOCK,
)
"""These show that a model reasoned, whether or not it counted the tokens."""


BEAR_ON_PRICE = frozenset(
    {Flag.CACHING_UNREPORTED, Flag.REFUSAL_KIND_UNREPORTED, Flag.SEARCH_PREVIEW, Flag.SERVER_TOOLS, Flag.UNBILLED}
    | {Flag.PARTIAL_USAGE, Flag.SEVERAL_MODELS}
)
"""These are true only of the counts that they came with."""


@lru_cache(maxsize=4096)
def read_flags(text: str) -> frozenset[Flag]:
    """Names that we do not know are left out."""
    names = text.split(",")
    return frozenset(flag for flag in Flag if flag in names)


def write_flags(flags: Iterable[Flag]) -> str:
    return ",".join(sorted(flags))
