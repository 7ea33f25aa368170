"""What figures can be grouped and filtered by."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.store.connection import literal

TIME_DIMENSIONS = ("minute", "hour", "day", "month")
DIMENSIONS = {
    "service": "The application that made the call.",
    "environment": "Such as production or staging. `replay` is left out unless you filter or group by environment.",
    "operation": "The kind of call: `chat`, `realtime`, `embeddings`, `rerank`, `image_generation`, `image_edit`, "
    "`transcription`, `speech`, `ocr` or `unknown`.",
    "provider": "Who bills the call.",
    "account": "The provider's organisation or project.",
    "model": "The model that answered, else the one requested.",
    "tier": "The service tier served.",
    "effort": "The reasoning effort sent.",
    "thinking_level": "Gemini's thinking level, as sent.",
    "level": "How much reasoning was asked for, on one scale for all providers: the effort, else the thinking level, "
    "else a band of the budget, else `off` or `default`. A call that generates no text has none.",
    "policy": "The reasoning policy; by default the task type.",
    "policy_version": "The policy's version.",
    "task_type": "The kind of business task.",
    "step": "The innermost nested task.",
    "tenant": "The customer that the task was for.",
    "team": "The team that pays.",
    "user": "The end user.",
    "finish": "`completed`, `incomplete`, `timeout`, `cancelled`, `error` or `pending`.",
    "incomplete_reason": "`max_tokens`, `context_window`, `content_filter` or `other`.",
    "waste": "Why the spend was wasted: `empty`, `cut_off`, `timeout` or `cancelled`.",
    "cost_source": "`reported`, `contract`, `list`, `estimate` or `partial`.",
    "instrumentation": "The library that reported the call.",
}
TAG_PREFIX = "tag."

LEVELS = (
    *("off", "none", "minimal", "budget 0-2k", "low", "budget 2k-8k", "medium", "budget 8k-32k", "high"),
    *("budget 32k+", "xhigh", "max", "default"),
)
"""From least thinking to most."""


def level_order(level: str | None) -> tuple[int, str]:
    return LEVELS.index(level) if level in LEVELS else len(LEVELS), level or ""


# A series has a character that is not a hexadecimal digit, which tells `draft9` from a hash.
_NUMBERED = re.compile(
    r"(?:version[-_ ]?|v)?(?P<series>|[a-f]*[^\da-f]\D*)(?P<numbers>\d+(?:[-_.:/t ]\d+)*)"
    r"(?P<rest>|[a-z]|[-+_ .].*|(?:alpha|beta|dev|pre|rc)\d*)",
    re.ASCII,
)
# Either the day or the month may come first.
_YEAR_LAST = re.compile(r"\d\d?[-./]\d\d?[-./]20\d\d")
# A hash can look like a number with a letter after it, and one short hash in 27 has only digits. A date is no hash.
_HASH = re.compile(r"\b(?!20\d\d[01]\d[0-3]\d)(?:\d{7,8}|\d{6,}[a-f])\b")
_PREVIEW = re.compile(r"[-_ .]?(alpha|beta|dev|pre|rc)")


class VersionOrder(NamedTuple):
    series: str
    """What stands before the numbers. Only versions of one series have an order, and any other name is its own."""
    numbers: str = ""
    is_released: bool = True
    rest: str = ""


def version_order(version: str) -> VersionOrder:
    """So that 10 comes after 9, v1.10 after 1.2, and 2.0 after 2.0-rc1. A commit's hash has no numbers to go by."""
    found = _NUMBERED.fullmatch(version.lower())
    if found is None or _YEAR_LAST.fullmatch(found["numbers"]) or _HASH.match(found.string, found.start("numbers")):
        return VersionOrder(f"named {version}")
    numbers = ".".join(re.findall(r"\d+", found["numbers"]))
    series = f"numbered {found['series']}"
    return VersionOrder(series, _padded(numbers), not _PREVIEW.match(found["rest"]), _padded(found["rest"]))


def _padded(text: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), text)


def is_dimension(name: str) -> bool:
    return name in DIMENSIONS or name in TIME_DIMENSIONS or bool(re.fullmatch(r"tag\..+", name))


def unknown(what: str, name: str, known: Iterable[str]) -> Invalid:
    names = list(known)
    close = get_close_matches(name, names, 1)
    return Invalid(f"Unknown {what} {name!r}. " + (f"Did you mean {close[0]}?" if close else f"Use {', '.join(names)}"))


def check_dimension(name: str) -> None:
    if not is_dimension(name):
        raise unknown("dimension", name, [*TIME_DIMENSIONS, *DIMENSIONS, "tag.<name>"])


def column(name: str) -> str:
    """The SQL for a dimension other than time."""
    if name.startswith(TAG_PREFIX):
        return f"JSONExtractString(tags, {literal(name.removeprefix(TAG_PREFIX))})"
    check_dimension(name)
    return name
