"""Metrics by group, as the rows of a table. There may be far more groups than a page shows.

A page takes two reads: the one figure that sorts, for all groups, and then every figure for the groups that are shown.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.answers import name_order, needs_sql
from thinkmeter_schema.query.dimensions import TIME_DIMENSIONS, unknown
from thinkmeter_schema.query.measures import BINS
from thinkmeter_schema.query.metrics import METRICS, Row, Value
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.paging import CHUNK_ROWS, slice_at, write_cursor
from thinkmeter_schema.reads.sources import Part, Wanted

MAX_GROUPS = 1_000_000
PREVIOUS, CHANGE = "previous_", "change_"
"""Before a metric's name: its value in the earlier period, and this period's minus that."""
_MISSING_NAME = "(none)"

_Columns = dict[str, list[Any]]
"""For each dimension and figure, the values of all groups, in the order of their names."""


class _Need(NamedTuple):
    """One argument of a metric's formula."""

    period: str
    """PREVIOUS, or empty for this one."""
    of: str
    name: str


@dataclass(frozen=True)
class Breakdown:
    """A `Source`. A row has the dimensions and metrics of `query`. By default the first metric sorts.

    With `before`, a row also has PREVIOUS and CHANGE of each of its metrics, which must be among those of `query`.
    A group that only the earlier period has is then a row too.
    """

    reader: Reader
    query: Query
    before: Query | None = None

    def part(self, wanted: Wanted) -> Part[Row]:
        asked, order = slice_at(wanted.cursor, wanted.limit), self._order(wanted)
        everyone = self._read([] if order in self._by else [order])
        places = self._ranked(everyone, wanted)
        # Groups may have gone since the cursor was made.
        last_offset = max(0, len(places) - 1) // asked.limit * asked.limit
        offset = asked.offset if asked.offset < len(places) else last_offset
        keys = [tuple(everyone[name][place] for name in self._by) for place in places[offset : offset + asked.limit]]
        has_more = offset + asked.limit < len(places)
        return Part(
            rows=self._rows_of(keys),
            total=len(places),
            skipped=offset,
            previous=write_cursor([max(0, offset - asked.limit)]) if offset else None,
            next=write_cursor([offset + asked.limit]) if has_more else None,
            last=write_cursor([last_offset]) if has_more else None,
        )

    def chunks(self, wanted: Wanted) -> Iterator[list[Row]]:
        everyone = self._read(self._figures)
        places = self._ranked(everyone, wanted)
        for start in range(0, len(places), CHUNK_ROWS):
            yield [_row(everyone, place) for place in places[start : start + CHUNK_ROWS]]

    @property
    def _by(self) -> Sequence[str]:
        return self.query.group_by

    @property
    def _periods(self) -> dict[str, Query]:
        if self.before is None:
            return {"": self.query}
        return {"": self.query, PREVIOUS: self.before.ask(*self.before.metrics, by=self._by)}

    @property
    def _figures(self) -> list[str]:
        compared = self.before.metrics if self.before else ()
        return [*self.query.metrics, *(prefix + name for prefix in (PREVIOUS, CHANGE) for name in compared)]

    def _order(self, wanted: Wanted) -> str:
        known = [*self._figures, *self._by]
        if wanted.order and wanted.order not in known:
            raise unknown("order", wanted.order, known)
        return wanted.order or known[0]

    def _ranked(self, columns: _Columns, wanted: Wanted) -> list[int]:
        """The places of the groups that match. Equal ones stay in the order of their names."""
        order = self._order(wanted)
        values = columns[order]
        places: Sequence[int] = range(len(values))
        if words := wanted.search.casefold().split():
            names = zip(*(columns[name] for name in self._by), strict=True)
            texts = [" ".join([name or _MISSING_NAME for name in key]).casefold() for key in names]
            for word in words:
                places = [place for place in places if word in texts[place]]
        if order in self._by:
            values = [name and name_order(order, name.casefold()) for name in values]
        known = [place for place in places if values[place] is not None]
        known.sort(key=values.__getitem__, reverse=wanted.is_descending)
        return known + [place for place in places if values[place] is None]

    def _rows_of(self, keys: Sequence[tuple[str | None, ...]]) -> list[Row]:
        if not keys:
            return []
        # Time cannot be a filter, so those groups are picked out afterwards.
        only = {
            name: sorted({key[place] or "" for key in keys})
            for place, name in enumerate(self._by)
            if name not in TIME_DIMENSIONS
        }
        columns = self._read(self._figures, only)
        places = {key: place for place, key in enumerate(zip(*(columns[name] for name in self._by), strict=True))}
        return [_row(columns, places[key]) for key in keys if key in places]

    def _read(self, figures: Sequence[str], only: Mapping[str, Sequence[str]] | None = None) -> _Columns:
        read = list(dict.fromkeys(pair for figure in figures for pair in _made_from(figure)))
        needs = list(dict.fromkeys(need for period, metric in read for need in _needs(period, metric)))
        (found,) = self.reader.select(list[Any], self._sql(needs, only or {}))
        if len(found[0]) > MAX_GROUPS:
            raise Invalid(f"That makes more than {MAX_GROUPS:,} groups. Narrow the range, or group by fewer dimensions")
        columns: _Columns = {name: self._names(name, found[place]) for place, name in enumerate(self._by)}
        arguments = dict(zip(needs, found[len(self._by) :], strict=True))
        for period, metric in read:
            given = [arguments[need] for need in _needs(period, metric)]
            columns[period + metric] = list(map(METRICS[metric].formula, *given))
        for figure in figures:
            if (metric := figure.removeprefix(CHANGE)) != figure:
                columns[figure] = list(map(_minus, columns[metric], columns[PREVIOUS + metric]))
        return columns

    def _names(self, dimension: str, stored: list[Any]) -> list[str | None]:
        if dimension in ("minute", "hour"):
            return [datetime.fromtimestamp(seconds, self.reader.zone).isoformat() for seconds in stored]
        return [name or None for name in stored]

    def _sql(self, needs: Sequence[_Need], only: Mapping[str, Sequence[str]]) -> str:
        """One row of arrays, which is several times quicker to read than a row for each group."""
        keys = [f"key_{place}" for place in range(len(self._by))]
        aliases = {need: f"need_{place}" for place, need in enumerate(needs)}
        selects = []
        for period, query in self._periods.items():
            for of in _kinds_to_read(query, {need.of for need in needs if need.period == period}):
                own = [need for need in needs if (need.period, need.of) == (period, of)]
                values = [
                    f"toInt128({f'value_{need.name}' if need in own else 0}) AS {aliases[need]}" for need in needs
                ]
                groups = needs_sql(self.reader, _narrowed(query, only), of, [need.name for need in own])
                selects.append(f"SELECT {', '.join([*keys, *values])} FROM ({groups})")
        sums = {f"sum_{alias}": f"sum({alias})" for alias in aliases.values()}
        return f"""
            SELECT {", ".join(f"groupArray({name})" for name in (*keys, *sums))}
            FROM (
                SELECT {", ".join([*keys, *(f"{sql} AS {name}" for name, sql in sums.items())])}
                FROM ({" UNION ALL ".join(selects)})
                GROUP BY {", ".join(keys)}
                ORDER BY {", ".join(keys)}
                LIMIT {MAX_GROUPS + 1}
            )"""


def _narrowed(query: Query, only: Mapping[str, Sequence[str]]) -> Query:
    return replace(query, filters={**query.filters, **only})


def _made_from(figure: str) -> list[tuple[str, str]]:
    """Each period and metric that it takes."""
    if figure.startswith(CHANGE):
        return [(period, figure.removeprefix(CHANGE)) for period in ("", PREVIOUS)]
    return [(PREVIOUS if figure.startswith(PREVIOUS) else "", figure.removeprefix(PREVIOUS))]


def _needs(period: str, metric: str) -> list[_Need]:
    return [_Need(period, METRICS[metric].of, name) for name in METRICS[metric].needs]


def _kinds_to_read(query: Query, needed: set[str]) -> list[str]:
    """Whatever sorts, the groups are those of all the metrics. A distribution has none that its table lacks."""
    kinds = {METRICS[name].of for name in query.metrics}
    return sorted(needed | {of for of in kinds if of not in BINS or BINS[of][0] not in kinds})


def _minus(now: Any, before: Any) -> Value:
    return None if now is None or before is None else now - before


def _row(columns: _Columns, place: int) -> Row:
    return {name: values[place] for name, values in columns.items()}
