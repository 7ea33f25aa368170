"""Menus, dialogs and forms. Each ends in a new address or in a call to the JSON API, under its access rules."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import dcc, html

from thinkmeter_dashboards.signed_in import may_only_read
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, data, note, to_json

_SEARCHABLE_FROM = 12
_NOT_ALLOWED = "This needs the admin role."
# The value of the choice that is already shown. Every other choice's value is its link.
_SHOWN = "shown"


def chooser(label: str, chosen: str, links: Mapping[str, tuple[str, str]], *, width: int = 190) -> Node:
    """A menu whose choices are links. `links` maps each choice to its text and URL."""
    return dmc.Select(
        id={"choice": label},
        label=label,
        data=[{"label": text, "value": _SHOWN if key == chosen else href} for key, (text, href) in links.items()],
        value=_SHOWN if chosen in links else None,
        searchable=len(links) >= _SEARCHABLE_FROM,
        clearSearchOnFocus=True,
        allowDeselect=False,
        maxDropdownHeight=400,
        w=width,
    )


def option_chooser(view: View, label: str, option: str, chosen: str, choices: Mapping[str, str]) -> Node:
    return chooser(label, chosen, {key: (text, view.link(None, {option: key})) for key, text in choices.items()})


def tabs(view: View, option: str, chosen: str, labels: Mapping[str, str], content: Node) -> Node:
    """`content` is that of the chosen tab."""
    heads = [
        dmc.TabsTab(text, value=_SHOWN if key == chosen else view.link(None, {option: key}))
        for key, text in labels.items()
    ]
    panel = dmc.TabsPanel(content, value=_SHOWN, pt="sm")
    return dmc.Tabs([dmc.TabsList(heads), panel], id={"choice": option}, value=_SHOWN, activateTabWithKeyboard=False)


def dialog_button(text: str, title: str, *content: Node, **attributes: Any) -> Node:
    """The dialog stands outside the page, so what is typed in it outlasts a refresh."""
    dialog = to_json({"title": title, "children": content}).decode()
    return html.Button(text, type="button", **data(dialog=dialog), **{"className": "button", **attributes})


def select(label: str, name: str, choices: Mapping[str, str], **properties: Any) -> Node:
    """It starts at the first choice. One with an empty key stands for giving nothing."""
    options = [{"label": text, "value": key} for key, text in choices.items() if key]
    defaults = {
        "value": next(iter(choices)) or None,
        "placeholder": choices.get(""),
        "allowDeselect": "" in choices,
        "searchable": len(choices) >= _SEARCHABLE_FROM,
    }
    return dmc.Select(label=label, name=name, data=options, **defaults | properties)


def field(label: str, name: str, value: str = "", **properties: Any) -> Node:
    return dmc.TextInput(label=label, name=name, value=value, **properties)


def form(
    button: str, fields: Iterable[Node], *, post: str, done: str, body: Mapping[str, object] = {}, then: str = ""
) -> Node:
    """Sends `body` and the fields that are not empty as JSON. It says `done`, then opens `then` or this page.

    One with fields belongs in a dialog.
    """
    if may_only_read():
        return note(_NOT_ALLOWED)
    return _form(button, fields, post=post, done=done, body=json.dumps(body), then=then)


def address_form(button: str, fields: Iterable[Node], href: str) -> Node:
    """Opens `href` with the fields added."""
    return _form(button, fields, go=href)


def upload_form(fields: Iterable[Node], *, post: str, done: str, then: str = "") -> Node:
    """Sends a file as soon as it is chosen, with its name and the fields as parameters.

    In `done` and `then`, a name in braces stands for that field of the answer.
    """
    if may_only_read():
        return note(_NOT_ALLOWED)
    choose = html.Button("Choose a file, or drop one here", type="button", className="button")
    drop = dcc.Upload(choose, id={"upload": "file"}, className="drop")
    return html.Form([*fields, drop, _status()], className="form", **data(upload=post, done=done, then=then))


def _form(button: str, fields: Iterable[Node], **behaviour: str) -> Node:
    submit = html.Button(button, type="submit", className="button")
    return html.Form([*fields, submit, _status()], className="form", **data(**behaviour))


def _status() -> Node:
    return html.Span(className="status", role="alert")
