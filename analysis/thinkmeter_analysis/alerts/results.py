"""What a rule says of a group that is not healthy: that its condition is true, or that it cannot tell."""

from datetime import datetime

import msgspec

from thinkmeter_analysis.words import named
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.times import EARLIEST

Labels = dict[str, str]


class Finding(msgspec.Struct):
    labels: Labels
    value: float
    threshold: float
    calls: int | None
    summary: str
    since: datetime
    """The start of the window that it was found in."""


class Undecided(msgspec.Struct):
    """It starts no alert, and resolves none."""

    labels: Labels
    summary: str
    """What an alert that stays firing says from now on."""
    reason: str = ""
    """Given where someone has to act before the rule can tell."""
    since: datetime = EARLIEST
    """An alert about an earlier period does resolve."""
    window_start: datetime | None = None
    """Where the figures of the summary begin, if that is not the start of the rule's window."""


Result = Finding | Undecided


def labels_of(query: Query, row: Row) -> Labels:
    return {name: row[name] or "" for name in query.group_by}


def describe(labels: Labels) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {named(value)}" for name, value in labels.items())
