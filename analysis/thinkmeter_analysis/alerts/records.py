"""What is stored about alerts: their states, their history, silences, the health of rules, and unsent messages."""

from datetime import datetime, timedelta

import msgspec

from thinkmeter_analysis.alerts.results import Labels
from thinkmeter_analysis.alerts.states import Alert
from thinkmeter_schema.errors import NotFound
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.records import Records, audit, time_key


class Silence(msgspec.Struct):
    id: str
    rule: str | None
    labels: Labels
    until: datetime
    by: str
    comment: str

    def covers(self, alert: Alert) -> bool:
        return self.rule in (None, alert.rule) and self.labels.items() <= alert.finding.labels.items()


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
        self._silences = Records(store, "silence", Silence)

    def silences(self, now: datetime) -> list[Silence]:
        return [silence for silence in self._silences.all().values() if silence.until > now]

    def silence(
        self, rule: str | None, labels: Labels, length: timedelta, comment: str, by: str, now: datetime
    ) -> Silence:
        silence = Silence(time_key(now), rule, labels, now + length, by, comment)
        self._silences.put(silence.id, silence)
        audit(self.store, by, "silence", rule=rule, labels=labels, until=silence.until, comment=comment)
        return silence

    def end_silence(self, silence_id: str, by: str) -> None:
        if self._silences.get(silence_id) is None:
            raise NotFound(f"No silence has the id {silence_id!r}")
        self._silences.put(silence_id, None)
        audit(self.store, by, "end silence", id=silence_id)

    def resolved_since(self, start: datetime) -> list[Alert]:
        """Of the latest 500 events. Oldest first."""
        events = reversed(self.history.all(last=500).values())
        return [alert for alert in events if alert.state == "resolved" and alert.evaluated_at >= start]

    def fired_during(self, query: Query) -> list[Alert]:
        """Of the latest 500 events, those in the query's range that its filters do not rule out. Newest first."""
        return [
            alert
            for alert in self.history.all(last=500).values()
            if alert.state == "firing"
            and query.start <= alert.evaluated_at < query.end
            and all(alert.finding.labels.get(name, values[0]) in values for name, values in query.filters.items())
        ]

    def overview(self, now: datetime, events: int = 200) -> "Overview":
        silences = self.silences(now)
        active = sorted(self.active.all().values(), key=lambda alert: (alert.state, alert.active_at))
        return Overview(
            active,
            [alert.key for alert in active if any(silence.covers(alert) for silence in silences)],
            silences,
            list(self.history.all(last=events).values()),
            list(self.failures.all().values()),
            list(self.doubts.all().values()),
            len(self.outbox.all()),
        )


class Overview(msgspec.Struct):
    alerts: list[Alert]
    silenced_keys: list[str]
    silences: list[Silence]
    history: list[Alert]
    failing_rules: list[Failure]
    undecided_rules: list[Doubt]
    undelivered_messages: int
