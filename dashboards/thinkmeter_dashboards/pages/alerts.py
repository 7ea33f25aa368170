"""What fires, what fired, and what is silenced."""

from collections.abc import Collection
from urllib.parse import urlsplit

from dash import html

from thinkmeter_analysis.alerts.destinations import destinations_of
from thinkmeter_analysis.alerts.failing import SUBJECTS
from thinkmeter_analysis.alerts.records import AlertRecords, Doubt, Overview, Silence
from thinkmeter_analysis.alerts.results import describe
from thinkmeter_analysis.alerts.settings import Rule
from thinkmeter_analysis.alerts.states import Alert
from thinkmeter_analysis.words import counted, duration, limit_in_words, percent, span_of
from thinkmeter_dashboards.columns import Column
from thinkmeter_dashboards.controls import dialog_button, field, form, select
from thinkmeter_dashboards.tables import table
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node, badge, card, tile, tile_row
from thinkmeter_schema.query.metrics import METRICS

_LENGTHS = {"2h": "2 hours", "30m": "30 minutes", "1d": "1 day", "1w": "1 week"}
_TONES = {"firing": "bad", "resolved": "good"}


def _alert_columns(silenced_keys: Collection[str] = ()) -> list[Column[Alert]]:
    def state(alert: Alert) -> str:
        return "silenced" if alert.key in silenced_keys else alert.state

    return [
        Column("state", state, show=lambda alert: badge(state(alert), _TONES.get(state(alert), ""))),
        Column("rule", lambda alert: alert.rule, link=_local_link),
        Column("group", lambda alert: describe(alert.finding.labels) or "all"),
        Column("summary", lambda alert: alert.finding.summary, "What was found"),
        Column("cause", lambda alert: describe(alert.cause), "Mostly from"),
    ]


def _local_link(alert: Alert) -> str:
    link = urlsplit(alert.link)
    return alert.link and f"{link.path}?{link.query}"


def render(view: View) -> list[Node]:
    found = AlertRecords(view.workspace.store).overview(view.now)
    active: list[Column[Alert]] = [
        *_alert_columns(found.silenced_keys),
        Column("active_at", lambda alert: alert.active_at, "Since"),
        Column("action", show=lambda alert: None if alert.key in found.silenced_keys else _silence_button(alert)),
    ]
    past: list[Column[Alert]] = [Column("evaluated_at", lambda alert: alert.evaluated_at, "When"), *_alert_columns()]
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
        card("Now", table(view, "Alerts", active, found.alerts, nothing="Nothing is firing.")),
        *([_doubts(view, found.undecided_rules)] if found.undecided_rules else []),
        card(
            "History",
            table(view, "Alert history", past, found.history, nothing="Nothing has fired yet.", page_rows=15),
        ),
        _silences(view, found),
        _rules(view, found),
    ]


def _doubts(view: View, doubts: list[Doubt]) -> Node:
    columns: list[Column[Doubt]] = [
        Column("rule", lambda doubt: doubt.rule),
        Column("group", lambda doubt: describe(doubt.labels) or "all"),
        Column("summary", lambda doubt: doubt.summary, "Why"),
    ]
    about = "For these groups a rule can neither fire nor resolve."
    return card("Cannot tell", table(view, "Undecided rules", columns, doubts), help=about)


def _silence_button(alert: Alert) -> Node:
    body = {"rule": alert.rule, "labels": alert.finding.labels, "duration": "2h"}
    return form("Silence 2 h", [], post="/api/v1/silences", body=body, done="Silenced.")


def _silences(view: View, found: Overview) -> Node:
    columns: list[Column[Silence]] = [
        Column("rule", lambda silence: silence.rule or "every rule"),
        Column("group", lambda silence: describe(silence.labels) or "all"),
        Column("until", lambda silence: silence.until),
        Column("by", lambda silence: silence.by),
        Column("comment", lambda silence: silence.comment),
        Column(
            "action", show=lambda silence: form("End now", [], post=f"/api/v1/silences/{silence.id}/end", done="Ended.")
        ),
    ]
    rules = {rule.name: rule.name for rule in view.workspace.settings.alerting.all_rules} | {"": "Every rule"}
    fields = [select("Rule", "rule", rules), select("For", "duration", _LENGTHS), field("Why", "comment")]
    listed = table(view, "Silences", columns, found.silences, nothing="Nothing is silenced.")
    return card(
        "Silences",
        listed,
        dialog_button(
            "Add a silence", "Add a silence", form("Add silence", fields, post="/api/v1/silences", done="Silenced.")
        ),
    )


def _rules(view: View, found: Overview) -> Node:
    alerting = view.workspace.settings.alerting
    errors = {failure.rule: failure.error for failure in found.failing_rules}
    undecided = {doubt.rule for doubt in found.undecided_rules}

    def health(rule: Rule) -> Node:
        if error := errors.get(rule.name):
            return html.Span([badge("failing", "bad"), f" {error}"])
        return badge("cannot tell") if rule.name in undecided else badge("ok", "good")

    columns: list[Column[Rule]] = [
        Column("rule", lambda rule: rule.name),
        Column("condition", _condition),
        Column("by", lambda rule: ", ".join(rule.query().group_by)),
        Column("sent_to", lambda rule: counted(len(destinations_of(alerting, rule)), "destination")),
        Column("error", lambda rule: errors.get(rule.name), "Health", show=health),
    ]
    return card("Rules", table(view, "Rules", columns, alerting.all_rules))


def _bound(rule: Rule, metric: str, bound: float) -> str:
    return f"{bound:g} × {rule.baseline.replace('_', ' ')}" if rule.baseline else limit_in_words(metric, bound)


def _condition(rule: Rule) -> str:
    if rule.kind == "latency_objective":
        return f"Burning the budget of {percent(rule.objective or 0)} of calls within {duration(rule.latency_ms or 0)}"
    if rule.kind == "budget":
        share = percent(1 if rule.above is None else rule.above)
        return f"{'Forecast' if rule.forecast else 'Spend'} above {share} of a budget"
    if rule.kind in SUBJECTS:
        return (
            f"Over {percent(rule.above or 0)} of {SUBJECTS[rule.kind].noun}s fail, and at least {rule.min_failures}, "
            f"in {span_of(rule.window)} or, with little traffic, up to a day"
        )
    if rule.kind == "stalled":
        return "Stored spans are not being counted"
    if rule.metric is None:
        return f"No calls for {span_of(rule.window)}"
    bounds = [
        f"{side} {_bound(rule, rule.metric, bound)}"
        for side, bound in (("above", rule.above), ("below", rule.below))
        if bound is not None
    ]
    least = f", with {rule.min_calls} or more calls" if rule.min_calls > 1 else ""
    return f"{METRICS[rule.metric].label} {' or '.join(bounds)} over {span_of(rule.window)}{least}"
