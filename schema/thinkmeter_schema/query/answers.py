"""Answer a query: whole local days from a rollup that has its dimensions, and the rest from the rows themselves."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from thinkmeter.pricing import to_pico
from thinkmeter_schema.errors import Invalid, Unavailable
from thinkmeter_schema.query.dimensions import TIME_DIMENSIONS, column, level_order
from thinkmeter_schema.query.measures import BINS, SUMS, TASK_COUNTS
from thinkmeter_schema.query.metrics import METRICS, Row
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.settle import rollups
from thinkmeter_schema.store.connection import Store, literal
from thinkmeter_schema.times import EARLIEST, LATEST, microseconds, midnight, started_between

MAX_GROUPS = 250_000
_MAX_SECONDS = 60
# With each query's own memory limit, this bounds what readers can take from ingest.
_running = threading.BoundedSemaphore(4)

Key = tuple[str | None, ...]
Sums = tuple[str, str]
"""How to add up a measure from rows, and from a rollup."""
Totals = dict[Key, dict[str, int]]


def read(store: Store, sql: str) -> list[list[Any]]:
    """Run a reader's SELECT, within the limits that keep readers from starving ingest."""
    if not _running.acquire(timeout=_MAX_SECONDS):
        raise Unavailable("Too many queries are running")
    try:
        return store.rows(f"{sql} SETTINGS max_execution_time = {_MAX_SECONDS}")
    finally:
        _running.release()


def answer(store: Store, query: Query) -> list[Row]:
    """One row for each group that has calls or tasks. Without grouping there is always exactly one."""
    if not query.metrics:
        raise Invalid("Name at least one metric, such as metrics=calls,cost_usd")
    needs: dict[str, set[str]] = defaultdict(set)
    for name in query.metrics:
        needs[METRICS[name].of].update(METRICS[name].needs)
    found = {of: (totals if of in SUMS else _quantiles)(store, query, of, sorted(names)) for of, names in needs.items()}
    keys = {key for groups in found.values() for key in groups} if query.group_by else {()}
    return [
        dict(zip(query.group_by, key, strict=True))
        | {name: METRICS[name].value(found[METRICS[name].of].get(key, {})) for name in query.metrics}
        for key in _in_order(query.group_by, keys)
    ]


def totals(store: Store, query: Query, of: str, measures: Sequence[str]) -> Totals:
    """Sums of the measures of `calls` or `tasks`, by group."""
    names = list(dict.fromkeys([of, *measures]))
    parts = _parts(store, query, of, {name: _sums(store, of, name) for name in names}, None)
    rows = _grouped(store, query, [f"sum({name})" for name in names], parts, f"HAVING sum({of}) != 0")
    return {key: dict(zip(names, values, strict=True)) for key, values in rows}


def _sums(store: Store, of: str, name: str) -> Sums:
    if name != "review_cost":
        return SUMS[of][name], f"sum({name})"
    costs = "".join(f"task_type = {literal(kind)}, {to_pico(usd)}, " for kind, usd in store.review_cost_usd.items())
    each = f"toInt128(multiIf({costs}false, 0, 0))"
    return f"sum({each} * sign * ({TASK_COUNTS['reviewed']}))", f"sum({each} * reviewed)"


def histograms(store: Store, query: Query, of: str) -> dict[Key, dict[int, int]]:
    """For each group, how many rows are in each bin of a distribution."""
    rows = _grouped(store, query, ["sumMap([bin], [count])"], _bins(store, query, of), "")
    return {key: dict(zip(*counts, strict=True)) for key, (counts,) in rows if counts[0]}


def _quantiles(store: Store, query: Query, of: str, quantiles: Sequence[str]) -> Totals:
    """The bin of the value at rank floor(q(n - 1)), counting from 0."""
    bins, counts = "sumMap([bin], [count]).1", "sumMap([bin], [count]).2"
    ranks = [f"intDiv({name[1:]} * (sum(count) - 1), 100)" for name in quantiles]
    values = [f"{bins}[arrayFirstIndex(below -> below > {rank}, arrayCumSum({counts}))]" for rank in ranks]
    rows = _grouped(store, query, values, _bins(store, query, of), "HAVING sum(count) > 0")
    return {key: dict(zip(quantiles, values, strict=True)) for key, values in rows}


def _bins(store: Store, query: Query, of: str) -> str:
    return _parts(store, query, of, {"count": ("sum(sign)", "sum(count)")}, BINS[of][1])


def _grouped(store: Store, query: Query, values: list[str], parts: str, having: str) -> list[tuple[Key, list[Any]]]:
    keys = [f"k{place}" for place in range(len(query.group_by))]
    rows = read(
        store, f"SELECT {', '.join(keys + values)} FROM ({parts}){_group_by(keys)} {having} LIMIT {MAX_GROUPS + 1}"
    )
    if len(rows) > MAX_GROUPS:
        raise Invalid(f"That makes more than {MAX_GROUPS:,} groups. Narrow the range, or group by fewer dimensions")
    for place, name in enumerate(query.group_by):
        if name in ("minute", "hour"):
            for row in rows:
                row[place] = datetime.fromtimestamp(row[place], store.zone).isoformat()
    return [(tuple(value or None for value in row[: len(keys)]), row[len(keys) :]) for row in rows]


def _parts(store: Store, query: Query, of: str, sums: dict[str, Sums], bin_sql: str | None) -> str:
    """A union of partial sums, with the groups as k0, k1 and so on."""
    zone, selects = store.zone, []
    keys = [f"k{place}" for place in range(len(query.group_by))] + (["bin"] if bin_sql else [])
    rollup = rollups.covering(of, {*query.group_by, *query.filters} - {"day", "month"})
    first_day = (query.start - timedelta(microseconds=1)).astimezone(zone).date() + timedelta(1)
    end_day = query.end.astimezone(zone).date()
    rest = [(query.start, query.end)]
    if rollup is not None and query.time == "started" and first_day < end_day:
        rest = [(query.start, midnight(first_day, zone)), (midnight(end_day, zone), query.end)]
        rest = [(start, end) for start, end in rest if start < end and start != EARLIEST and end != LATEST]
        columns = [_by_day(name, "day") for name in query.group_by] + (["bin"] if bin_sql else [])
        selects.append(
            f"SELECT {_named(columns, keys, {name: sql[1] for name, sql in sums.items()})} FROM {rollup.table} "
            f"WHERE rollup = '{rollup.name}' AND day >= {literal(first_day)} AND day < {literal(end_day)} "
            f"AND {query.filter_sql()}{_group_by(keys)}"
        )
    if rest:
        _require_detail(store, rest[0][0])
        within = query.range_sql()
        if selects:
            within = " OR ".join(started_between(microseconds(start), microseconds(end)) for start, end in rest)
        columns = [_of_row(name, query, store) for name in query.group_by] + ([bin_sql] if bin_sql else [])
        selects.append(
            f"SELECT {_named(columns, keys, {name: sql[0] for name, sql in sums.items()})} FROM "
            f"{BINS[of][0] if bin_sql else of} "
            f"WHERE ({within}) AND {query.filter_sql()}{' AND bin > 0' if bin_sql else ''}{_group_by(keys)}"
        )
    return " UNION ALL ".join(selects)


def _require_detail(store: Store, start: datetime) -> None:
    """A silently smaller total would be worse than no answer. An open range means all the detail there is."""
    since = store.detail_since
    if since is not None and EARLIEST < start < since:
        raise Invalid(
            f"Calls before {since:%Y-%m-%d} have expired. For that time, ask for whole days and leave out hour, user, "
            "tags and unusual combinations with tenant"
        )


def _named(columns: list[str], keys: list[str], sums: dict[str, str]) -> str:
    return ", ".join(f"{sql} AS {name}" for name, sql in (*zip(keys, columns, strict=True), *sums.items()))


def _group_by(keys: list[str]) -> str:
    return f" GROUP BY {', '.join(keys)}" if keys else ""


def _by_day(name: str, day: str) -> str:
    if name == "month":
        return f"toLowCardinality(formatDateTime({day}, '%Y-%m'))"
    return day if name == "day" else column(name)


def _of_row(name: str, query: Query, store: Store) -> str:
    if name == "minute" and query.sliding_s:
        step, length = query.sliding_s
        first, last = -(-(int(query.start.timestamp()) + length) // step), int(query.end.timestamp()) // step
        at = f"intDiv({query.time}_us, 1000000)"
        ends = f"range(greatest(intDiv({at}, {step}) + 1, {first}), least(intDiv({at} + {length}, {step}), {last}) + 1)"
        return f"toUInt32(arrayJoin({ends}) * {step})"
    seconds = "minute * 60" if query.time == "started" else "intDiv(ended_us, 60000000) * 60"
    moment = f"toDateTime({seconds}, {literal(store.zone.key)})"
    if name in ("minute", "hour"):
        return f"toUInt32({moment if name == 'minute' else f'toStartOfHour({moment})'})"
    return _by_day(name, f"toDate({moment})")


def _in_order(group_by: Sequence[str], keys: Iterable[Key]) -> list[Key]:
    def place(name: str, value: str | None) -> Any:
        if name in ("level", "effort", "thinking_level"):
            return level_order(value)
        # When clocks go back, the text of an hour does not sort by time.
        return datetime.fromisoformat(value) if value and name in TIME_DIMENSIONS[:2] else (value is None, value)

    return sorted(keys, key=lambda key: tuple(map(place, group_by, key)))
