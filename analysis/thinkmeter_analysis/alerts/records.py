"""What is stored about alerts: their states, their history, silences, the health of rules, and unsent messages."""

from datetime import datetime

import msgspec

from thinkmeter_analysis.alerts.results import Labels
from thinkmeter_analysis.alerts.silences import Silence, Silences, silence_of
from thinkmeter_analysis.alerts.states import SEVERITIES, Alert
from thinkmeter_schema.errors import NotFound
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.records import Records


class Failure(msgspec.Struct):
    rule: str
    since: datetime
    error: str


class Doubt(msgspec.Struct):
    """Why a rule cannot tell whether its condition is true, for one group or for all."""

    rule: str
    labels: Labels
    summary: str


class Message(msgspec.Struct):
    destination: str
    """A digest. The URL itself may hold a secret, and is never stored."""
    alert: Alert


class AlertRecords:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.active = Records(store, "alert", Alert)
        self.history = Records(store, "alert_event", Alert)
        self.failures = Records(store, "alert_failure", Failure)
        self.doubts = Records(store, "alert_doubt", Doubt)
        self.outbox = Records(store, "alert_message", Message)
        self.silences = Silences(store)

    def find(self, key: str) -> Alert:
        """An alert may resolve while someone is about to silence it, so the history is searched too."""
        found = self.active.get(key) or next((one for one in self.history.all().values() if one.key == key), None)
        if found is None:
            raise NotFound(f"No alert has the key {key!r}")
        return found

    def resolved_during(self, start: datetime, end: datetime) -> list[Alert]:
        """Oldest first."""
        return [alert for alert in reversed(self.history.during(start, end).values()) if alert.state == "resolved"]

    def overview(self, now: datetime, *, history: int | None = None) -> "Overview":
        """`history` is how many of the latest events to give, if not all."""
        silences = self.silences.in_force(now)
        newest_first = sorted(self.active.all().values(), key=lambda alert: alert.active_at, reverse=True)
        active = sorted(
            newest_first, key=lambda alert: (alert.state != "firing", SEVERITIES.index(alert.known_severity))
        )
        return Overview(
            active,
            [alert.key for alert in active if silence_of(alert, silences)],
            silences,
            list(self.history.all(last=history).values()),
            list(self.failures.all().values()),
            list(self.doubts.all().values()),
            len(self.outbox.all()),
        )


class Overview(msgspec.Struct):
    alerts: list[Alert]
    """Those that fire come first, then the most severe, then the newest."""
    silenced_keys: list[str]
    silences: list[Silence]
    history: list[Alert]
    """Each time that an alert fired or resolved, newest first."""
    failing_rules: list[Failure]
    undecided_rules: list[Doubt]
    undelivered_messages: int
