"""What figures can be grouped and filtered by."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.terms import TERMS
from thinkmeter_schema.store.connection import literal


class Dimension(NamedTuple):
    label: str
    help: str
    values: tuple[str, ...] = ()
    """As a filter takes them, if there are only these."""


TIME_DIMENSIONS = ("minute", "hour", "day", "month")
DIMENSIONS = {
    "service": Dimension("Service", "The application that made the call."),
    "environment": Dimension(
        "Environment",
        "Where the application runs, such as production or staging. The environment replay is left out unless you "
        "filter or group by environment.",
    ),
    "operation": Dimension(
        "Operation",
        "The kind of call. Chat and realtime calls are the calls for text.",
        (
            *("chat", "realtime", "embeddings", "rerank", "image_generation", "image_edit", "transcription"),
            *("speech", "ocr", "unknown"),
        ),
    ),
    "provider": Dimension("Provider", "The company that bills the call."),
    "account": Dimension("Account", "Your organisation or project at the provider."),
    "model": Dimension("Model", "The model that answered or, if that is not known, the one that was asked for."),
    "tier": Dimension("Service tier", "The provider's class of speed and price that served the call, such as flex."),
    "effort": Dimension("Effort", "The request's effort setting, as it was sent. Level covers all providers."),
    "thinking_level": Dimension("Thinking level", "Gemini's own setting, as it was sent. Level covers all providers."),
    "level": Dimension(
        "Level",
        "How much reasoning the call asked for, on one scale for all providers. It is the effort, else the thinking "
        'level, else a band of the token budget, else "off" or "default". Only calls for text have one.',
    ),
    "policy": Dimension(
        "Policy",
        "A named set of settings for calls, such as the model, the level and the cap. A call that has none goes "
        "under its task type.",
    ),
    "policy_version": Dimension(
        "Policy version", "The name of one state of a policy. Each change gets a new one, so that two can be compared."
    ),
    "task_type": Dimension("Task type", "The kind of work that a task does, as the application names it."),
    "step": Dimension("Step", "The named part of a task in which the call was made. Of nested steps, the innermost."),
    "tenant": Dimension("Tenant", "Your customer: the one that the task was done for."),
    "team": Dimension("Team", "The group in your own organisation that pays for the task."),
    "user": Dimension("User", "The person that the task was done for."),
    "finish": Dimension(
        "Finish",
        f"How the call ended. {TERMS['Incomplete']}",
        ("completed", "incomplete", "timeout", "cancelled", "error", "pending"),
    ),
    "incomplete_reason": Dimension(
        "Incomplete reason",
        f"Why an answer stopped before its end. {TERMS['Cut off']}",
        ("max_tokens", "context_window", "content_filter", "other"),
    ),
    "waste": Dimension(
        "Cause of waste",
        "Why the call was wasted. One that is both cut off and empty counts as empty.",
        ("empty", "cut_off", "timeout", "cancelled"),
    ),
    "cost_source": Dimension(
        "Price source",
        "Where the cost comes from: the provider's own figure, your contract, the public price list, an estimate, "
        "or a part of the usage, which gives a lower bound.",
        ("reported", "contract", "list", "estimate", "partial"),
    ),
    "instrumentation": Dimension("Instrumentation", "The library, gateway or import that reported the call."),
}
TAG_PREFIX = "tag."

LEVELS = (
    *("off", "none", "minimal", "budget 0-2k", "low", "budget 2k-8k", "medium", "budget 8k-32k", "high"),
    *("budget 32k+", "xhigh", "max", "default"),
)
"""From least reasoning to most."""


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
