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
from thinkmeter_schema.reads.paging import CHUNK_ROWS
from thinkmeter_schema.reads.ranking import paged, ranked
from thinkmeter_schema.reads.sources import Part, Wanted

MAX_GROUPS = 1_000_000
PREVIOUS, CHANGE, GROWTH = "previous_", "change_", "growth_"
"""Before a metric's name: its value in the earlier period, this period's minus that, and the change as a share."""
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

    With `before`, a row also has PREVIOUS, CHANGE and GROWTH of each of its metrics, which `query` must have too.
    A group that only the earlier period has is then a row too.
    """

    reader: Reader
    query: Query
    before: Query | None = None

    def part(self, wanted: Wanted) -> Part[Row]:
        order = self._order(wanted)
        everyone = self._read([] if order in self._by else [order])

        def rows_at(places: Sequence[int]) -> list[Row]:
            return self._rows_of([tuple(everyone[name][place] for name in self._by) for place in places])

        return paged(self._ranked(everyone, wanted), wanted, rows_at)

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
        return [*self.query.metrics, *(prefix + name for prefix in (PREVIOUS, CHANGE, GROWTH) for name in compared)]

    def _order(self, wanted: Wanted) -> str:
        known = [*self._figures, *self._by]
        if wanted.order and wanted.order not in known:
            raise unknown("order", wanted.order, known)
        return wanted.order or known[0]

    def _ranked(self, columns: _Columns, wanted: Wanted) -> list[int]:
        order = self._order(wanted)
        values = columns[order]
        if order in self._by:
            values = [name and name_order(order, name.casefold()) for name in values]
        keys = zip(*(columns[name] for name in self._by), strict=True)
        return ranked(values, (" ".join([name or _MISSING_NAME for name in key]) for key in keys), wanted)

    def _rows_of(self, keys: Sequence[tuple[str | None, ...]]) -> list[Row]:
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
            prefix, metric = _split(figure)
            if prefix in _COMPARISONS:
                columns[figure] = list(map(_COMPARISONS[prefix], columns[metric], columns[PREVIOUS + metric]))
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
        columns = [*keys, *(f"sum({alias})" for alias in aliases.values())]
        # groupArray keeps no order, and groups with equal figures must be in the same one on every page.
        return f"""
            SELECT {", ".join(f"tupleElement(groups, {place + 1})" for place in range(len(columns)))}
            FROM (
                SELECT arraySort(groupArray({MAX_GROUPS + 1})(one_group)) AS groups
                FROM (
                    SELECT tuple({", ".join(columns)}) AS one_group
                    FROM ({" UNION ALL ".join(selects)})
                    GROUP BY {", ".join(keys)}
                )
            )"""


def _narrowed(query: Query, only: Mapping[str, Sequence[str]]) -> Query:
    return replace(query, filters={**query.filters, **only})


def _split(figure: str) -> tuple[str, str]:
    """Its prefix, if any, and its metric."""
    prefix = next((prefix for prefix in (PREVIOUS, CHANGE, GROWTH) if figure.startswith(prefix)), "")
    return prefix, figure.removeprefix(prefix)


def _made_from(figure: str) -> list[tuple[str, str]]:
    """Each period and metric that it takes."""
    prefix, metric = _split(figure)
    return [("", metric), (PREVIOUS, metric)] if prefix in _COMPARISONS else [(prefix, metric)]


def _needs(period: str, metric: str) -> list[_Need]:
    return [_Need(period, METRICS[metric].of, name) for name in METRICS[metric].needs]


def _kinds_to_read(query: Query, needed: set[str]) -> list[str]:
    """Whatever sorts, the groups are those of all the metrics. A distribution has none that its table lacks."""
    kinds = {METRICS[name].of for name in query.metrics}
    return sorted(needed | {of for of in kinds if of not in BINS or BINS[of][0] not in kinds})


def _change(now: Any, before: Any) -> Value:
    return None if now is None or before is None else now - before


def _growth(now: Any, before: Any) -> Value:
    return float((now - before) / before) if now is not None and before else None


_COMPARISONS = {CHANGE: _change, GROWTH: _growth}


def _row(columns: _Columns, place: int) -> Row:
    return {name: values[place] for name, values in columns.items()}
