"""The shapes of answers, for OpenAPI. A route declares its own with `responses=answers(SomeStruct)`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Generic, TypeVar

import msgspec
from fastapi import FastAPI

from thinkmeter.fields import Work
from thinkmeter_schema.reads.presenting import presented_type
from thinkmeter_schema.rows import StoredRow

Item = TypeVar("Item")
Schema = dict[str, Any]
Responses = dict[int | str, dict[str, Any]]
_PREFIX = "#/components/schemas/"
_components: dict[str, Schema] = {}


class Rows(msgspec.Struct, Generic[Item]):
    rows: list[Item]


class Done(msgspec.Struct):
    """An empty object."""


class Problem(msgspec.Struct):
    detail: str


class Caveats(msgspec.Struct, omit_defaults=True):
    """With `settled=true`, how fresh the answer is. And, if it leaves out expired calls, from when it is whole."""

    as_of: datetime | None = None
    pending_spans: int | None = None
    detail_since: datetime | None = None
    warning: str | None = None


def answers(*parts: Any, status: int | str = 200, about: str = "The answer") -> Responses:
    """A JSON object with the fields of each of these structs or dataclasses. Of two with one name, the later stands."""
    properties: Schema = {}
    required: list[str] = []
    for part in parts:
        schema = _schema_of(part)
        if "properties" not in schema:
            return {status: {"description": about, "content": {"application/json": {"schema": schema}}}}
        properties |= schema["properties"]
        required += [name for name in schema.get("required", ()) if name not in required]
    whole = {"type": "object", "properties": properties, "required": required}
    return {status: {"description": about, "content": {"application/json": {"schema": whole}}}}


def files(*media_types: str) -> Responses:
    """For a route with `response_class=Response` that answers with something other than JSON."""
    return {200: {"description": "The file", "content": {media_type: {} for media_type in media_types}}}


def publish_schemas(app: FastAPI) -> None:
    """Add the components that the routes' answers refer to."""
    describe = app.openapi

    def describe_with_components() -> Schema:
        document = describe()
        document.setdefault("components", {}).setdefault("schemas", {}).update(_components)
        return document

    app.openapi = describe_with_components  # type: ignore[method-assign]


def _schema_of(kind: Any) -> Schema:
    (schema,), components = msgspec.json.schema_components([kind], ref_template=_PREFIX + "{name}")
    # Stored rows are sent as they are presented, and not as they are declared.
    stored = [one for one in (*_subclasses(Work), *_subclasses(StoredRow)) if one.__name__ in components]
    _, presented = msgspec.json.schema_components(map(presented_type, stored), ref_template=_PREFIX + "{name}")
    components |= presented
    if "$ref" in schema:
        schema = components.pop(schema["$ref"].removeprefix(_PREFIX))
    for name, component in components.items():
        if _components.setdefault(name, component) != component:
            raise TypeError(f"Two types in answers are both named {name}")
    return schema


def _subclasses(base: type[Item]) -> Iterator[type[Item]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
