"""Requests that wait on disk for the service. Processes may share the directory: a span sent twice counts once."""

import time
import uuid
from contextlib import suppress
from pathlib import Path

MAX_SPOOL_BYTES = 256 * 2**20
# So that a full spool still has room to say what was lost.
_NOTICE_BYTES = 2**16


class Spool:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def add(self, body: bytes, spans: int, *, is_notice: bool = False) -> bool:
        """False if the spool is full or cannot be written."""
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            room = MAX_SPOOL_BYTES + is_notice * _NOTICE_BYTES
            if sum(int(file.stem.split("-")[2]) for file in self.files()) + len(body) > room:
                return False
            # Counts are in the name, so a long spool costs one directory listing and no stat calls.
            draft = self._directory / f"{time.time_ns()}-{spans}-{len(body)}-{uuid.uuid4().hex}.draft"
            draft.write_bytes(body)
            draft.replace(draft.with_suffix(".otlp"))
        except OSError:
            return False
        return True

    def files(self) -> list[Path]:
        """Oldest first."""
        with suppress(OSError):
            return sorted(self._directory.glob("*-*-*-*.otlp"))
        return []

    @staticmethod
    def spans_in(file: Path) -> int:
        return int(file.stem.split("-")[1])
