"""Read the settled reports that may be distant twins of a round's own. See `distant_keys.py`."""

import msgspec

from thinkmeter.fields import Span
from thinkmeter_schema.settle import index
from thinkmeter_schema.settle.distant_keys import OWN_KEYS, PERIOD_STEP_US, calls_near, sought_links, sought_periods
from thinkmeter_schema.settle.index import ANY_SOURCE, MAX_DISTANT_TWINS
from thinkmeter_schema.settle.links import SOURCE_HASH_SQL, Link, source_hash
from thinkmeter_schema.settle.reading import RoundReader
from thinkmeter_schema.settle.surroundings import Surroundings

_CALLS = f"""FROM (
    SELECT trace_id, span_id, started_us, arrayJoin({OWN_KEYS}) AS key, {SOURCE_HASH_SQL} AS source
    {calls_near("seekers")})
WHERE key IN (SELECT key FROM sought) AND (key, source) NOT IN sought
ORDER BY key, started_us, span_id
LIMIT {MAX_DISTANT_TWINS} BY key"""


class _Ids(msgspec.Struct, array_like=True, gc=False):
    trace_id: str
    span_id: int


def distant_twins(reader: RoundReader, around: Surroundings, reports: list[Span]) -> list[Span]:
    by_step = {report.ended_us // PERIOD_STEP_US: report for report in reports}
    periods = {link: ANY_SOURCE for report in by_step.values() for link in sought_periods(report)}
    twins = around.read(index.find(reader, _sought(reports))) if index.find(reader, periods) else []
    if seekers := [report for report in reports if report.seeks_twins]:
        times = {(report.started_us, report.ended_us) for report in seekers}
        reader.stage("seekers", {"started_us": "Int64", "ended_us": "Int64"}, times)
        keys = [(link.key(), source) for link, source in _sought(seekers).items()]
        reader.stage("sought", {"key": "UInt64", "source": "UInt32"}, keys)
        twins += around.reports_with({(ids.trace_id, ids.span_id) for ids in reader.select(_Ids, _CALLS)})
    return twins


def _sought(reports: list[Span]) -> dict[Link, int]:
    """With each link, the one source that seeks it, whose own reports cannot be twins."""
    sought: dict[Link, int] = {}
    for report in reports:
        source = source_hash(report)
        for link in sought_links(report):
            sought[link] = source if sought.get(link, source) == source else ANY_SOURCE
    return sought
