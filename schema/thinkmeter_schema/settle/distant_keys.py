"""How distant twins find each other: reports of one call that may share no trace and no service.

One of them **seeks twins**. It comes from a gateway, from a file, or from an instrumentation that gives no response id.
Only seekers are filed under these keys. A seeker finds the others among the stored calls of its minutes, so traffic
without seekers pays nothing. Each key is given in Python and in SQL.
"""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import NamedTuple

from thinkmeter.fields import Span
from thinkmeter_schema.rows import CALLS_TABLE
from thinkmeter_schema.settle.links import Kind, Link, key_sql
from thinkmeter_schema.settle.twins import NO_COUNTS, SAME_ANSWER_US, SAME_USAGE_US, usage_of
from thinkmeter_schema.times import MINUTE_US

PERIOD_STEP_US = SAME_ANSWER_US
"""Reports that end within one such step seek the same periods."""
_MINUTES_BEFORE, _MOST_MINUTES = 10, 120
_USAGE_SQL = f"""if(
    ifNull(input_tokens, 0) > 0 AND finish != 'error',
    concat(assumeNotNull(input_tokens), ' ', ifNull(output_tokens, 0)),
    '{NO_COUNTS}')"""


class _Key(NamedTuple):
    kind: Kind
    shared: Callable[[Span], str]
    """What twins have in common. Empty if the report has none."""
    shared_sql: str
    time: str
    tolerance_us: int

    def links(self, report: Span) -> list[Link]:
        """Time is cut in periods of twice the tolerance, so a twin is in one of two."""
        at_us, shared = getattr(report, self.time), self.shared(report)
        periods = ((at_us + side * self.tolerance_us) // (2 * self.tolerance_us) for side in _SIDES)
        return [Link(self.kind, shared, period) for period in periods] if shared else []

    def sql(self, side: int = 0) -> str:
        period = f"intDiv({self.time} + {side * self.tolerance_us}, {2 * self.tolerance_us})"
        return f"if({self.shared_sql} = '', 0, {key_sql(self.kind, self.shared_sql, period)})"


_SIDES = (-1, 1)
_ANSWER = _Key(Kind.SAME_ANSWER, attrgetter("response_id"), "response_id", "ended_us", SAME_ANSWER_US)
_USAGE = _Key(Kind.SAME_USAGE, usage_of, _USAGE_SQL, "ended_us", SAME_USAGE_US)
_START = _Key(Kind.SAME_START, usage_of, _USAGE_SQL, "started_us", SAME_USAGE_US)
_KEYS = (_ANSWER, _USAGE, _START)
# Under this it is filed which sources have any seekers at the time.
_PERIOD = _Key(Kind.SEEKERS, lambda _: "any", "'any'", "ended_us", SAME_ANSWER_US)


def _array(keys: Iterable[str]) -> str:
    return f"arrayFilter(found -> found != 0, [{', '.join(keys)}])"


def sought_links(report: Span) -> list[Link]:
    return [link for key in _KEYS for link in key.links(report)]


sought_periods = _PERIOD.links
OWN_KEYS, SOUGHT_KEYS = _array(key.sql() for key in _KEYS), _array(key.sql(side) for key in _KEYS for side in _SIDES)
OWN_PERIOD, SOUGHT_PERIODS = _PERIOD.sql(), _array(map(_PERIOD.sql, _SIDES))
# A seeker that has an end is found by that, or else among the stored calls.
FILED_KEYS = _array([_ANSWER.sql(), _USAGE.sql(), f"if(started_us = ended_us, {_START.sql()}, 0)"])


def calls_near(seekers: str) -> str:
    """From FROM on: the stored calls that started about when the rows of `seekers` ran."""
    last = f"intDiv(ended_us + {SAME_ANSWER_US}, {MINUTE_US})"
    first = f"greatest(intDiv(started_us, {MINUTE_US}) - {_MINUTES_BEFORE}, {last} - {_MOST_MINUTES})"
    # In tens of minutes, so that a year of seekers makes a small set.
    tens = f"""SELECT DISTINCT arrayJoin(range(first, last + 1)) AS ten
        FROM (SELECT DISTINCT intDiv({first}, 10) AS first, intDiv({last}, 10) AS last FROM {seekers})"""
    return f"""FROM {CALLS_TABLE}
        WHERE hour IN (SELECT intDiv(ten, 6) FROM ({tens})) AND intDiv(minute, 10) IN ({tens})"""
