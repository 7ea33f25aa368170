"""What each word on the pages means."""

from dash import html

from thinkmeter_analysis.glossary import Entry, glossary
from thinkmeter_dashboards.columns import Column
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, card, note

_KINDS = "A metric is a figure. A dimension is something to filter or split the figures by. A term is any other word."


def render(view: View) -> list[Node]:
    columns: list[Column[Entry]] = [
        Column("word", lambda entry: entry.word, show=lambda entry: html.Strong(entry.word), wraps_at_px=120),
        Column("meaning", lambda entry: entry.meaning, wraps_at_px=215),
        Column("kind", lambda entry: entry.kind, help=_KINDS),
        Column("api_name", lambda entry: entry.api_name, "Name in the API", help="Also in addresses and alert rules."),
    ]
    listed = table(view, "Words", columns, glossary(), page_rows=25, is_main=True)
    return [
        card(
            "What the words mean", listed, note("Headings and dotted words explain themselves when you point at them.")
        )
    ]
