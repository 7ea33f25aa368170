"""Keep our own faults, and our repeated advice, out of the application's way."""

import logging
import time

logger = logging.getLogger("thinkmeter")

_QUIET_SECONDS = 600
_last_said: dict[str, float] = {}


def warn(message: str, *args: object) -> None:
    """Log a warning, at most once in ten minutes for each message template."""
    now = time.monotonic()
    if now - _last_said.get(message, -_QUIET_SECONDS) >= _QUIET_SECONDS:
        _last_said[message] = now
        logger.warning(message, *args)


class _Contained:
    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        # Only the type is logged: the message could quote a prompt.
        warn("Thinkmeter skipped some telemetry after an internal %s", type(error).__name__)
        return True


contained = _Contained()
"""`with contained:` logs and swallows an Exception. Cancellation and interrupts pass through."""
