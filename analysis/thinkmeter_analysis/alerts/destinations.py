"""Where messages go, and what they say. A URL may hold a secret, so it appears in no log, page or error."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import httpx2

from thinkmeter_analysis.alerts.findings import Labels
from thinkmeter_analysis.alerts.settings import Alerting, Rule
from thinkmeter_analysis.alerts.states import Alert
from thinkmeter_analysis.words import named
from thinkmeter_schema.errors import Invalid

ALERTMANAGER_RESEND = timedelta(minutes=1)
# Look-alikes for what chat tools and mail would read as a mention, a link or formatting.
_HARMLESS = str.maketrans({"<": "‹", ">": "›", "@": "＠", "[": "［", "]": "］", "`": "ˋ", "*": "∗"})


@dataclass(frozen=True)
class Destination:
    template: str = field(repr=False)
    is_alertmanager: bool = False

    @property
    def id(self) -> str:
        return hashlib.sha256(self.template.encode()).hexdigest()[:12]

    @property
    def name(self) -> str:
        """Safe to show."""
        scheme = re.match(r"\w+(?=://)|\$\{\w+\}$", self.template)
        return f"{'Alertmanager' if self.is_alertmanager else scheme[0] if scheme else 'URL'} destination {self.id[:6]}"

    def url(self) -> str:
        try:
            return re.sub(r"\$\{(\w+)\}", lambda variable: os.environ[variable[1]], self.template)
        except KeyError as missing:
            raise Invalid(f"alerting: the environment variable {missing.args[0]} is not set") from None

    def check(self) -> None:
        if not (self.url().startswith(("http://", "https://")) if self.is_alertmanager else self._apprise()):
            raise Invalid(
                f"alerting: the {self.name} is not a valid {'HTTP' if self.is_alertmanager else 'Apprise'} URL"
            )

    def _apprise(self) -> Any:
        import apprise

        # Without this, Apprise sends from a pool of its own, and links to an icon on another host.
        return apprise.Apprise(
            self.url(), asset=apprise.AppriseAsset(app_id="Thinkmeter", async_mode=False, image_url_mask="")
        )

    def send(self, alerts: Sequence[Alert], now: datetime, valid_for: timedelta) -> bool:
        """Whether they all arrived."""
        if self.is_alertmanager:
            body = [_for_alertmanager(alert, now + valid_for) for alert in alerts]
            try:
                return httpx2.post(f"{self.url().rstrip('/')}/api/v2/alerts", json=body, timeout=10).is_success
            except httpx2.HTTPError:
                return False
        return all(
            self._apprise().notify(
                text(alert), title(alert), "failure" if alert.state == "firing" else "success", "text"
            )
            for alert in alerts
        )


def destinations_of(alerting: Alerting, rule: Rule) -> list[Destination]:
    urls = alerting.notify if rule.notify is None else rule.notify
    return [*map(Destination, dict.fromkeys(urls)), *(Destination(url, True) for url in alerting.alertmanagers)]


def all_destinations(alerting: Alerting) -> dict[str, Destination]:
    return {found.id: found for rule in alerting.all_rules for found in destinations_of(alerting, rule)}


def describe(labels: Labels) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {named(value)}" for name, value in labels.items())


def _harmless(words: str) -> str:
    return words.translate(_HARMLESS).replace("://", ":∕∕")


def title(alert: Alert) -> str:
    group = f": {_harmless(describe(alert.finding.labels))}" if alert.finding.labels else ""
    return f"{alert.state.upper()} {alert.rule}{group}"


def _cause(alert: Alert) -> str:
    return f"Mostly from {_harmless(describe(alert.cause))}." if alert.cause else ""


def text(alert: Alert) -> str:
    summary = _harmless(alert.finding.summary)
    lines = [summary, _cause(alert)] if alert.state == "firing" else [f"No longer true: {summary}"]
    return "\n".join(filter(None, [*lines, alert.link, f"Alert key: {alert.key}"]))


def _for_alertmanager(alert: Alert, valid_until: datetime) -> dict[str, Any]:
    finding = alert.finding
    labels = {re.sub(r"\W", "_", name, flags=re.ASCII): value for name, value in finding.labels.items() if value}
    figures = {"value": finding.value, "threshold": finding.threshold, "calls": finding.calls}
    return {
        "labels": labels | {"alertname": alert.rule, "severity": alert.severity, "alert_key": alert.key},
        "annotations": {"summary": _harmless(finding.summary), "cause": _cause(alert)}
        | {name: str(value) for name, value in figures.items() if value is not None},
        "startsAt": (alert.fired_at or alert.active_at).isoformat(),
        "endsAt": (alert.evaluated_at if alert.state == "resolved" else valid_until).isoformat(),
        "generatorURL": alert.link,
    }
