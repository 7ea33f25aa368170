"""What fires, what fired, and what is silenced."""

import json
from urllib.parse import urlsplit

import msgspec
from dash import html

from thinkmeter_analysis.alerts.destinations import describe, destinations_of
from thinkmeter_analysis.alerts.records import AlertRecords, Overview
from thinkmeter_analysis.alerts.settings import Rule
from thinkmeter_analysis.alerts.states import Alert
from thinkmeter_analysis.words import counted, duration, figure, span_of
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Column, Node, badge, card, field, form, select, table, tile, tile_row
from thinkmeter_schema.query.metrics import METRICS, Row

_LENGTHS = {"2h": "2 hours", "30m": "30 minutes", "1d": "1 day", "1w": "1 week"}
_TONES = {"firing": "bad", "resolved": "good"}
_ALERT = [
    Column("state", show=lambda row: badge(row["state"], _TONES.get(row["state"], ""))),
    Column("rule", link=lambda row: row["link"]),
    Column("group"),
    Column("summary", "What was found"),
    Column("cause", "Mostly from"),
]


def _row(alert: Alert) -> Row:
    link = urlsplit(alert.link)
    return msgspec.structs.asdict(alert) | {
        "group": describe(alert.finding.labels) or "all",
        "summary": alert.finding.summary,
        "cause": describe(alert.cause) or None,
        "link": alert.link and f"{link.path}?{link.query}",
    }


def render(view: View) -> list[Node]:
    found = AlertRecords(view.workspace.store).overview(view.now)
    active = [
        _row(alert) | ({"state": "silenced"} if alert.key in found.silenced_keys else {}) for alert in found.alerts
    ]
    return [
        tile_row(
            tile("Firing", f"{sum(alert.state == 'firing' for alert in found.alerts)}"),
            tile(
                "Pending",
                f"{sum(alert.state == 'pending' for alert in found.alerts)}",
                help="True, but not yet for long enough.",
            ),
            tile(
                "Rules failing",
                f"{len(found.failing_rules)}",
                help="Their alerts stay as they were until they work again.",
            ),
            tile("Messages waiting", f"{found.undelivered_messages}", help="Each is tried until it arrives."),
        ),
        card(
            "Now",
            table(
                view,
                "Alerts",
                [*_ALERT, Column("active_at", "Since"), Column("", "Action", show=_silence_button)],
                active,
                nothing="Nothing is firing.",
            ),
        ),
        card(
            "History",
            table(
                view,
                "Alert history",
                [Column("evaluated_at", "When"), *_ALERT],
                list(map(_row, found.history)),
                nothing="Nothing has fired yet.",
                shown_rows=15,
            ),
        ),
        _silences(view, found),
        _rules(view, found),
    ]


def _silence_button(row: Row) -> Node:
    body = json.dumps({"rule": row["rule"], "labels": row["finding"].labels, "duration": "2h"})
    return form("Silence 2 h", [], post="/api/v1/silences", body=body) if row["state"] != "silenced" else None


def _silences(view: View, found: Overview) -> Node:
    rows = [
        msgspec.structs.asdict(one) | {"rule": one.rule or "every rule", "group": describe(one.labels) or "all"}
        for one in found.silences
    ]
    end = Column("", "Action", show=lambda row: form("End now", [], post=f"/api/v1/silences/{row['id']}/end"))
    rules = {rule.name: rule.name for rule in view.workspace.settings.alerting.all_rules} | {"": "Every rule"}
    fields = [select("Rule", "rule", rules), select("For", "duration", _LENGTHS), field("Why", "comment")]
    listed = table(
        view,
        "Silences",
        [*map(Column, ("rule", "group", "until", "by", "comment")), end],
        rows,
        nothing="Nothing is silenced.",
    )
    return card("Silences", listed, form("Add silence", fields, post="/api/v1/silences"))


def _rules(view: View, found: Overview) -> Node:
    alerting, errors = (
        view.workspace.settings.alerting,
        {failure.rule: failure.error for failure in found.failing_rules},
    )
    rows = [
        {"rule": rule.name, "condition": _condition(rule), "by": ", ".join(rule.query().group_by) or None}
        | {"sent_to": counted(len(destinations_of(alerting, rule)), "destination"), "error": errors.get(rule.name)}
        for rule in alerting.all_rules
    ]
    health = Column(
        "error",
        "Health",
        show=lambda row: (
            html.Span([badge("failing", "bad"), f" {row['error']}"]) if row["error"] else badge("ok", "good")
        ),
    )
    return card("Rules", table(view, "Rules", [*map(Column, ("rule", "condition", "by", "sent_to")), health], rows))


def _condition(rule: Rule) -> str:
    if rule.kind == "latency_objective":
        return f"Burning the budget of {rule.objective or 0:.1%} of calls within {duration(rule.latency_ms or 0)}"
    if rule.kind == "budget":
        return f"{'Forecast' if rule.forecast else 'Spend'} above {rule.above or 1:.0%} of a budget"
    if rule.metric is None:
        return f"No calls for {span_of(rule.window)}"
    bounds = [
        f"{side} " + (f"{bound:g} × {rule.baseline.replace('_', ' ')}" if rule.baseline else figure(rule.metric, bound))
        for side, bound in (("above", rule.above), ("below", rule.below))
        if bound is not None
    ]
    return (
        f"{METRICS[rule.metric].label} {' or '.join(bounds)} over {span_of(rule.window)}, "
        f"with {rule.min_calls} or more calls"
    )
