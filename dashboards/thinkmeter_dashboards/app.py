"""The Dash app: one callback turns the URL into a page. Forms act through the JSON API, under its access rules."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dash import ALL, ClientsideFunction, Dash, Input, Output, State, dcc, html
from flask import has_request_context, request

from thinkmeter_analysis.words import counted
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_dashboards.filter_bar import filter_bar
from thinkmeter_dashboards.pages import (
    advisor,
    alerts,
    bills,
    calls,
    cost,
    latency,
    overview,
    policies,
    quality,
    statements,
    task,
    tasks,
    welcome,
)
from thinkmeter_dashboards.view import ROOT, View
from thinkmeter_dashboards.widgets import Node, aria, data, when
from thinkmeter_schema.errors import Invalid, NotFound, Unavailable
from thinkmeter_schema.settle.progress import Progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Page:
    title: str
    render: Callable[[View], list[Node]]
    in_menu: bool = True
    has_filters: bool = True
    needs_data: bool = True


PAGES = {
    "": _Page("Overview", overview.render),
    "cost": _Page("Cost", cost.render),
    "statements": _Page("Statements", statements.render, has_filters=False),
    "bills": _Page("Bills", bills.render, has_filters=False, needs_data=False),
    "latency": _Page("Latency", latency.render),
    "alerts": _Page("Alerts", alerts.render, has_filters=False, needs_data=False),
    "tasks": _Page("Tasks", tasks.render),
    "task": _Page("Task", task.render, in_menu=False, has_filters=False),
    "policies": _Page("Policies", policies.render),
    "advisor": _Page("Advisor", advisor.render),
    "calls": _Page("Calls", calls.render),
    "quality": _Page("Data quality", quality.render, needs_data=False),
}

_INDEX = """<!DOCTYPE html>
<html lang="en"><head>{%metas%}<title>{%title%}</title><link rel="icon" href="/ui/assets/icon.svg">{%css%}</head>
<body>{%app_entry%}<footer>{%config%}{%scripts%}{%renderer%}</footer></body></html>"""


def create_dashboards(workspace: Workspace) -> Dash:
    app = Dash(
        __name__,
        title="Thinkmeter",
        update_title=None,
        requests_pathname_prefix=ROOT,
        assets_folder=str(Path(__file__).with_name("assets")),
        index_string=_INDEX,
        suppress_callback_exceptions=True,
        add_log_handler=False,
    )
    app.layout = html.Div([dcc.Location(id="url", refresh=False), dcc.Store(id="again"), html.Div(id="page")])

    @app.callback(Output("page", "children"), Input("url", "pathname"), Input("url", "search"), Input("again", "data"))
    def show(pathname: str | None, search: str | None, again: object) -> Node:
        return render(workspace, (pathname or "").removeprefix(ROOT).strip("/"), search or "")

    app.clientside_callback(ClientsideFunction("thinkmeter", "follow"), Input({"chart": ALL}, "clickData"))
    app.clientside_callback(
        ClientsideFunction("thinkmeter", "upload"),
        Input({"upload": ALL}, "contents"),
        State({"upload": ALL}, "filename"),
    )
    return app


def render(workspace: Workspace, page: str, search: str) -> Node:
    view = View(workspace, page, search)
    notices: list[Node] = []
    try:
        progress = view.reader.quick()
        notices = _notices(view, progress)
        content = _content(view, progress)
    except (Invalid, NotFound, Unavailable) as error:
        content = _problem(str(error))
    except Exception:
        logger.exception("The %r page failed", page)
        content = _problem("Something went wrong. The service's log has the details.")
    # The key makes the browser rebuild menus and fields, which would otherwise keep what was last chosen in them.
    return html.Div([_menu(view), html.Main([*notices, *content], id="main")], key=f"{page}{search}{view.now}")


def _content(view: View, progress: Progress) -> list[Node]:
    if (page := PAGES.get(view.page)) is None:
        raise NotFound("There is no such page.")
    if progress.is_rebuilding and view.page != "alerts":
        return welcome.counting()
    if page.needs_data and not view.days_with_data:
        return welcome.counting() if progress.pending_spans else welcome.render(view)
    content = page.render(view)
    return [
        html.Div([html.H1(page.title), filter_bar(view) if page.has_filters else None], className="top"),
        *content,
    ]


def _notices(view: View, progress: Progress) -> list[Node]:
    notices = []
    if view.workspace.is_demo:
        notices.append(
            html.P("Demo: all of this traffic is synthetic, and is deleted when the service stops.", className="notice")
        )
    as_of, waiting = f"Figures are as of {when(view, progress.as_of)}.", counted(progress.pending_spans, "newer span")
    if progress.stalled_because is not None:
        text = f" {as_of} Stored and waiting: {waiting}. The cause: {progress.stalled_because}"
        notices.append(html.P([html.Strong("Counting has stopped."), text], className="notice warning", role="alert"))
    elif progress.is_rebuilding:
        text = f"All figures are being derived again. Still to count: {counted(progress.pending_spans, 'span')}."
        notices.append(html.P(text, className="notice", role="status"))
    elif progress.pending_spans:
        notices.append(html.P(f"{as_of} Stored and being counted: {waiting}.", className="notice", role="status"))
    if progress.set_aside_spans:
        text = f"Figures leave out {counted(progress.set_aside_spans, 'stored span')} that could not be counted. "
        link = html.A("See Data quality", href=view.link("quality"))
        notices.append(html.P([text, link], className="notice warning", role="alert"))
    return notices


def _problem(message: str) -> list[Node]:
    back = html.A("Back to the overview", href=ROOT)
    return [
        html.Div([html.H1("This page cannot be shown"), html.P(message), back], className="card problem", role="alert")
    ]


def _menu(view: View) -> Node:
    links = [
        html.A(page.title, href=view.link(name), **aria(current="page" if name == view.page else "false"))
        for name, page in PAGES.items()
        if page.in_menu
    ]
    theme = html.Button(
        "◐", title="Light or dark", **aria(label="Switch between light and dark"), **data(theme="switch")
    )
    brand = html.A("Thinkmeter", href=ROOT, className="brand")
    return html.Header(
        [brand, html.Nav(links), html.Span(view.zone.key, className="zone"), _sign_out(), theme], className="bar"
    )


def _sign_out() -> Node:
    who = request.environ.get("asgi.scope", {}).get("state", {}).get("who") if has_request_context() else None
    return who and html.Form(html.Button("Sign out", title=f"Signed in as {who}"), action="/logout", method="POST")
