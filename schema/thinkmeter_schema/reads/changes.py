"""The slow or failed calls of two periods, for the groups that moved most among any number of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from thinkmeter_schema.query.answers import bin_sums_sql, has_daily_totals, needs_sql
from thinkmeter_schema.query.dimensions import column
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.rows import CALLS_TABLE

_MOST_GROUPS = 20


@dataclass(frozen=True)
class Counts:
    calls: int = 0
    bad: int = 0
    """Those that were slow, or that failed."""
    bins: int = 0
    """For latency, the sum of each call's bin."""
    bin_squares: int = 0

    @property
    def bad_share(self) -> float:
        return self.bad / self.calls if self.calls else 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.calls + other.calls, self.bad + other.bad, self.bins + other.bins, self.bin_squares + other.bin_squares
        )

    def __sub__(self, other: Self) -> "Counts":
        return self + Counts(-other.calls, -other.bad, -other.bins, -other.bin_squares)


@dataclass(frozen=True)
class Pair:
    before: Counts = Counts()
    after: Counts = Counts()

    def __sub__(self, other: Self) -> "Pair":
        return Pair(self.before - other.before, self.after - other.after)


@dataclass(frozen=True)
class Split:
    whole: Pair
    groups: Mapping[str, Pair]
    """Those with the most bad calls afterwards, beyond what they had before."""
    group_count: int


def latency_split(
    reader: Reader, by: str, before: Sequence[Query], after: Sequence[Query], last_good_bin: int
) -> Split:
    sums = {"size": "1", "slow": f"bin > {last_good_bin}", "bins": "bin", "squares": "bin * bin"}

    def sums_of(part: Query) -> str:
        if has_daily_totals(reader, part, "latency"):
            return bin_sums_sql(reader, part, "latency", sums)
        # Single calls are added up without counting each bin first, which is quicker.
        return f"""
            WITH latency_bin AS bin
            SELECT {column(by)} AS key_0, {", ".join(f"sum(sign * ({sql})) AS {name}" for name, sql in sums.items())}
            FROM {CALLS_TABLE}
            WHERE {reader.where_sql(part)} AND bin > 0
            GROUP BY key_0"""

    return _split(reader, list(sums), *([sums_of(part.ask(by=[by])) for part in side] for side in (before, after)))


def failure_split(
    reader: Reader, by: str, before: Sequence[Query], after: Sequence[Query], failures: Sequence[str]
) -> Split:
    """`failures` are the measures that count as bad."""
    sides = ([needs_sql(reader, part.ask(by=[by]), "calls", failures) for part in side] for side in (before, after))
    return _split(reader, ("size", " + ".join(f"value_{name}" for name in failures), "0", "0"), *sides)


def _split(reader: Reader, values: Sequence[str], before: Sequence[str], after: Sequence[str]) -> Split:
    """`values` are the fields of Counts, over the columns of each part."""
    sides = {"before": before, "after": after}
    parts = [f"SELECT '{side}' AS side, * FROM ({part})" for side, sources in sides.items() for part in sources]
    sums = {
        f"{side}_{field}": f"toInt64(sumIf({value}, side = '{side}'))"
        for side in sides
        for field, value in zip(Counts.__annotations__, values, strict=True)
    }
    sql = f"""
        SELECT key_0, count() OVER (), [{", ".join(sums)}], [{", ".join(f"sum({name}) OVER ()" for name in sums)}]
        FROM (
            SELECT key_0, {", ".join(f"{value} AS {name}" for name, value in sums.items())}
            FROM ({" UNION ALL ".join(parts)})
            GROUP BY key_0
            HAVING before_calls + after_calls > 0
        )
        ORDER BY after_bad / sum(after_calls) OVER () - before_bad / sum(before_calls) OVER () DESC, key_0
        LIMIT {_MOST_GROUPS}"""
    rows = reader.select(list[Any], sql)
    if not rows:
        return Split(Pair(), {}, 0)
    _, group_count, _, whole = rows[0]
    return Split(_pair(whole), {name: _pair(own) for name, _, own, _ in rows}, group_count)


def _pair(sums: Sequence[int]) -> Pair:
    half = len(sums) // 2
    return Pair(Counts(*sums[:half]), Counts(*sums[half:]))
