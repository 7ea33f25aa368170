"""What to change, on the evidence of real traffic."""

from dataclasses import replace

from dash import html

from thinkmeter_analysis.advice.advisor import DEFAULT_TARGET, Limits, advise
from thinkmeter_analysis.advice.cards import Advice
from thinkmeter_analysis.advice.usage import LEAST_CALLS
from thinkmeter_analysis.words import dollars, in_unit
from thinkmeter_dashboards.columns import Column, filter_column
from thinkmeter_dashboards.controls import option_chooser
from thinkmeter_dashboards.expiry import notes_expiry
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, badge, card, code, empty, grid, note
from thinkmeter_schema.reads.usage import Group

_TARGETS = {str(share): f"{share:.1%}" for share in (0.005, 0.01, DEFAULT_TARGET, 0.05, 0.1)}
_MOST_CARDS = 12


@notes_expiry
def render(view: View) -> list[Node]:
    target = next((name for name in _TARGETS if name == view.options.get("target")), str(DEFAULT_TARGET))
    report = advise(view.workspace, view.query, float(target))
    columns: list[Column[Limits]] = [
        filter_column(view, "task_type", lambda row: row.task_type),
        filter_column(view, "policy", lambda row: row.policy),
        replace(filter_column(view, "policy_version", lambda row: row.policy_version), label="Version"),
        filter_column(view, "step", lambda row: row.step),
        filter_column(view, "model", lambda row: row.model),
        filter_column(view, "level", lambda row: row.level),
        Column("status", lambda row: row.status),
        Column("calls", lambda row: row.calls, unit="count"),
        Column("cap", lambda row: row.cap, "Cap now", "tokens"),
        Column("cut_off_rate", lambda row: row.cut_off_rate, "Cut off", "ratio"),
        Column(
            "advised_cap",
            lambda row: row.advised_cap,
            "Smallest cap",
            "tokens",
            "The smallest cap that keeps cut-offs under the target.",
            show=lambda row: _known(row.advised_cap, "tokens"),
        ),
        Column(
            "advised_timeout_ms",
            lambda row: row.advised_timeout_ms,
            "Timeout",
            "ms",
            "A deadline for a whole run of the policy: the time in which 99% of tasks finish, with room to spare.",
            show=lambda row: _known(row.advised_timeout_ms, "ms"),
        ),
    ]
    nothing = f"No group has {LEAST_CALLS} calls in this range."
    return [
        html.Div(option_chooser(view, "Cut-offs to allow", "target", target, _TARGETS), className="menus"),
        note(report.summary) if report.advice else card("Advice", empty(report.summary)),
        grid(*(_advice(view, one) for one in report.advice[:_MOST_CARDS]), pairs=True) if report.advice else None,
        note(f"thinkmeter advise lists {len(report.advice) - _MOST_CARDS:,} more.")
        if len(report.advice) > _MOST_CARDS
        else None,
        card(
            "Limits from the tokens really used",
            table(view, "Limits", columns, report.limits, nothing=nothing, page_rows=25),
        ),
    ]


def _known(value: int | None, unit: str) -> str:
    return "cannot tell" if value is None else in_unit(value, unit)


def _advice(view: View, advice: Advice) -> Node:
    change = advice.monthly_bill_change_usd
    money = (
        None
        if not change
        else badge(
            f"{'saves' if change < 0 else 'costs'} about {dollars(abs(change))} a month", "good" if change < 0 else ""
        )
    )
    by = "level" if advice.kind == "lower_level" else "policy_version"
    link = html.A("See the comparison", href=view.link("policies", task_type=advice.task_type, by=by))
    if advice.kind == "check_failures":
        link = html.A("See the calls", href=view.narrowed(vars(advice), Group._fields, "calls"))
    return card(
        f"{advice.task_type}: {advice.advice}",
        note(advice.subject),
        html.P([advice.evidence, " ", link]),
        code(advice.policy_lines) if advice.policy_lines else None,
        action=money,
    )
