"""The Cost page's table: cost by one or two dimensions, against the previous period."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from urllib.parse import urlsplit

from dash import html

from thinkmeter_analysis.finance.cost_gaps import GAP_METRICS, UNCOSTED
from thinkmeter_analysis.finance.statements import PAYERS
from thinkmeter_dashboards.columns import Column, dimension_column, metric_column
from thinkmeter_dashboards.controls import option_chooser
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.groups import groups
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View, address
from thinkmeter_dashboards.widgets import Node, card, label_of, note
from thinkmeter_schema.query.dimensions import DIMENSIONS, TIME_DIMENSIONS
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.reads.breakdown import CHANGE, GROWTH, PREVIOUS, Breakdown
from thinkmeter_schema.reads.sources import Part, Wanted
from thinkmeter_schema.reads.tasks import tag_dimensions

_METRICS = ("cost_usd", "reasoning_cost_share", "wasted_cost_usd", *GAP_METRICS)
_COMPARED = ("cost_usd", *GAP_METRICS)


@notes_expiry
def cost_groups(view: View, by: str, then: str) -> Node:
    names = list(dict.fromkeys(filter(None, (by, then))))
    source = groups(view, names, _METRICS, compared=_COMPARED)
    columns = [
        *(dimension_column(view, name) for name in names),
        metric_column("cost_usd", pinned=True),
        *(_comparison(view) if source.before else ()),
        *map(metric_column, _METRICS[1:]),
    ]
    payer = next((name for name in names if name in PAYERS), None)
    has_statements = payer and not set(names) & set(TIME_DIMENSIONS)
    if payer and has_statements:
        columns.append(_statement_column(view, payer, names))
    rows = _WithLatestMonth(view, source) if has_statements else source
    choices = {name: label_of(name) for name in (*DIMENSIONS, *tag_dimensions(view.reader), *names)}
    menus = [
        option_chooser(view, "By", "by", by, choices),
        option_chooser(view, "Then by", "then", then, {"": "Nothing"} | choices),
    ]
    return card(
        "Breakdown",
        table(view, "Cost", columns, rows, order="cost_usd"),
        note(view.periods.sentence),
        help="The cost of each group. Click a name to see only its calls on this page.",
        action=html.Div(menus, className="menus"),
    )


def _comparison(view: View) -> list[Column[Row]]:
    previous, change, growth = (f"{prefix}cost_usd" for prefix in (PREVIOUS, CHANGE, GROWTH))

    def in_words(row: Row) -> str:
        return view.periods.change("cost_usd", {name: row[PREVIOUS + name] for name in _COMPARED}, row)

    def left_out(row: Row) -> int:
        return sum(row[PREVIOUS + name] for name in UNCOSTED)

    of_before = f"The cost of {view.periods.before_days}."
    return [
        Column(
            "previous_usd",
            lambda row: row[previous],
            "Previous period",
            "usd",
            of_before,
            order=previous,
            left_out=left_out,
        ),
        Column(
            "change_usd", lambda row: row[change], "Change", "usd", "The cost minus the previous one.", order=change
        ),
        Column(
            "change",
            lambda row: row[growth],
            "Change in percent",
            "ratio",
            show=in_words,
            order=growth,
            wraps_at_px=110,
        ),
    ]


@dataclass(frozen=True)
class _WithLatestMonth:
    """The rows that are shown also have `month`: the latest in which they have calls, if there is one."""

    view: View
    source: Breakdown

    def part(self, wanted: Wanted) -> Part[Row]:
        part, by = self.source.part(wanted), self.source.query.group_by
        keys = [tuple(row[name] for name in by) for row in part.rows]
        by_month = self.view.workspace.rows(self.view.query.among(by, keys).ask("calls", by=("month", *by)))
        latest = {tuple(row[name] for name in by): row["month"] for row in by_month}
        return replace(part, rows=[row | {"month": latest.get(key)} for key, row in zip(keys, part.rows, strict=True)])

    def chunks(self, wanted: Wanted) -> Iterator[list[Row]]:
        return self.source.chunks(wanted)


def _statement_column(view: View, payer: str, names: list[str]) -> Column[Row]:
    def link(row: Row) -> str | None:
        # With the row's own view, the statement can say why its amount is another.
        of_row = urlsplit(view.narrowed(row, names, "")).query
        chosen = {"period": row["month"], "by": payer, "name": row[payer] or "", "row": of_row}
        return address("statements", chosen) if row["month"] else None

    def text(row: Row) -> str:
        return f"Statement for {date.fromisoformat(row['month'] + '-01'):%b %Y}" if row["month"] else ""

    about = f"What the {payer} owes for a whole month, with no filter. It is the latest in which the row has calls."
    return Column("statement", help=about, link=link, show=text, wraps_at_px=115)
