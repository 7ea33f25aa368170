"""Recognise erased names by their digests, and put their stand-ins in their place. The names themselves are gone."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, Self

import msgspec

from thinkmeter.fields import Span
from thinkmeter_schema.names import clean_name
from thinkmeter_schema.rows import hex_trace_id

Dimension = Literal["user", "tenant"]

# Inside other text, a name counts only if it does not begin or end in the middle of one of these.
# Scripts that put no space after a name, from Thai to Chinese, Japanese and Korean, go by single characters.
_WORD = re.compile(r"erased-[0-9a-f]{8}|[^\W_\u0e00-\u109f\u2e80-\ud7af\uf900-\ufaff]+|.", re.DOTALL)
_STAND_IN = re.compile(r"erased-[0-9a-f]{8}(-[0-9a-f]{4})?")
_CUT_ENDING = re.compile(r"…[0-9a-f]{16}$")
# A long name is known by its start, because the text that held it may have been cut.
_KNOWN_BY_CHARACTERS = 64
_COMMON_NAME = re.compile(r".{1,2}|\d{1,5}")


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16, person=b"thinkmeter erase").hexdigest()


def _mention_digest(text: str) -> str:
    return _digest(clean_name(text).lower())


class ErasedName(msgspec.Struct, frozen=True):
    number: int
    """In the order of erasure."""
    dimension: Dimension
    stand_in: str
    digest: str
    mention_digest: str
    length: int
    is_common: bool
    """Such as `42`. In anyone else's task id or tag, it means something else."""

    @classmethod
    def of(cls, dimension: Dimension, name: str, stand_in: str, number: int) -> Self:
        return cls(
            number,
            dimension,
            stand_in,
            _digest(clean_name(name)),
            _mention_digest(name[:_KNOWN_BY_CHARACTERS]),
            len(name),
            bool(_COMMON_NAME.fullmatch(name)),
        )


def _stand_in_for(name: ErasedName, mention: str) -> str:
    """Two task ids that differ only in the letter case of the name stay two."""
    digest = _digest(clean_name(mention))
    is_exact = digest == name.digest or name.length > _KNOWN_BY_CHARACTERS
    return name.stand_in if is_exact else f"{name.stand_in}-{_digest(name.stand_in + digest)[:4]}"


class _Mentions:
    def __init__(self, names: Sequence[ErasedName]) -> None:
        # Of two names that are mentioned alike, the one that was erased first has already replaced the mentions.
        self._names = {name.mention_digest: name for name in sorted(names, key=lambda name: -name.number)}
        self._lengths = sorted({min(name.length, _KNOWN_BY_CHARACTERS) for name in names}, reverse=True)
        self.replace = lru_cache(maxsize=4096)(self._replace)

    def _replace(self, text: str) -> str:
        if not text or not self._names:
            return text
        starts = [word.start() for word in _WORD.finditer(text)]
        edges, pieces, copied_to = {*starts, len(text)}, [], 0
        for start in starts:
            if start >= copied_to and (name := self._name_at(text, start, edges)):
                pieces += [text[copied_to:start], _stand_in_for(name, text[start : start + name.length])]
                cut = _CUT_ENDING.search(text, start + _KNOWN_BY_CHARACTERS)
                copied_to = min(start + name.length, cut.start() if cut else len(text))
        return "".join([*pieces, text[copied_to:]])

    def _name_at(self, text: str, start: int, edges: set[int]) -> ErasedName | None:
        for length in self._lengths:
            may_fit = start + length in edges or length == _KNOWN_BY_CHARACTERS
            if may_fit and (name := self._names.get(_mention_digest(text[start : start + length]))):
                return name
        return None

    def replace_in_tags(self, tags: str) -> str:
        if not tags or not self._names:
            return tags
        before: dict[str, str] = msgspec.json.decode(tags)
        after = {self.replace(name): self.replace(value) for name, value in before.items()}
        return tags if after == before else msgspec.json.encode(after, order="sorted").decode()


class ErasedNames:
    def __init__(self, names: Sequence[ErasedName] = ()) -> None:
        self.names = list(names)
        self._by_digest = {(name.dimension, name.digest): name for name in names}
        self._anywhere = _Mentions([name for name in names if not name.is_common])
        self._in_users = _Mentions([name for name in names if name.dimension == "tenant" and not name.is_common])
        self._in_own_spans = {name: _Mentions([name]) for name in names if name.is_common}

    def find(self, dimension: Dimension, value: str) -> ErasedName | None:
        return self._by_digest.get((dimension, _digest(value))) if value else None

    def to_erase(self, dimension: Dimension, name: str) -> dict[str, ErasedName]:
        """By spelling: the name as it arrives, and as it is stored if earlier erasures have replaced a part of it."""
        label, stand_ins = self.in_label(dimension, clean_name(name)), {known.stand_in for known in self.names}
        stand_in = label if label in stand_ins else f"erased-{secrets.token_hex(4)}"
        stored = {label, self.in_text(name)} - {clean_name(name)}
        spellings = [name, *(text for text in stored if not _STAND_IN.fullmatch(text))]
        return {
            text: self.find(dimension, clean_name(text)) or ErasedName.of(dimension, text, stand_in, len(self.names))
            for text in spellings
        }

    def in_label(self, dimension: Dimension, value: str) -> str:
        """Another tenant, or another user, keeps its name even if the erased one is part of it."""
        if name := self.find(dimension, value):
            return name.stand_in
        return self._in_users.replace(value) if dimension == "user" else value

    def in_text(self, text: str) -> str:
        return self._anywhere.replace(text)

    def in_span(self, span: Span) -> Span:
        """A copy, which equals the span if it held no erased name."""
        renamed = msgspec.structs.replace(span)
        renamed.user, renamed.tenant = self.in_label("user", span.user), self.in_label("tenant", span.tenant)
        _replace_mentions(renamed, self._anywhere, in_task_id=True)
        renamed.response_id, renamed.job = self.in_text(span.response_id), self.in_text(span.job)
        for name in (self.find("user", span.user), self.find("tenant", span.tenant)) if self._in_own_spans else ():
            if name is not None and name.is_common:
                # Not every span of a task names its user, and all must keep one task id.
                _replace_mentions(renamed, self._in_own_spans[name], in_task_id=name.dimension == "tenant")
        return renamed


def _replace_mentions(span: Span, mentions: _Mentions, *, in_task_id: bool) -> None:
    if span.task_id.startswith(hex_trace_id(span.trace_id) or "-"):
        # An outcome of a task that was inferred from a trace: its type is the name of a span.
        span.task_type = mentions.replace(span.task_type) if span.role == "outcome" else span.task_type
    elif in_task_id:
        span.task_id = mentions.replace(span.task_id)
    span.tags = mentions.replace_in_tags(span.tags)
    span.outcome_note, span.name = mentions.replace(span.outcome_note), mentions.replace(span.name)
    span.error_type = mentions.replace(span.error_type)
