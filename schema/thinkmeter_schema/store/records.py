"""Small JSON documents by kind and key, for state that must outlive the process."""

import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

import msgspec

from thinkmeter_schema.store.connection import Store, literal

Document = TypeVar("Document")
Change = tuple[str, str, str]


def commit(store: Store, changes: list[Change]) -> None:
    """In one insert, so that all are stored or none."""
    store.insert("records", ("kind", "key", "body"), changes)


class Records(Generic[Document]):
    def __init__(self, store: Store, kind: str, document_type: type[Document]) -> None:
        self._store, self._kind = store, kind
        self._decode = msgspec.json.Decoder(document_type).decode

    def put(self, key: str, document: Document | None) -> None:
        """None deletes the key."""
        self.put_all({key: document})

    def put_all(self, documents: Mapping[str, Document | None]) -> None:
        commit(self._store, self.changes(documents))

    def changes(self, documents: Mapping[str, Document | None]) -> list[Change]:
        return [
            (self._kind, key, "" if document is None else msgspec.json.encode(document).decode())
            for key, document in documents.items()
        ]

    def get(self, key: str) -> Document | None:
        return self._read(f"key = {literal(key)}", "").get(key)

    def all(self, prefix: str = "", *, last: int | None = None) -> dict[str, Document]:
        """By key, highest first."""
        return self._read(f"startsWith(key, {literal(prefix)})", "" if last is None else f"LIMIT {last}")

    def during(self, start: datetime, end: datetime) -> dict[str, Document]:
        """Of documents under a `time_key`. Both ends are included, and the newest is first."""
        return self._read(f"key >= {literal(_sortable(start))} AND key < {literal(_sortable(end) + '~')}", "")

    def _read(self, condition: str, limit: str) -> dict[str, Document]:
        rows = self._store.rows(
            f"SELECT key, argMax(body, version) AS latest FROM records WHERE kind = {literal(self._kind)} "
            f"AND {condition} GROUP BY key HAVING latest != '' ORDER BY key DESC {limit}"
        )
        return {key: self._decode(body) for key, body in rows}


def time_key(at: datetime) -> str:
    """A unique key that sorts by time."""
    return f"{_sortable(at)}-{uuid.uuid4().hex[:8]}"


def _sortable(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y%m%dT%H%M%S%f}"


class AuditEntry(msgspec.Struct):
    at: datetime
    by: str
    action: str
    details: dict[str, Any]


def audit(store: Store, by: str, action: str, **details: Any) -> None:
    commit(store, audit_changes(store, by, action, **details))


def audit_changes(store: Store, by: str, action: str, **details: Any) -> list[Change]:
    now = datetime.now(UTC)
    return Records(store, "audit", AuditEntry).changes({time_key(now): AuditEntry(now, by, action, details)})


def audit_trail(store: Store, last: int | None = None) -> list[AuditEntry]:
    return list(Records(store, "audit", AuditEntry).all(last=last).values())
