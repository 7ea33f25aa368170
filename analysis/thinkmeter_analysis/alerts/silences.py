"""Silences, which hold back the messages of some alerts for a while."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import msgspec
from msgspec.structs import replace

from thinkmeter_analysis.alerts.results import Labels
from thinkmeter_analysis.alerts.states import Alert
from thinkmeter_analysis.words import moment_in_words
from thinkmeter_schema.errors import NotFound
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.lock import locked
from thinkmeter_schema.store.records import Records, audit_changes, commit, time_key

# After this long, the same request is meant to make the silence last longer.
_REPEATED_WITHIN = timedelta(minutes=10)


class Silence(msgspec.Struct):
    id: str
    rule: str | None
    labels: Labels
    until: datetime
    by: str
    comment: str
    alert: str | None = None
    """The key of the alert that it was made for. With one, an alert that has further labels is not covered."""
    since: datetime | None = None
    is_ended_early: bool = False

    def covers(self, alert: Alert) -> bool:
        if self.alert:
            # Not by the key, which changes when a name in the labels is erased.
            return (self.rule, self.labels) == (alert.rule, alert.finding.labels)
        return self.rule in (None, alert.rule) and self.labels.items() <= alert.finding.labels.items()

    def in_words(self, zone: ZoneInfo) -> str:
        reason = f" ({self.comment})" if self.comment else ""
        return f"silenced until {moment_in_words(self.until.astimezone(zone))}{reason}"


def silence_of(alert: Alert, silences: Iterable[Silence]) -> Silence | None:
    """Of those that cover it, the one that lasts longest."""
    return max((one for one in silences if one.covers(alert)), key=lambda one: one.until, default=None)


def silence_at(alert: Alert, silences: Iterable[Silence], moment: datetime) -> Silence | None:
    """The one that covered it at a past moment."""
    return silence_of(alert, (one for one in silences if one.since and one.since <= moment < one.until))


class Silences:
    def __init__(self, store: Store) -> None:
        self._store, self._records = store, Records(store, "silence", Silence)

    def all(self) -> list[Silence]:
        """With those that have ended. Newest first."""
        return list(self._records.all().values())

    def in_force(self, now: datetime) -> list[Silence]:
        return [silence for silence in self.all() if silence.until > now]

    def add(
        self,
        rule: str | None,
        labels: Labels,
        length: timedelta,
        comment: str,
        by: str,
        now: datetime,
        *,
        alert: str | None = None,
    ) -> Silence:
        """A request that is repeated, by a double click or after a lost answer, gets the silence that it made."""
        new = Silence(time_key(now), rule, labels, now + length, by, comment, alert, now)
        with locked(self._store, "silence"):
            if made := next((old for old in self.in_force(now) if _is_repeated(old, new, now)), None):
                return made
            entry = audit_changes(
                self._store, by, "silence", rule=rule, labels=labels, until=new.until, comment=comment
            )
            commit(self._store, self._records.changes({new.id: new}) + entry)
        return new

    def end(self, silence_id: str, by: str, now: datetime) -> None:
        """One that has ended already stays as it is."""
        with locked(self._store, "silence"):
            silence = self._records.get(silence_id)
            if silence is None:
                raise NotFound(f"No silence has the id {silence_id!r}")
            # A repeat that waited for the lock may have read its clock first.
            if silence.until > now and not silence.is_ended_early:
                ended = self._records.changes({silence_id: replace(silence, until=now, is_ended_early=True)})
                details = {"id": silence_id, "rule": silence.rule, "labels": silence.labels}
                commit(self._store, ended + audit_changes(self._store, by, "end silence", **details))


def _is_repeated(old: Silence, new: Silence, now: datetime) -> bool:
    if old.since is None or now - old.since > _REPEATED_WITHIN:
        return False
    return old == replace(new, id=old.id, since=old.since, until=old.since + (new.until - now))
