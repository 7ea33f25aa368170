"""Which earlier period a range is compared with."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.analysis.test_closing import costing
from tests.support.pages import as_text
from tests.support.spans import call, pick
from thinkmeter_analysis.finance.periods import compare, name_range, previous_range
from thinkmeter_dashboards.frame import render
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.times import EARLIEST, LATEST, parse_time

BERLIN = ZoneInfo("Europe/Berlin")


def previous(start, end, now="2027-01-04T15:30", zone=BERLIN, **options):
    moments = (parse_time("time", text, zone) for text in (start, end, now))
    return name_range(*previous_range(*moments, zone, **options), zone)


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("2026-11-01", "2026-12-01", "1 to 31 Oct 2026"),
        ("2026-11-01", "2026-11-30T23:59", "1 to 31 Oct 2026"),
        ("2026-03-01", "2026-04-01", "1 to 28 Feb 2026"),
        ("2026-11-01", "2027-01-01", "1 Sep 2026 to 31 Oct 2026"),
        ("2026-04-01", "2026-07-01", "1 Jan 2026 to 31 Mar 2026"),
        ("2025-01-01", "2026-01-01", "1 Jan 2024 to 31 Dec 2024"),
        ("2026-11-01", "2026-11-02", "31 Oct 2026"),
        ("2026-11-10", "2026-11-17", "3 to 9 Nov 2026"),
        # The clocks go back on 25 October.
        ("2026-10-26", "2026-11-02", "19 to 25 Oct 2026"),
        ("2026-10-25", "2026-10-26", "24 Oct 2026"),
        ("2026-10-25T12:00", "2026-10-26T12:00", "24 Oct 2026 13:00 to 25 Oct 2026 12:00"),
        # These are still running.
        *(
            ("2027-01-01", end, "1 Dec 2026 00:00 to 4 Dec 2026 15:30")
            for end in ("2027-01-04T15:30", "2027-01-05", "2027-01-20", "2027-02-01", "2100-01-01")
        ),
        ("2027-01-01", "2027-04-01", "1 Oct 2026 00:00 to 4 Oct 2026 15:30"),
        ("2027-01-01", "2028-01-01", "1 Jan 2026 00:00 to 4 Jan 2026 15:30"),
        *(("2027-01-04", end, "3 Jan 2027 00:00 to 15:30") for end in ("2027-01-04T15:30", "2027-01-05", "2100-01-01")),
        ("2027-01-04", "2027-01-11", "28 Dec 2026 00:00 to 15:30"),
        ("2027-01-04T15:00", "2027-01-04T16:00", "4 Jan 2027 14:00 to 14:30"),
    ],
)
def test_the_period_before(start, end, expected):
    assert previous(start, end) == expected


def test_months_of_other_lengths_and_days_without_a_midnight():
    assert previous("2027-03-01", "2027-04-01", now="2027-03-30T12:00") == "1 to 28 Feb 2027"
    rolling = previous("2027-03-01", "2027-03-31", now="2027-03-30T12:00", is_rolling=True)
    assert rolling == "30 Jan 2027 00:00 to 28 Feb 2027 12:00"
    assert previous("2026-09-06", "2026-09-07", zone=ZoneInfo("America/Santiago")) == "5 Sep 2026"


moments = st.timedeltas(timedelta(), timedelta(days=15 * 365)).map(lambda since: EARLIEST + since)
days = moments.map(lambda moment: datetime(moment.year, moment.month, moment.day, tzinfo=BERLIN).astimezone(UTC))


@given(st.lists(moments | days | st.sampled_from([EARLIEST, LATEST]), min_size=2, max_size=2), moments)
def test_the_period_before_never_overlaps_the_range(bounds, now):
    start, end = sorted(max(bound, EARLIEST) for bound in bounds)
    before, until = previous_range(start, end, now, BERLIN)
    assert EARLIEST <= before <= until <= start
    assert until - before <= max(min(end, now) - start, timedelta()) + timedelta(days=4)


def test_page_api_and_command_compare_november_with_all_of_october(service):
    def at(month, day):
        return datetime(2026, month, day, 12, tzinfo=UTC).timestamp()

    def page(start, end):
        return as_text(render(service.workspace, "cost", f"from={start}&to={end}"))

    service.send(
        *(costing(usd, at=at(month, day)) for usd, month, day in ((1, 7, 20), (1, 8, 5), (6, 10, 1), (4, 10, 20))),
        costing(8, at=at(11, 9)),
        costing(8, at=at(12, 9)),
        *(call(request_model="unlisted", at=at(month, 9)) for month in (9, 12)),
    )
    sentence = "This compares 1 to 30 Nov 2026 with 1 to 31 Oct 2026."
    found = service.get("waterfall", from_="2026-11-01", to="2026-12-01")
    assert pick(found, "before_usd", "after_usd", "note") == ("10", "8", sentence)
    assert pick(found, "before_from", "before_to") == ("2026-10-01T00:00:00Z", "2026-11-01T00:00:00Z")
    november = page("2026-11-01", "2026-12-01")
    # The tiles, the waterfall and the table each name the days.
    assert (november.count(sentence), november.count('"▼ 20%"'), "▲" in november) == (3, 2, False)
    printed = service.command("waterfall", "--from", "2026-11-01", "--to", "2026-12-01").stdout
    assert (sentence in printed, printed.split()[-2:]) == (True, ["after", "8"])
    running = compare(
        service.workspace, Query(start=datetime(2026, 11, 1, tzinfo=UTC)), datetime.fromtimestamp(at(11, 9), UTC)
    )
    assert running.sentence == "This compares 1 to 9 Nov 2026 so far with 1 Oct 2026 00:00 to 9 Oct 2026 12:00."
    unknown = service.get("waterfall", month="2026-10")
    assert pick(unknown, "before_usd", "changes_usd", "after_usd") == (None, {}, "10")
    assert "earlier cost unknown" in page("2026-10-01", "2026-11-01")
    assert "no change (known costs only)" in page("2026-12-01", "2027-01-01")
    assert "no change (earlier period partial)" in page("2026-08-01", "2026-09-01")
    assert "There is no earlier data" in page("2026-07-01", "2026-08-01")
