"""A cost that is not wholly known never looks exact, on a page or in its files."""

from tests.support.pages import Page
from tests.support.spans import NOON, call, pick, task


def test_a_cost_that_leaves_out_calls_says_so_in_lists_files_and_sentences(service):
    parent = task("one")
    cut_off = {"parent": parent, "finish_word": ["length"]}
    service.send(parent, call(**cut_off), call(**cut_off, request_model="nobody-knows", at=NOON + 2))
    service.calls()
    tasks = Page(service, "tasks?range=all").table("Tasks")
    assert (tasks.rows[0]["cost_usd"], tasks.download()[0]["calls_left_out_of_cost_usd"]) == ("at least $0.012", "1")
    assert [row["cost_usd"] for row in Page(service, "calls?range=all").table("Calls").rows] == ["unknown", "$0.012"]
    assert "At least $0.012, or 100% of the cost, was wasted" in Page(service, "?range=all").text
    lines = Page(service, "statements?period=2026-11&name=").table("Statement").rows
    assert {line["model"]: line["amount_usd"] for line in lines} == {"house-model": "0.01", "nobody-knows": "unknown"}
    service.http.post("/api/v1/bills", content="date,model,amount\n2026-11-10,house-model,0.012")
    (unpriced,) = Page(service, "bills").table("Differences").rows
    assert (unpriced["measured_usd"], unpriced["gap_usd"]) == ("unknown", "–")
    assert (
        "at least $0.012"
        in Page(service, "?range=all&figures=wasted_cost_usd").chart("wasted_cost_usd")["data"][0]["hovertext"]
    )
    assert "calls_left_out_of_cost_usd" not in Page(service, "cost?range=all").table("Cost parts").download()[0]
    (team,) = Page(service, "cost?month=2026-12").table("Cost").download()
    assert (team["previous_usd"], team["calls_left_out_of_previous_usd"]) == ("0.012", "1")


def test_a_task_with_a_call_that_is_priced_in_part_costs_at_least_its_amount(service):
    parent = task("one")
    service.send(parent, call(parent=parent), call(parent=parent, at=NOON + 2, output_tokens=None))
    service.calls()
    assert Page(service, "tasks?range=all").table("Tasks").rows[0]["cost_usd"] == "at least $0.014"


def test_a_cost_that_is_wholly_unknown_is_no_amount_on_statements_and_bills(service):
    service.send(call(team="lost", request_model="nobody-knows", provider="anthropic"), call(team="known"))
    service.calls()
    teams = Page(service, "statements?period=2026-11").table("Statement").sorted_by("amount_usd", "asc")
    assert [row["amount_usd"] for row in teams.table("Statement").download()] == ["0.01", ""]
    assert teams.follow("lost").tiles["Total"] == "unknown"
    service.post("statements/2026-11/close")
    service.send(call(team="lost", request_model="nobody-knows", provider="anthropic"))
    service.calls()
    assert pick(teams.follow("lost").tiles, "Adjustments", "With adjustments") == ("unknown", "unknown")
    service.http.post("/api/v1/bills", content="date,provider,model,amount\n2026-11-10,anthropic,nobody-knows,5")
    accounts = Page(service, "bills").table("Accounts")
    assert (accounts.rows[0]["measured_usd"], accounts.rows[0]["gap_usd"]) == ("unknown", "–")
    assert pick(accounts.download()[0], "measured_usd", "calls_left_out_of_measured_usd") == ("", "2")


def test_the_file_of_a_comparison_has_no_cost_that_is_only_a_lower_bound(service):
    tasks = [
        task(f"t{n}", policy="p", policy_version=f"{1 + n // 40}", at=NOON + n, outcome="success") for n in range(80)
    ]
    unpriced = [call(parent=one, at=one.at + 2, request_model="nobody-knows") for one in tasks[40:]]
    service.send(*tasks, *(call(parent=one) for one in tasks), *unpriced)
    service.calls()
    rows = Page(service, "policies?range=all").table("Comparison").download()
    assert pick(rows[-1], "first_value", "second_value") == ("0.012", "")
