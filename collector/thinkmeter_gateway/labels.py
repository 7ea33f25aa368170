"""What a request's headers say of its task."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import unquote

from multidict import CIMultiDictProxy

from thinkmeter.faults import logger
from thinkmeter.policies.rules import SELECTORS
from thinkmeter.vocabulary import NAME_OF, TAG_PREFIX
from thinkmeter_gateway.headers import PREFIX, as_text
from thinkmeter_gateway.rejections import Rejection

_STORED = {
    "task-type": NAME_OF["task_type"],
    "task-id": NAME_OF["task_id"],
    "step": NAME_OF["step"],
    "tenant": NAME_OF["tenant"],
    "team": NAME_OF["team"],
    "user": NAME_OF["user"],
    "policy-id": NAME_OF["policy"],
    "policy-version": NAME_OF["policy_version"],
}
_FOR_POLICY = {"policy-key": "key"} | {name.replace("_", "-"): name for name in SELECTORS if name != "task_type"}
_TAG = "tag-"
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-([0-9a-f]{16})-")


@dataclass(slots=True)
class Labels:
    stamp: dict[str, str] = field(default_factory=dict)
    """Span attributes to write on every call."""
    outcome: str | None = None
    wants_policy: bool = False
    for_policy: dict[str, str] = field(default_factory=dict)
    """Further arguments of `resolve()`."""
    trace_id: int = 0
    parent_id: int = 0


def read_labels(headers: CIMultiDictProxy[str], fixed: Mapping[str, str]) -> Labels:
    """`fixed` is what the caller's token says, which stands. Raises a Rejection."""
    labels = Labels()
    for name, value in _ours(headers).items():
        if name in _STORED:
            labels.stamp[_STORED[name]] = value
        elif name.startswith(_TAG) and name != _TAG:
            labels.stamp[TAG_PREFIX + name.removeprefix(_TAG)] = value
        elif name in _FOR_POLICY:
            labels.for_policy[_FOR_POLICY[name]] = value
        elif name == "outcome":
            labels.outcome = _one_of(value, "Thinkmeter-Outcome", ("success", "failure"))
        elif name == "policy":
            labels.wants_policy = _one_of(value, "Thinkmeter-Policy", ("apply", "off")) == "apply"
        elif name != "token":
            _warn_once_of(name[:40])
    labels.stamp.update({NAME_OF[name]: value for name, value in fixed.items()})
    if parent := _TRACEPARENT.match(headers.get("traceparent", "")):
        labels.trace_id, labels.parent_id = int(parent[1], 16), int(parent[2], 16)
    return labels


@lru_cache(maxsize=256)
def _warn_once_of(name: str) -> None:
    logger.warning("The gateway does not know the header %s, and ignores it", (PREFIX + name).title())


def _ours(headers: CIMultiDictProxy[str]) -> dict[str, str]:
    """By the rest of their names, in lower case. One that is empty says nothing."""
    found: dict[str, str] = {}
    for name, sent in headers.items():
        value = _decoded(sent) if name.lower().startswith(PREFIX) else ""
        if value and found.setdefault(name.lower().removeprefix(PREFIX), value) != value:
            raise Rejection(400, "bad_header", f"the header {name.title()} is given twice, with different values")
    return found


def _decoded(sent: str) -> str:
    """Most languages can send other scripts only with percent signs."""
    value = sent if sent.isascii() else as_text(sent)
    if "%" in value:
        with suppress(UnicodeDecodeError):
            value = unquote(value, errors="strict")
    return value.strip()


def _one_of(value: str, header: str, choices: tuple[str, ...]) -> str:
    if value.lower() not in choices:
        raise Rejection(400, "bad_header", f"the header {header} must be {' or '.join(choices)}")
    return value.lower()
