"""An alert's life, as in Prometheus: pending, firing, resolved."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Literal

import msgspec
from msgspec.structs import replace

from thinkmeter_analysis.alerts.results import Finding, Labels, Result, Undecided, describe
from thinkmeter_analysis.alerts.settings import Rule

MAX_ALERTS_PER_RULE = 500
SEVERITIES = ("critical", "error", "warning", "info")
_MILD_SEVERITIES = ("warn", "low", "minor", "ticket")
# After a longer outage we cannot say that a pending alert stayed true.
_PENDING_SURVIVES = timedelta(hours=1)


class Alert(msgspec.Struct):
    key: str
    """The same for as long as the rule's name and the group are, across restarts and replicas."""
    rule: str
    severity: str
    state: Literal["pending", "firing", "resolved"]
    finding: Finding
    active_at: datetime
    evaluated_at: datetime
    fired_at: datetime | None = None
    cause: Labels = {}
    link: str = ""
    notified: list[str] = []
    """The destinations that were told that it fires, and so must be told when it resolves."""

    @property
    def name(self) -> str:
        return f"{self.rule} for {describe(self.finding.labels) or 'all calls'}"

    @property
    def known_severity(self) -> str:
        """One of SEVERITIES. Another word, such as "page", must still wake someone."""
        given = self.severity.lower()
        return given if given in SEVERITIES else "warning" if given in _MILD_SEVERITIES else "critical"


def alert_key(rule_name: str, labels: Labels) -> str:
    return hashlib.sha256(msgspec.json.encode([rule_name, sorted(labels.items())])).hexdigest()[:16]


def advance(rule: Rule, active: Mapping[str, Alert], results: Sequence[Result], now: datetime) -> dict[str, Alert]:
    """The rule's alerts after an evaluation, with those that it resolved. A pending one that missed is simply gone."""
    found = {alert_key(rule.name, one.labels): one for one in results if isinstance(one, Finding)}
    undecided = {alert_key(rule.name, one.labels): one for one in results if isinstance(one, Undecided)}
    worst_first = sorted(found, key=lambda key: (key not in active, -abs(found[key].value - found[key].threshold)))
    alerts = {
        key: replace(alert, finding=replace(alert.finding, summary=undecided[key].summary))
        for key, alert in active.items()
        if alert.fired_at and key in undecided and alert.finding.since >= undecided[key].since
    }
    for key in worst_first[:MAX_ALERTS_PER_RULE]:
        alert = active.get(key)
        if alert is None or (alert.state == "pending" and now - alert.evaluated_at > _PENDING_SURVIVES + rule.for_):
            alert = Alert(key, rule.name, rule.severity, "pending", found[key], now, now)
        alert = replace(alert, finding=found[key], evaluated_at=now)
        if alert.state == "pending" and now - alert.active_at >= rule.for_:
            alert = replace(alert, state="firing", fired_at=now)
        alerts[key] = alert
    return alerts | {key: resolved(alert, now) for key, alert in active.items() if key not in alerts and alert.fired_at}


def resolved(alert: Alert, now: datetime) -> Alert:
    return replace(alert, state="resolved", evaluated_at=now)
