"""Calls that have returned a stream which is still open. They are billed even if the process is killed now.

Each has a slot in an `.unfinished` file of the spool, which its process keeps locked. The slot is blanked when the
stream ends. The lock ends with the process, and whoever then gets it sends what is left as ordinary lines. A forked
child shares the lock, so that waits for the child too.
"""

import itertools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

if sys.platform != "win32":
    import fcntl

SLOT_BYTES = 4096


class Unfinished:
    def __init__(self, create_file: Callable[[], Path | None]) -> None:
        """`create_file` makes an empty file in the spool, under a name that nobody looks for."""
        self._create_file = create_file
        self._path: Path | None = None
        self._free_slots: list[int] = []
        self._new_slots = itertools.count()

    def hold(self, line: bytes) -> Callable[[], None]:
        """Returns what withdraws the line."""
        path = self._path = self._path if self._path and self._path.exists() else self._locked_file()
        if path is None or len(line) >= SLOT_BYTES:
            return lambda: None
        try:
            slot = self._free_slots.pop()
        except IndexError:
            slot = next(self._new_slots)
        _write(path, slot, line)
        return partial(self._withdraw, path, slot)

    def _withdraw(self, path: Path, slot: int) -> None:
        _write(path, slot, b"")
        self._free_slots.append(slot)

    def _locked_file(self) -> Path | None:
        if sys.platform == "win32" or (draft := self._create_file()) is None:
            return None
        # The descriptor is never used or closed, so it does no harm if the host has closed it and reused its number.
        if not _lock(os.open(draft, os.O_RDWR)):
            draft.unlink()
            return None
        return draft.rename(draft.with_suffix(".unfinished"))


def _write(path: Path, slot: int, line: bytes) -> None:
    with suppress(OSError):
        file = os.open(path, os.O_WRONLY)
        try:
            os.pwrite(file, line.ljust(SLOT_BYTES - 1) + b"\n", slot * SLOT_BYTES)
        finally:
            os.close(file)


def _lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def is_abandoned(path: Path) -> bool:
    with suppress(OSError), path.open("r+b") as file:
        return _lock(file.fileno())
    return False
