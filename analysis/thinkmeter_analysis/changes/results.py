"""What is found about a change."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

Against = Literal["period before", "rest of range", "week before"]


@dataclass(frozen=True)
class ChangeCause:
    dimension: str
    groups: list[str]
    """One to three of its values. The empty string stands for unknown."""
    kind: Literal["own", "mix"]
    """`own` if their calls changed, and `mix` if their share of the traffic did."""
    explained: float
    """How much of the change in slow or failed calls comes from them, up to 1."""
    before: float | None
    after: float | None
    traffic_before: float
    traffic_after: float


@dataclass(frozen=True)
class MetricChange:
    metric: str
    verdict: Literal["rose", "fell", "no clear change", "too few calls"]
    against: Against
    start: datetime
    """With `end`, the time that `after` is about."""
    end: datetime
    before: float | None
    after: float | None
    calls_before: int
    calls_after: int
    examined: list[str] = field(default_factory=list)
    """The dimensions that were searched for a cause. One that needs expired calls is left out."""
    cause: ChangeCause | None = None
    in_common: dict[str, str] = field(default_factory=dict)
    """The dimensions in which all the calls have one value, which leaves nothing to compare it with."""
    is_widespread: bool = False
    sentence: str = ""
