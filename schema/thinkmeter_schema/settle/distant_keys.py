"""How distant twins find each other: reports of one call that may share no trace and no service.

One of them **seeks twins**. It comes from a gateway, from a file, or from an instrumentation that gives no response id.
Only seekers are filed under these keys. A seeker finds the others among the stored calls of its minutes, so traffic
without seekers pays nothing. Each key is given in Python and in SQL.
"""

from collections.abc import Iterator

from thinkmeter.fields import Span
from thinkmeter_schema.rows import CALLS_TABLE
from thinkmeter_schema.settle.links import Kind, Link, key_sql
from thinkmeter_schema.settle.twins import SAME_ANSWER_US, SAME_USAGE_US, usage_of
from thinkmeter_schema.times import MINUTE_US

_TOLERANCE_US = {Kind.SAME_ANSWER: SAME_ANSWER_US, Kind.SAME_USAGE: SAME_USAGE_US, Kind.SEEKERS: SAME_ANSWER_US}
PERIOD_STEP_US = SAME_ANSWER_US
"""Reports that end within one such step seek the same periods."""
_MINUTES_BEFORE, _MOST_MINUTES = 10, 120
_OWNER_SQL = {
    Kind.SAME_ANSWER: "response_id",
    Kind.SAME_USAGE: """multiIf(
        input_tokens > 0, concat(assumeNotNull(input_tokens), ' ', ifNull(output_tokens, 0)),
        finish = 'error', 'failed',
        '')""",
    Kind.SEEKERS: "'any'",
}


def _link(kind: Kind, owner: str, ended_us: int, side: int) -> Link:
    """Time is cut in periods of twice the tolerance, so a twin ends in the period of side -1 or of side 1."""
    return Link(kind, owner, (ended_us + side * _TOLERANCE_US[kind]) // (2 * _TOLERANCE_US[kind]))


def _key_sql(kind: Kind, side: int) -> str:
    period = f"intDiv(ended_us + {side * _TOLERANCE_US[kind]}, {2 * _TOLERANCE_US[kind]})"
    return f"if({_OWNER_SQL[kind]} = '', 0, {key_sql(kind, _OWNER_SQL[kind], period)})"


def _keys_sql(*sides: int) -> str:
    keys = [_key_sql(kind, side) for kind in (Kind.SAME_ANSWER, Kind.SAME_USAGE) for side in sides]
    return f"arrayFilter(found -> found != 0, [{', '.join(keys)}])"


def sought_links(report: Span) -> Iterator[Link]:
    for kind, owner in ((Kind.SAME_ANSWER, report.response_id), (Kind.SAME_USAGE, usage_of(report))):
        if owner:
            yield from (_link(kind, owner, report.ended_us, side) for side in (-1, 1))


def sought_periods(report: Span) -> tuple[Link, Link]:
    """Under these it is filed whether there are any seekers at all."""
    return _link(Kind.SEEKERS, "any", report.ended_us, -1), _link(Kind.SEEKERS, "any", report.ended_us, 1)


OWN_KEYS, SOUGHT_KEYS = _keys_sql(0), _keys_sql(-1, 1)
OWN_PERIOD = _key_sql(Kind.SEEKERS, 0)
SOUGHT_PERIODS = f"[{_key_sql(Kind.SEEKERS, -1)}, {_key_sql(Kind.SEEKERS, 1)}]"


def calls_near(seekers: str) -> str:
    """From FROM on: the stored calls that started about when the rows of `seekers` ran."""
    last = f"intDiv(ended_us + {SAME_ANSWER_US}, {MINUTE_US})"
    first = f"greatest(intDiv(started_us, {MINUTE_US}) - {_MINUTES_BEFORE}, {last} - {_MOST_MINUTES})"
    # In tens of minutes, so that a year of seekers makes a small set.
    tens = f"""SELECT DISTINCT arrayJoin(range(first, last + 1)) AS ten
        FROM (SELECT DISTINCT intDiv({first}, 10) AS first, intDiv({last}, 10) AS last FROM {seekers})"""
    return f"""FROM {CALLS_TABLE}
        WHERE hour IN (SELECT intDiv(ten, 6) FROM ({tens})) AND intDiv(minute, 10) IN ({tens})"""
