"""Connections to ClickHouse, embedded or on a server. Both run the same SQL."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from queue import Empty, LifoQueue
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import clickhouse_connect
import msgspec
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError
from filelock import FileLock, Timeout

from thinkmeter_schema.errors import Invalid, Unavailable
from thinkmeter_schema.rows import encode_rows

_ROWS = "JSONCompactEachRow"
_SETTINGS = {
    # Acknowledged means stored, and a repeated block is ours to judge: the defaults for both changed in 26.2.
    "async_insert": 0,
    "deduplicate_insert": "disable",
    "max_partitions_per_insert_block": 0,
    # Collapsing and summing inside each insert finds nothing to do here, and took 40% of a round.
    "optimize_on_insert": 0,
    "output_format_json_quote_64bit_integers": 0,
    "output_format_json_escape_forward_slashes": 0,
    # Sums keep the names of the columns that they add up.
    "prefer_column_name_to_alias": 1,
    # One query may not take the process down. Large groupings and sorts go to disk instead.
    "max_memory_usage": 1_500_000_000,
    "max_bytes_before_external_group_by": 400_000_000,
    "max_bytes_before_external_sort": 400_000_000,
    "max_query_size": 16_000_000,
    "use_query_condition_cache": 0,
}
_CLUSTER_SETTINGS = {"insert_quorum": "auto", "insert_quorum_parallel": 1}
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
    """One connection, with its own temporary tables. Not for use by two threads at once."""

    def __init__(self, client: Client) -> None:
        self.client = client

    def run(self, sql: str) -> None:
        with _unavailable_on_error():
            self.client.command(sql)

    def stage(self, table: str, select: str) -> None:
        """Keep a result in memory, as a temporary table of this session."""
        self.run(f"CREATE OR REPLACE TEMPORARY TABLE {table} ENGINE = Memory AS {select}")

    def raw(self, sql: str, form: str = _ROWS) -> bytes:
        with _unavailable_on_error():
            return self.client.raw_query(sql, fmt=form)

    def rows(self, sql: str) -> list[list[Any]]:
        return _decode_rows(self.raw(sql))

    def objects(self, sql: str) -> list[dict[str, Any]]:
        return _decode_rows(self.raw(sql, "JSONEachRow"))

    def value(self, sql: str) -> Any:
        return self.rows(sql)[0][0]

    def insert(self, table: str, columns: Sequence[str], rows: Iterable[object]) -> None:
        self.insert_encoded(table, columns, encode_rows(rows))

    def insert_encoded(
        self, table: str, columns: Sequence[str] | None, rows: bytes | io.IOBase, form: str = _ROWS
    ) -> None:
        if rows:
            with _unavailable_on_error():
                self.client.raw_insert(table, columns, rows, fmt=form)  # type: ignore[arg-type]


@contextmanager
def _unavailable_on_error() -> Iterator[None]:
    try:
        yield
    except (ClickHouseError, OSError) as error:
        # The engine's message goes on to quote the query.
        raise Unavailable(f"The store failed: {str(error)[:400]}") from error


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
        self.review_cost_usd: Mapping[str, Decimal] = {}
        """What one human review costs, by task type. It is applied when asked, so changing it changes the past too."""
        self.detail_since: datetime | None = None
        """Retention has dropped the calls before this time, and only their rollups remain."""
        self.frozen_before: datetime | None = None
        """The same time, once the last spans from before it are settled. Rounds leave earlier totals alone."""
        self.database = database or (urlsplit(url).path.strip("/") if url else "") or "thinkmeter"
        if not _DATABASE_NAME.fullmatch(self.database):
            raise Invalid(f"The database's name may hold only letters, digits and _, not {self.database!r}")
        self._path, self._url = path, url
        self.is_shared = path is None
        if self.is_shared and urlsplit(url or "").scheme not in ("http", "https"):
            raise Invalid(
                "--clickhouse takes the server's HTTP address, such as https://user:password@host:8443/thinkmeter"
            )
        self._idle: LifoQueue[Session] = LifoQueue()
        self._lock = None if path is None else _lock(path, self.database)
        with _unavailable_on_error():
            # Held for the store's life: the embedded engine stops with its last connection.
            self._first = self._connect("default")
            self._first.command(f"CREATE DATABASE IF NOT EXISTS {self.database}{self.on_cluster}")

    @property
    def on_cluster(self) -> str:
        return f" ON CLUSTER {literal(self.cluster)}" if self.cluster else ""

    def _connect(self, database: str) -> Client:
        settings = _SETTINGS | (_CLUSTER_SETTINGS if self.cluster else {})
        if self._path is not None:
            path = str(self._path / "clickhouse")
            return clickhouse_connect.get_client(interface="chdb", path=path, database=database, settings=settings)
        # The client ignores an address's scheme, and would send the password in the clear on all but two ports.
        return clickhouse_connect.get_client(
            dsn=self._url,
            interface=urlsplit(self._url or "").scheme,
            database=database,
            settings=settings,
            send_receive_timeout=3600,
        )

    def new_session(self) -> Session:
        """For work that keeps temporary tables or changes settings. The caller closes its client."""
        with _unavailable_on_error():
            return Session(self._connect(self.database))

    @contextmanager
    def session(self) -> Iterator[Session]:
        try:
            session = self._idle.get_nowait()
        except Empty:
            session = self.new_session()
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
        self.run(f"ALTER TABLE {table} DELETE WHERE {condition} SETTINGS mutations_sync = 2")

    def update(self, table: str, change: str, condition: str) -> None:
        self.run(f"ALTER TABLE {table} UPDATE {change} WHERE {condition} SETTINGS mutations_sync = 2")

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().client.close()
        self._first.close()
        if self._lock is not None:
            self._lock.release()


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
