"""Alerts and new policy versions on time axes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from thinkmeter_analysis.alerts.episodes import Fired, fired_during
from thinkmeter_analysis.alerts.states import Alert
from thinkmeter_analysis.words import counted, listed, named
from thinkmeter_dashboards.time_charts import Mark
from thinkmeter_dashboards.view import View, address
from thinkmeter_dashboards.widgets import Node, note, when
from thinkmeter_schema.reads.new_versions import new_versions

_VERSION, _ALERT, _SILENCED = "◆", "▲", "△"
# So many symbols fit side by side on a phone.
_SLOTS = 24
_MOST_STACKED = 3
_MOST_VERSIONS = 1000


def marks_note(marks: Sequence[Mark]) -> Node:
    meanings = {_ALERT: "an alert", _SILENCED: "a silenced alert", _VERSION: "a new policy version"}
    used = [f"{symbol} is {meaning}" for symbol, meaning in meanings.items() if any(m.symbol == symbol for m in marks)]
    return note(f"On the time axes, {listed(used)}. Click one to see its figures.") if used else None


def local_link(alert: Alert) -> str | None:
    """The stored link starts with the service's public address, which this reader may not be using."""
    link = urlsplit(alert.link)
    return f"{link.path[link.path.rfind('/ui/') :]}?{link.query}".removesuffix("?") if alert.link else None


def time_marks(view: View) -> list[Mark]:
    """None is left out. Those that would cover each other are stacked or, if they are many, made into one."""
    start, length = view.query.start, view.query.end - view.query.start
    if not length:
        return []
    alerts: dict[int, list[Fired]] = defaultdict(list)
    for fired in fired_during(view.workspace, view.query, view.now):
        alerts[max(-1, (fired.at - start) * _SLOTS // length)].append(fired)
    versions: dict[int, list[Mark]] = defaultdict(list)
    for mark in _versions(view):
        versions[(mark.at - start) * _SLOTS // length].append(mark)
    marks = []
    for slot in range(_SLOTS + 1):
        earlier = alerts[-1] if slot == 0 else []
        stack = [*_of_alerts(view, earlier), *_of_alerts(view, alerts[slot]), *_of_versions(view, versions[slot])]
        marks += [mark._replace(row=row) for row, mark in enumerate(stack)]
    return marks


def _of_alerts(view: View, alerts: Sequence[Fired]) -> list[Mark]:
    """They come newest first."""
    if len(alerts) <= _MOST_STACKED:
        return [_of_alert(view, fired) for fired in alerts]
    first, last = alerts[-1].at, alerts[0].at
    silenced = sum(fired.silence is not None for fired in alerts)
    text = counted(len(alerts), "alert") + (f" ({silenced:,} silenced)" if silenced else "")
    text += f": {listed([fired.alert.name for fired in alerts], most=2)}"
    link = view.link("alerts", {"from": first.isoformat(), "to": last.isoformat(), "show": "fired"})
    symbol = _SILENCED if silenced == len(alerts) else _ALERT
    if first < view.query.start:
        return [Mark(view.query.start, symbol, f"Firing since before this range, {text}", address("alerts"))]
    return [Mark(first, symbol, text, link)]


def _of_alert(view: View, fired: Fired) -> Mark:
    text = f"{fired.alert.name}, fired {when(view, fired.at)}{' and still firing' if fired.is_firing else ''}"
    if fired.silence:
        text += f", {fired.silence.in_words(view.zone)}"
    return Mark(max(fired.at, view.query.start), _SILENCED if fired.silence else _ALERT, text, local_link(fired.alert))


def _versions(view: View) -> Iterator[Mark]:
    for new in new_versions(view.reader, view.query, view.previous, view.bucket, _MOST_VERSIONS):
        if new.step in view.buckets:
            at = max(view.buckets[new.step][0], view.query.start)
            link = view.link(None, {"policy": new.policy, "policy_version": new.version})
            yield Mark(at, _VERSION, f"{named(new.policy)} version {named(new.version)}", link)


def _of_versions(view: View, marks: Sequence[Mark]) -> Sequence[Mark]:
    if len(marks) <= _MOST_STACKED:
        return marks
    text = f"New policy versions: {listed([mark.text for mark in marks], most=2)}"
    return [Mark(min(mark.at for mark in marks), _VERSION, text, view.link("policies"))]
