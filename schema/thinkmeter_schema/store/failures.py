"""Turn the engine's errors into ours, with the cause first."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path

from clickhouse_connect.driver.exceptions import ClickHouseError

from thinkmeter_schema.errors import TooHeavy, Unavailable
from thinkmeter_schema.store.address import PERCENT_ENCODE

# The engine's message goes on to quote the query.
_MESSAGE_CHARACTERS = 400
# The engine reserves this much for any part that it writes.
_LEAST_FREE_BYTES = 1024 * 1024
_NEEDED_GRANT = re.compile(r"necessary to have (?:the )?grant (.+?)\.? \(")


class Code(IntEnum):
    """From ClickHouse's `src/Common/ErrorCodes.cpp`."""

    SYNTAX_ERROR = 62
    TOO_MANY_ROWS = 158
    TIMEOUT_EXCEEDED = 159
    TOO_SLOW = 160
    TOO_BIG_AST = 168
    MEMORY_LIMIT_EXCEEDED = 241
    NOT_ENOUGH_SPACE = 243
    TOO_MANY_BYTES = 307
    SESSION_NOT_FOUND = 372
    INVALID_SESSION_TIMEOUT = 374
    ACCESS_DENIED = 497
    AUTHENTICATION_FAILED = 516


_TOO_HEAVY = {
    Code.MEMORY_LIMIT_EXCEEDED,
    Code.TIMEOUT_EXCEEDED,
    Code.TOO_SLOW,
    Code.TOO_MANY_ROWS,
    Code.TOO_MANY_BYTES,
    Code.TOO_BIG_AST,
}


@contextmanager
def explained(folder: Path | None) -> Iterator[None]:
    """`folder` is where an embedded store keeps its data."""
    try:
        yield
    except (ClickHouseError, OSError) as error:
        raise _explain(error, folder) from error


def _explain(error: Exception, folder: Path | None) -> Unavailable:
    code, text = getattr(error, "code", None), str(error)
    # The URL holds every setting, and would push the cause out.
    detail = re.sub(r" with url: \S+", "", text)[:_MESSAGE_CHARACTERS]
    if code in _TOO_HEAVY:
        return TooHeavy(f"The store failed: {detail}")
    if code == Code.SYNTAX_ERROR and "Max query size exceeded" in text:
        return TooHeavy("The statement is longer than ClickHouse's max_query_size. Ask for less, or raise that setting")
    if code == Code.ACCESS_DENIED and (grant := _NEEDED_GRANT.search(text)):
        return Unavailable(f"The ClickHouse user lacks a grant: {grant[1]}")
    if code == Code.AUTHENTICATION_FAILED:
        return Unavailable(f"ClickHouse refused the user name or the password. {PERCENT_ENCODE}")
    if code == Code.SESSION_NOT_FOUND:
        return Unavailable(
            "ClickHouse no longer has our session: it expired, the server restarted, or a load balancer chose another "
            "node. Requests with the same X-ClickHouse-Replica-Tag header must reach the same node"
        )
    # When the embedded engine cannot start, it does not say why.
    if folder is not None and _is_full(folder):
        return Unavailable(f"The disk that holds {folder} is full, so the store failed: {detail}")
    if code == Code.NOT_ENOUGH_SPACE or "No space left on device" in text or "Disk quota exceeded" in text:
        return Unavailable(f"A disk that the store writes to is full: {detail}")
    return Unavailable(f"The store failed: {detail}")


def _is_full(folder: Path) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    # A file system with no fixed size reports zeros throughout.
    has_no_inodes = disk.f_files > 0 and disk.f_favail == 0
    has_no_space = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES
    return has_no_inodes or has_no_space
