"""What every page shares: the range, filters, links, tables and charts over time."""

from dataclasses import replace
from decimal import Decimal
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.pages import Page, Part
from tests.support.spans import NOON, call, task
from thinkmeter_schema.query.query import OTHERS, Query

pytestmark = pytest.mark.xdist_group("tenants")
NOVEMBER = "cost?month=2026-11"


def test_a_chart_has_the_highest_totals_and_the_rest_as_one(tenants):
    traces = Page(tenants, f"{NOVEMBER}&by=tenant").chart("cost_usd")["data"]
    assert [trace["name"] for trace in traces] == [*(f"tenant-{n}" for n in range(40, 32, -1)), "All others"]
    # 1 + 2 + ... + 32 is 528.
    assert traces[-1]["y"][9:14] == [528, 628, 528, 528, None]


def test_other_groups_are_one_for_percentiles_too(tenants):
    query = replace(Query(["calls", "p50_latency_ms"], ["tenant"]), apart=[[f"tenant-{n:02}"] for n in range(1, 38)])
    query = replace(query, filters={"team": [""]})
    (others,) = [row for row in tenants.workspace.rows(query) if row["tenant"] == OTHERS]
    assert others == {"tenant": OTHERS, "calls": 12, "p50_latency_ms": pytest.approx(39_000, rel=0.01)}


def test_a_series_keeps_its_colour_whatever_the_range_and_filters(tenants):
    def colours(search):
        traces = Page(tenants, f"cost?by=tenant&{search}").chart("cost_usd")["data"]
        return {trace["name"]: trace["marker"]["color"] for trace in traces}

    whole, first = colours("month=2026-11"), colours("range=all&tenant=tenant-01&tenant=tenant-02&tenant=tenant-39")
    assert len(set(whole.values())) == 9
    assert colours("day=2026-11-11").items() >= {(name, whole[name]) for name in ("tenant-34", "tenant-40")}
    assert colours("range=all&tenant=tenant-02&tenant=tenant-39").items() < first.items()
    assert first["tenant-39"] == whole["tenant-39"]


def test_a_step_that_the_range_cuts_opens_only_the_part_that_it_counts(tenants):
    steps = Page(tenants, "cost?from=2026-11-10T13:00&to=2026-11-20T06:00").chart("cost_usd")["layout"]["meta"]
    assert (steps[0]["from"], steps[0]["to"]) == ("2026-11-10T13:00:00+00:00", "2026-11-11T00:00:00+00:00")
    assert steps[-1]["to"] == "2026-11-20T06:00:00+00:00"


def test_a_table_is_sorted_searched_paged_and_downloaded_in_that_order(tenants):
    table = Page(tenants, f"{NOVEMBER}&by=tenant").table("Cost")
    assert table.count == "1 to 15 of 41"
    table = table.sorted_by("cost_usd", "asc").table("Cost").follow("Last").table("Cost")
    assert (table.count, table.rows[-1]["cost_usd"]) == ("31 to 41 of 41", "$160.00")
    found = Page(tenants, f"{NOVEMBER}&by=tenant&cost.order=tenant&cost.search=TENANT-1+").table("Cost")
    assert found.count == "10 rows"
    assert [(row["tenant"], Decimal(row["cost_usd"])) for row in found.download()] == [
        (f"tenant-{n}", 4 * n) for n in range(19, 9, -1)
    ]


@pytest.mark.parametrize(
    ("search", "cost"),
    [
        ("tenant=tenant-02&tenant=tenant-03", "$20.00"),
        ("tenant=+tenant-02+", "$8.00"),
        ("tenant=+", "$3,380.00"),
        ("team=spaced+", "$100.00"),
        ("team=", "$3,280.00"),
    ],
)
def test_stray_spaces_in_a_filter_do_not_empty_the_page(tenants, search, cost):
    assert Page(tenants, f"{NOVEMBER}&{search}").tiles["Cost"] == cost


def test_filters_that_match_nothing_say_so(tenants):
    page = Page(tenants, "cost?month=2026-10&tenant=burst")
    assert "Nothing in this range matches these filters" in page.text
    assert page.follow("Look at all time").tiles["Cost"] == "$100.00"


def test_a_menu_finds_any_value_that_the_other_filters_leave(tenants):
    def choices(search):
        return [one["label"] for one in tenants.http.get(f"/ui/_choices/{NOVEMBER}&{search}").json()]

    assert choices("dimension=tenant&text=+NT-07") == ["tenant-07"]
    assert choices("dimension=tenant&text=&team=spaced+&tenant=gone") == ["burst", "gone"]
    assert choices("dimension=team&text=") == ["(none)", "spaced "]


@pytest.mark.parametrize(
    ("search", "cause"),
    [("from=2026-11-12&to=2026-11-10", "From is later than To"), ("range=never", "range"), ("from=soon", "ISO 8601")],
)
def test_a_range_that_cannot_be_read_leaves_the_way_out(tenants, search, cause):
    page = Page(tenants, f"cost?tenant=burst&{search}")
    assert cause in page.problem
    assert page.find("MultiSelect", value=["=burst"])
    (month,) = [one for one in page.find("Select", label="Range")[0]["props"]["data"] if "November" in one["label"]]
    assert Page(tenants, month["value"]).tiles["Cost"] == "$100.00"


def test_a_range_shows_its_time(tenants):
    assert "1 to 30 Nov 2026 · Updated" in Page(tenants, NOVEMBER).text
    assert "10 Nov 2026 09:00 to 13:30 · " in Page(tenants, "?from=2026-11-10T09:00&to=2026-11-10T13:30").text
    assert " to now · Updated" in Page(tenants, "?range=1h").text


def test_links_keep_the_way_of_selecting_by_time(tenants):
    page = Page(tenants, "latency?from=2026-11-10T12:00&to=2026-11-10T13:00&time=ended")
    series = page.chart("p95_latency_ms")["data"][0]["meta"]
    assert all("time=ended" in href for href in (series, page.link("Zoom out"), page.menu.link("Calls")))
    assert "time=" not in page.link("By when calls ended ×")


def test_the_menu_opens_the_statement_of_the_chosen_month(tenants):
    assert Page(tenants, "cost?month=2026-10").menu.link("Statements") == "/ui/statements?period=2026-10"


def test_a_page_without_filters_passes_on_the_last_range_and_filters_that_worked(tenants):
    def after(*paths):
        shared = ""
        for path in paths:
            answer = tenants.http.get(f"/ui/_page/{path}", headers={"x-thinkmeter-shared": shared}).json()
            shared = answer["shared"]
        return dict(Part(tenants, answer["parts"]["menu"]).links)

    links = after("tasks?month=2026-11&team=&search=zz", "cost?from=2026-12-01&to=2026-11-01", "alerts", "help")
    assert (links["Tasks"], links["Bills"]) == ("/ui/tasks?month=2026-11&team=", "/ui/bills")


def test_a_series_with_no_name_is_named_as_in_its_legend(tenants):
    assert [trace["name"] for trace in Page(tenants, NOVEMBER).chart("cost_usd")["data"]] == ["(none)", "spaced "]


def test_leaving_a_task_does_not_turn_its_fields_into_filters(service):
    parent = task("one", tenant="acme")
    service.send(parent, call(parent=parent, at=NOON))
    page = Page(service, "tasks?range=all&tenant=acme")
    assert parse_qs(urlsplit(page.menu.link("Cost")).query) == {"range": ["all"], "tenant": ["acme"]}
    assert [href for _, href in page.follow("one").menu.links if "?" in href] == []


def test_a_download_from_a_page_that_now_leads_elsewhere_is_not_found(service):
    parent = task("one")
    service.send(parent, call(parent=parent))
    service.calls()
    assert service.http.get("/ui/_csv/search?q=one&table=matches").status_code == 404


def test_the_browser_keeps_scripts_and_no_figures(tenants):
    def caching(path):
        return tenants.http.get(path).headers.get("cache-control")

    assert {caching(path) for path in ("/ui/", "/ui/_page/cost", "/api/v1/calls")} == {"no-store"}
    plotly = "/ui/_dash-component-suites/plotly/package_data/plotly.min.js"
    first = tenants.http.get(plotly)
    again = tenants.http.get(plotly, headers={"if-none-match": first.headers["etag"]})
    assert [(one.status_code, one.headers.get("cache-control")) for one in (first, again)] == [(200, None), (304, None)]
