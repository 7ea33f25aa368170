"""Once retention has dropped single calls, a figure that needs them says so where it stands."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, Concatenate, ParamSpec

from dash import html

from thinkmeter_analysis.words import expired_before
from thinkmeter_dashboards.view import View

Arguments = ParamSpec("Arguments")


def expiry_note(view: View) -> Any:
    since = view.reader.detail_since
    return html.P(expired_before(since, view.zone), className="notice") if since else None


def notes_expiry(build: Callable[Concatenate[View, Arguments], Any]) -> Callable[Concatenate[View, Arguments], Any]:
    """If anything that `build` reads leaves out expired calls, each card that it makes gets a note under its title."""

    @wraps(build)
    def noted(view: View, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Any:
        partial_before = view.reader.partial_answers
        made = build(view, *arguments, **options)
        if view.reader.partial_answers > partial_before:
            for card in _cards(made):
                card.children.insert(1, expiry_note(view))
        return made

    return noted


def _cards(node: Any) -> Iterator[Any]:
    if isinstance(node, html.Section):
        yield node
    elif isinstance(node, html.Div):
        yield from _cards(node.children)
    elif isinstance(node, list):
        for child in node:
            yield from _cards(child)
