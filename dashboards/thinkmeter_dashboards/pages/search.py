"""What an id from the search box leads to."""

from collections.abc import Callable

from dash import html

from thinkmeter_analysis.words import day_in_words
from thinkmeter_dashboards.columns import Column, Item, unknown_cost_calls
from thinkmeter_dashboards.pages.task_calls import arithmetic_button
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import Redirect, View, address
from thinkmeter_dashboards.widgets import Node, card, empty, note, task_link
from thinkmeter_schema.reads.search import MAX_MATCHES, IdMatch, SearchResult, find_by_id
from thinkmeter_schema.rows import Call, Task

_WHAT_IS_SEARCHED = (
    "Search looks for a task id, whole or in part, and for a whole trace id, span id or provider's response id. "
    "Letter case and spaces do not matter, and no range or filter applies."
)


def render(view: View) -> list[Node]:
    text = view.options.get("q", "")
    if not text.strip():
        return [card("Find a task or call", empty("Paste an id into the box at the top."), note(_WHAT_IS_SEARCHED))]
    result = find_by_id(view.reader, text)
    if not result.matches:
        return [card(f"Nothing matches “{result.searched}”", html.P(_WHAT_IS_SEARCHED), html.P(_expiry(view, result)))]
    if len(result.matches) == 1 and (only := result.matches[0].task) and (href := task_link(only)):
        raise Redirect(href)
    return [
        card(f"Matches for “{result.searched}”", _more(result), _matches(view, result), note(_expiry(view, result)))
    ]


def task_columns(work: Callable[[Item], Task | Call]) -> list[Column[Item]]:
    """Enough to tell which of several tasks is meant."""

    def link(row: Item) -> str | None:
        return task_link(work(row)) if isinstance(work(row), Task) else None

    return [
        Column("task_id", lambda row: work(row).task_id, "Task", link=link),
        Column("task_type", lambda row: work(row).task_type),
        Column("tenant", lambda row: work(row).tenant),
        Column("environment", lambda row: work(row).environment),
        Column("started_at", lambda row: work(row).started_at, "Started"),
        Column(
            "cost_usd",
            lambda row: work(row).cost_usd,
            "Cost",
            "usd",
            pinned=True,
            left_out=lambda row: unknown_cost_calls(work(row)),
        ),
    ]


def _matches(view: View, result: SearchResult) -> Node:
    def how(match: IdMatch) -> str:
        return f"{'whole' if match.is_exact else 'part of the'} {match.matched.replace('_', ' ')}"

    task, *others = task_columns(IdMatch.found)
    columns = [task, Column("match", how), *others]
    if any(match.call for match in result.matches):
        columns.insert(
            1, Column("call", show=lambda match: match.call and arithmetic_button("Show the call", match.call))
        )
    return table(view, "Matches", columns, result.matches, is_main=True)


def _more(result: SearchResult) -> Node:
    if not result.has_more:
        return None
    cut = f"These are the first {MAX_MATCHES} matches. "
    if result.matches[0].is_exact:
        return html.P(cut)
    in_list = address("tasks", {"search": result.searched, "range": "all", "replay": "true"})
    return html.P([cut, html.A("Search the list of tasks for them all", href=in_list)])


def _expiry(view: View, result: SearchResult) -> str:
    if result.detail_since is None:
        return "Tasks of every age were searched, and none has expired."
    day = day_in_words(result.detail_since.astimezone(view.zone).date())
    return f"Tasks and calls from before {day} have expired, and cannot be found."
