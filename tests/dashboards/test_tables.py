"""Every table sorts, searches, pages, counts and downloads through its address."""

from decimal import Decimal
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thinkmeter_analysis.words import dollars_alike
from thinkmeter_dashboards.columns import Column, WholeList
from thinkmeter_schema.reads.sources import Wanted

COLUMNS = [Column("name", lambda row: row[0]), Column("cost_usd", lambda row: row[1], unit="usd", order="cost")]
ROWS = [("beta Two", Decimal(9)), ("Alpha one", None), ("ÉTÉ two", Decimal(10)), ("", Decimal(0))]


def whole(rows):
    return WholeList(SimpleNamespace(), COLUMNS, rows)


@pytest.mark.parametrize(
    ("wanted", "names"),
    [
        (Wanted(), ["beta Two", "Alpha one", "ÉTÉ two", ""]),
        (Wanted("cost"), ["ÉTÉ two", "beta Two", "", "Alpha one"]),
        (Wanted("cost", is_descending=False), ["", "beta Two", "ÉTÉ two", "Alpha one"]),
        (Wanted("name", is_descending=False), ["Alpha one", "beta Two", "ÉTÉ two", ""]),
        (Wanted("cost", search=" TWO "), ["ÉTÉ two", "beta Two"]),
        (Wanted(search="two été"), ["ÉTÉ two"]),
        (Wanted(search='"A two"'), ["beta Two"]),
        (Wanted(search='"two été"'), []),
        (Wanted(cursor="900", limit=3), [""]),
        (Wanted(cursor="nonsense", limit=1), ["beta Two"]),
    ],
)
def test_unknown_values_come_last_and_every_word_is_searched_in_any_case(wanted, names):
    assert [name for name, _ in whole(ROWS).part(wanted).rows] == names


@given(st.lists(st.tuples(st.text("ab", max_size=2), st.none() | st.integers(0, 3)), max_size=30), st.integers(1, 7))
def test_the_pages_together_are_the_download_and_previous_undoes_next(rows, limit):
    source, parts, cursor = whole(rows), [], "0"
    while cursor is not None:
        parts.append(source.part(Wanted("cost", cursor=cursor, limit=limit)))
        cursor = parts[-1].next
    assert [row for part in parts for row in part.rows] == next(source.chunks(Wanted("cost")))
    assert {part.total for part in parts} == {len(rows)}
    assert [source.part(Wanted("cost", cursor=part.previous, limit=limit)) for part in parts[1:]] == parts[:-1]
    assert source.part(Wanted("cost", cursor=parts[0].last, limit=limit)) == parts[-1]


@pytest.mark.parametrize(
    ("amounts", "shown"),
    [
        (["1234.5", "0.583", "3", "0.004", None, "0"], ["$1,234.50", "$0.58", "$3.00", "<$0.01", "–", "$0.00"]),
        (["0.0123", "0.002", "0.00456"], ["$0.0123", "$0.0020", "$0.0046"]),
        (["-2", "-0.001", "5", "0.005"], ["-$2.00", ">-$0.01", "$5.00", "<$0.01"]),
    ],
)
def test_money_in_a_column_has_the_same_decimals_and_is_never_rounded_to_nothing(amounts, shown):
    assert dollars_alike([amount and Decimal(amount) for amount in amounts]) == shown
