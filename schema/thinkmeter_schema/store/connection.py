"""Connections to ClickHouse, embedded or on a server. Both run the same SQL."""

import io
import re
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import date, datetime
from pathlib import Path
from queue import Empty, LifoQueue
from typing import Any
from zoneinfo import ZoneInfo

import clickhouse_connect
import msgspec
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, DatabaseError
from filelock import FileLock, Timeout

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.rows import encode_rows
from thinkmeter_schema.store import settings
from thinkmeter_schema.store.address import PERCENT_ENCODE, read_address
from thinkmeter_schema.store.erased_names import ErasedNames
from thinkmeter_schema.store.failures import Code, explained
from thinkmeter_schema.store.grants import needed_grants

_ROWS = "JSONCompactEachRow"
_ANSWER_TIMEOUT_S = 3600
# How long a server keeps the temporary tables of a session that is idle, or whose process has died.
_SESSION_TIMEOUT_S = 600
_DATABASE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_decode_rows = msgspec.json.Decoder().decode_lines


def literal(value: object) -> str:
    """A value as SQL. Text stays text whatever it holds."""
    if isinstance(value, str | date):
        return "'" + str(value).replace("\\", "\\\\").replace("'", "\\'").replace("\0", "\\0") + "'"
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, Iterable):
        return "(" + (", ".join(map(literal, value)) or "NULL") + ")"
    raise TypeError(f"No SQL literal for {type(value).__name__}")


class Session:
    """One connection. Not for use by two threads at once."""

    def __init__(self, client: Client, folder: Path | None) -> None:
        self._client, self._folder = client, folder

    def run(self, sql: str) -> None:
        with explained(self._folder):
            self._client.command(sql)

    def stage(self, table: str, select: str) -> None:
        """Keep a result in memory, as a temporary table. The session must be a pinned one."""
        self.run(f"CREATE OR REPLACE TEMPORARY TABLE {table} ENGINE = Memory AS {select}")

    def raw(self, sql: str, form: str = _ROWS) -> bytes:
        with explained(self._folder):
            return self._client.raw_query(sql, fmt=form)

    def rows(self, sql: str) -> list[list[Any]]:
        return _decode_rows(self.raw(sql))

    def objects(self, sql: str) -> list[dict[str, Any]]:
        return _decode_rows(self.raw(sql, "JSONEachRow"))

    def value(self, sql: str) -> Any:
        return self.rows(sql)[0][0]

    def holds(self, grant: str) -> bool:
        with explained(self._folder):
            return self._client.command(f"CHECK GRANT {grant}") == 1

    def insert(self, table: str, columns: Sequence[str], rows: Iterable[object]) -> None:
        self.insert_encoded(table, columns, encode_rows(rows))

    def insert_encoded(
        self, table: str, columns: Sequence[str] | None, rows: bytes | io.IOBase, form: str = _ROWS
    ) -> None:
        if rows:
            with explained(self._folder):
                self._client.raw_insert(table, columns, rows, fmt=form)  # type: ignore[arg-type]

    def close(self) -> None:
        if self._client.get_client_setting("session_id"):
            # Under the session's usual id, these statements would end those of a successor.
            self._client.set_client_setting("query_id", uuid.uuid4().hex)
            # The server would hold their memory until the session expired.
            with suppress(ClickHouseError, OSError):
                for (table,) in _decode_rows(self._client.raw_query("SHOW TEMPORARY TABLES", fmt=_ROWS)):
                    self._client.command(f"DROP TEMPORARY TABLE {table}")
        self._client.close()


class Store:
    def __init__(
        self,
        *,
        path: Path | None = None,
        url: str | None = None,
        database: str | None = None,
        cluster: str | None = None,
        zone: ZoneInfo | None = None,
    ) -> None:
        self.zone = zone or ZoneInfo("UTC")
        self.cluster = cluster
        self.detail_since: datetime | None = None
        """Retention has dropped the calls before this time, and only their rollups remain."""
        self.erased = ErasedNames()
        self.adding_spans = threading.Lock()
        """Held from reading `erased` until the spans are stored."""
        self.is_shared = path is None
        self._folder = path
        self._address = read_address(url or "") if path is None else None
        self.database = database or (self._address.database if self._address else "") or "thinkmeter"
        if not _DATABASE_NAME.fullmatch(self.database):
            raise Invalid(f"The database's name may hold only letters, digits and _, not {self.database!r}")
        self._idle: LifoQueue[Session] = LifoQueue()
        with ExitStack() as held:
            if path is not None:
                held.callback(_lock(path, self.database).release)
            # Held for the store's life: the embedded engine stops with its last connection.
            first = Session(self._connect("system", {}), path)
            held.callback(first.close)
            rows = first.objects("SELECT name, value, min, max, readonly FROM system.settings")
            self._known_settings = {row["name"]: settings.ServerSetting(**row) for row in rows}
            self._settings = settings.for_connections(self._known_settings, on_cluster=bool(cluster))
            if self.is_shared:
                self._check_grants(first)
            first.run(f"CREATE DATABASE IF NOT EXISTS {self.database}{self.on_cluster}")
            self._held = held.pop_all()

    @property
    def on_cluster(self) -> str:
        return f" ON CLUSTER {literal(self.cluster)}" if self.cluster else ""

    @property
    def max_statement_bytes(self) -> int:
        return int(self._settings.get("max_query_size") or self._known_settings["max_query_size"].value)

    def settings_clause(self, **wanted: int | str) -> str:
        """Limits or tuning to end one statement with, as far as the server allows them. It may be empty."""
        allowed = settings.allowed(wanted, self._known_settings)
        pairs = ", ".join(f"{name} = {literal(value)}" for name, value in allowed.items())
        return f" SETTINGS {pairs}" if pairs else ""

    def _check_grants(self, session: Session) -> None:
        """All of them at the start, and not one by one as a migration or an erasure comes to need them."""
        needed = needed_grants(self.database, on_cluster=bool(self.cluster))
        if missing := [grant for grant in needed if not session.holds(grant)]:
            raise Invalid(f"The ClickHouse user lacks these grants: {'; '.join(missing)}")

    def _connect(self, database: str, chosen: Mapping[str, str]) -> Client:
        with explained(self._folder):
            if self._address is None:
                path = f"{self._folder}/clickhouse"
                return clickhouse_connect.get_client(
                    interface="chdb", path=path, database=database, settings=dict(chosen)
                )
            try:
                return clickhouse_connect.get_client(
                    dsn=self._address.url,
                    # The client ignores the scheme, and would send the password in the clear on all but two ports.
                    interface=self._address.scheme,
                    database=database,
                    settings=dict(chosen),
                    # ClickHouse Cloud, and a load balancer that is told to, send one tag's requests to one node.
                    headers={"X-ClickHouse-Replica-Tag": self.database},
                    # A server's session stays locked while a statement runs, even once its connection is cut.
                    autogenerate_session_id=False,
                    send_receive_timeout=_ANSWER_TIMEOUT_S,
                )
            except TypeError:
                # The client takes the address's options as its arguments. An unknown one may be part of a password.
                raise Invalid(f"The address has an unknown option after its ?. {PERCENT_ENCODE}") from None

    def pinned_session(self, name: str) -> Session:
        """For work that keeps temporary tables. The caller closes it, and opens another after a failure.

        On a server, each statement runs on the node that holds the session or fails, as it does once the session has
        been idle for too long. A statement that an earlier session of this name left running on that node has ended
        by the time this returns. So two sessions of one name must not be in use at once.
        """
        client = self._connect(self.database, self._settings)
        if self.is_shared:
            with ExitStack() as on_failure, explained(self._folder):
                on_failure.callback(client.close)
                _pin(client, f"thinkmeter-{self.database}-{name}")
                on_failure.pop_all()
        return Session(client, self._folder)

    @contextmanager
    def session(self) -> Iterator[Session]:
        """A pooled connection. It keeps nothing between statements, so a failure cannot spoil it."""
        try:
            session = self._idle.get_nowait()
        except Empty:
            session = Session(self._connect(self.database, self._settings), self._folder)
        try:
            yield session
        finally:
            self._idle.put(session)

    def run(self, sql: str) -> None:
        with self.session() as session:
            session.run(sql)

    def rows(self, sql: str) -> list[list[Any]]:
        with self.session() as session:
            return session.rows(sql)

    def objects(self, sql: str) -> list[dict[str, Any]]:
        with self.session() as session:
            return session.objects(sql)

    def value(self, sql: str) -> Any:
        return self.rows(sql)[0][0]

    def insert(self, table: str, columns: Sequence[str], rows: Iterable[object]) -> None:
        with self.session() as session:
            session.insert(table, columns, rows)

    def delete(self, table: str, condition: str) -> None:
        """Rewrites the parts that hold such rows, and waits for every replica to have done so."""
        self.run(f"ALTER TABLE {table} DELETE WHERE {condition}")

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()
        self._held.close()


def _pin(client: Client, query_id: str) -> None:
    client.set_client_setting("session_id", uuid.uuid4().hex)
    # With replace_running_query, a statement first ends any other that has its id, and waits for that.
    client.set_client_setting("query_id", query_id)
    try:
        client.command("SELECT 1", settings={"session_timeout": _SESSION_TIMEOUT_S})
        client.set_client_setting("session_timeout", _SESSION_TIMEOUT_S)
    except DatabaseError as error:
        if error.code != Code.INVALID_SESSION_TIMEOUT:
            raise
        # The server's maximum is lower, so its default has to do.
        client.command("SELECT 1")
    # Otherwise a node that does not know the session would start an empty one.
    client.set_client_setting("session_check", 1)


def _lock(path: Path, database: str) -> FileLock:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(path / f"{database}.lock", thread_local=False)
        # A process that was just killed can take a moment to let go.
        lock.acquire(timeout=2)
    except Timeout:
        raise Invalid(f"The store in {path} is open in another process. Stop it, or choose another --data") from None
    except OSError as error:
        raise Invalid(f"Cannot keep a store in {path}: {error.strerror}") from None
    return lock
