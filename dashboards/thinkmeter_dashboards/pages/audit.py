"""Who did what, in sentences."""

from thinkmeter_analysis.finance.audit_trail import DescribedEntry, described
from thinkmeter_dashboards.columns import Column
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, card
from thinkmeter_schema.store.records import audit_trail


def render(view: View) -> list[Node]:
    columns: list[Column[DescribedEntry]] = [
        Column("at", lambda entry: entry.at, "When"),
        Column("sentence", lambda entry: entry.sentence, "What happened", pinned=True),
    ]
    entries = described(audit_trail(view.workspace.store), view.zone)
    listed = table(
        view,
        "Audit trail",
        columns,
        entries,
        nothing="Nothing has been done yet.",
        page_rows=25,
        order="at",
        is_main=True,
    )
    about = "Changes to months, bills, prices, silences and stored data. A task's outcome is in its own history."
    return [card("Who did what", listed, help=about)]
