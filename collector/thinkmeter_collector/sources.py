"""`[[sources]]` in the config: which of a user's own attributes or columns fill which field."""

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, get_args

import msgspec
from pydantic import field_validator

from thinkmeter.files import Section
from thinkmeter.knobs import dig
from thinkmeter_collector.attributes import IGNORED, Field, checked
from thinkmeter_collector.limits import MAX_ARRAY_BYTES
from thinkmeter_collector.reading import FieldCache, unquoted
from thinkmeter_collector.wire import Encoding, Fields
from thinkmeter_schema.names import clean_name

Label = Literal[
    "tenant", "team", "user", "environment", "account", "task_id", "task_type", "step", "policy", "policy_version"
]
OfCall = Literal[
    "provider", "model", "response_id", "effort", "input_tokens", "cache_read_tokens", "cache_write_tokens",
    "output_tokens", "reasoning_tokens",
]  # fmt: skip
Rules = tuple[tuple[str, str], ...]
"""Pairs of a field and an attribute. For each field, the first attribute that has a value stands."""
_LABELS = frozenset(get_args(Label))


class Source(Section):
    service: str | None = None
    """The entry is for this service alone."""
    instrumentation: str | None = None
    """The entry is for instrumentations whose name starts with this."""
    attributes: dict[Literal[Label, OfCall], list[str]] = {}
    """For a field, the attribute or imported column that gives it, or a list of them to try in order."""
    tags: dict[str, list[str]] = {}
    """The same for tags."""
    gateway: bool = False
    """The source stands between applications and providers, so an application's report of its call counts once."""

    @field_validator("attributes", "tags", mode="before")
    @classmethod
    def _one_or_several(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        return {field: [names] if isinstance(names, str) else names for field, names in table.items()}

    def is_for(self, service: str, instrumentation: str) -> bool:
        return self.service in (None, service) and instrumentation.startswith(self.instrumentation or "")


class AttributeMapping(NamedTuple):
    rules: Rules
    is_gateway: bool

    def of_attributes(self, attributes: Iterable[bytes], encoding: Encoding) -> Fields:
        return self.of_values(dict(map(_reader(self.rules, encoding), attributes)))

    def of_values(self, values: Mapping[str, Any]) -> Fields:
        """The fields that these attributes or columns give, checked."""
        mapped: Fields = {}
        for field, name in self.rules:
            if field not in mapped and (found := checked(field, _look_up(values, name))) is not IGNORED:
                mapped[found[0]] = found[1]
        return mapped

    @staticmethod
    def apply(mapped: Fields, fields: Fields, service: str) -> None:
        """A label that the application set with our own attribute stays."""
        for field, value in mapped.items():
            if field not in fields or not (field in _LABELS or field.startswith("tag.")):
                fields[field] = value
        if "task_id" in mapped:
            fields.setdefault("task_type", service or "unnamed")


def mapping_for(sources: Sequence[Source], service: str, instrumentation: str) -> AttributeMapping | None:
    """An entry for one source comes before one for all."""
    if not (own := [source for source in sources if source.is_for(service, instrumentation)]):
        return None
    own.sort(key=lambda source: (source.service is None) + (source.instrumentation is None))
    rules: list[tuple[str, str]] = []
    for source in own:
        rules += [(field, name) for field, names in source.attributes.items() for name in names]
        rules += [(f"tag.{clean_name(tag)}", name) for tag, names in source.tags.items() for name in names]
    return AttributeMapping(tuple(rules), any(source.gateway for source in own))


@cache
def splits_of(name: str) -> list[tuple[str, list[str]]]:
    """A name can lead into JSON, as `metadata.team` does. These are the attributes and paths that it can mean."""
    parts = name.split(".")
    return [(".".join(parts[:length]), parts[length:]) for length in range(len(parts), 0, -1)]


@cache
def _reader(rules: Rules, encoding: Encoding) -> Callable[[bytes], Field]:
    wanted = {attribute for _, name in rules for attribute, _ in splits_of(name)}

    def read(encoded: bytes) -> Field:
        name, value = encoding.attribute(encoded, wanted.__contains__)
        return (name, value) if name in wanted else IGNORED

    return FieldCache(read).__getitem__


def _look_up(values: Mapping[str, Any], name: str) -> Any:
    for attribute, path in splits_of(name):
        value = values.get(attribute)
        if (found := dig(structure(value), *path) if path else unquoted(value)) not in (None, ""):
            return found
    return None


def structure(value: Any) -> Any:
    """An object, which may have come as JSON or as Python's own text for it."""
    if not isinstance(value, str) or not value.startswith("{"):
        return value
    try:
        if value.startswith("{'") and len(value) <= MAX_ARRAY_BYTES:
            # Through JSON, which has none of the values that we could not store.
            value = msgspec.json.encode(ast.literal_eval(value))
        return msgspec.json.decode(value)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, OverflowError):
        return None
