"""Stop work dead at a chosen write. Nothing in the product cleans up after this, so it leaves what a kill leaves."""

import re
import threading
from contextlib import contextmanager, suppress
from itertools import count

import pytest

from thinkmeter_schema.store.connection import Session

_LASTING_TABLES = (
    *("spans", "records", "journal", "settled", "span_index", "task_minutes", "revisits", "set_aside"),
    *("call_rows", "task_rows", "call_totals", "task_totals", "distributions", "llm_reasoning_policy"),
)
_WRITE = re.compile(rf"\s*(INSERT INTO|(ALTER|TRUNCATE|OPTIMIZE) TABLE) ({'|'.join(_LASTING_TABLES)})\b")


class Crash(BaseException):
    pass


@contextmanager
def crash_at(write):
    """Before that write, counting from 0, and so just after the one before. Yields a list that says if it came."""
    writes, crashed = count(), []

    def failing(real, lasts):
        def attempt(session, first, *rest):
            if lasts(first) and threading.current_thread().name != "lease" and next(writes) >= write:
                crashed.append(first)
                raise Crash
            return real(session, first, *rest)

        return attempt

    with pytest.MonkeyPatch.context() as patch, suppress(Crash):
        patch.setattr(Session, "run", failing(Session.run, _WRITE.match))
        patch.setattr(Session, "insert_encoded", failing(Session.insert_encoded, _LASTING_TABLES.__contains__))
        yield crashed
