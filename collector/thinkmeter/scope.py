"""What a call inherits from the task around it."""

import os
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from thinkmeter.call import Call

REPLAY = "replay"
"""The environment of replayed cases, whose spend is nobody's bill."""


class Life:
    """Whether a task is still going on. Its steps share it."""

    def __init__(self) -> None:
        self.ended_s: float | None = None
        self.left_a_worker = False
        self._sign: Path | None = None

    def is_over(self) -> bool:
        return self.ended_s is not None or (self._sign is not None and not self._sign.exists())

    def end(self) -> None:
        self.ended_s = time.monotonic()
        if self._sign is not None:
            with suppress(OSError):
                self._sign.unlink()

    def show_to_children(self) -> None:
        """Let a copy in another process see the end, by a file that exists until then."""
        if self._sign is None:
            file, name = tempfile.mkstemp(prefix="thinkmeter-task-")
            os.close(file)
            self._sign = Path(name)
            if self.ended_s is not None:
                self.end()


@dataclass(frozen=True, slots=True)
class Scope:
    stamp: Mapping[str, str]
    """Span attributes to write on every call."""
    trace_id: int = 0
    span_id: int = 0
    outer_span_id: int = 0
    """The application's span that was current when the task began."""
    life: Life = field(default_factory=Life)
    check_policy: Callable[[Call], None] | None = None
    before_call: Callable[[Call], None] | None = None
    after_call: Callable[[Call], None] | None = None
    from_gateway: dict[str, str] = field(default_factory=dict)
    """Attributes that our gateway gave the task's calls, and that its span needs too. Its steps share them."""

    def __reduce__(self) -> tuple[Any, ...]:
        """The checks cannot go to another process."""
        return Scope, (dict(self.stamp), self.trace_id, self.span_id, 0, self.life)
