"""Which group accounts for a rise in the share of bad calls. To explain a fall, swap the two periods.

A group can do so in two ways. Its own calls got worse, or it was worse all along and has more of the traffic.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from thinkmeter_analysis.changes.evidence import is_clearly_worse, latency_shift, ratio_shift, share_shift
from thinkmeter_schema.reads.changes import Counts, Pair, Split

_MOST_NAMED = 3
_LEAST_EXPLAINED = 0.5
# A model and its provider explain the same outage, give or take the noise of the provider's other models.
_AS_GOOD = 0.05
_AS_GOOD_IF_ALL_ELSE_IS_STEADY = 0.35
_LEAST_CALLS = 20


@dataclass(frozen=True)
class Suspect:
    dimension: str
    groups: tuple[str, ...]
    kind: Literal["own", "mix"]
    explained: float
    """The share of the rise."""
    calls: Pair


class _Scene(NamedTuple):
    whole: Pair
    is_latency: bool
    looks: int


def main_cause(splits: Mapping[str, Split], *, is_latency: bool) -> Suspect | None:
    """Of those that explain about the most, the one with the fewest calls. None without clear evidence."""
    looks = max(1, sum(split.group_count for split in splits.values()))
    suspects = [
        suspect
        for dimension, split in splits.items()
        for suspect in _suspects(dimension, split.groups, _Scene(split.whole, is_latency, looks))
        if suspect.explained >= _LEAST_EXPLAINED
    ]
    most = max((suspect.explained for suspect in suspects), default=0)

    def is_as_good(suspect: Suspect) -> bool:
        leaves_a_rise = _got_worse(splits[suspect.dimension].whole - suspect.calls, is_latency)
        return suspect.explained >= most - (_AS_GOOD if leaves_a_rise else _AS_GOOD_IF_ALL_ELSE_IS_STEADY)

    return min(
        filter(is_as_good, suspects), key=lambda suspect: (suspect.calls.after.calls, len(suspect.groups)), default=None
    )


def is_widespread(splits: Mapping[str, Split], *, is_latency: bool) -> bool:
    """Whether, in each dimension that has several groups, the rise is still there without the group that adds most."""
    without_worst = [
        split.whole - max(split.groups.values(), key=lambda pair: _own_effect(pair, split.whole))
        for split in splits.values()
        if split.group_count > 1
    ]
    return bool(without_worst) and all(_got_worse(rest, is_latency) for rest in without_worst)


def _suspects(dimension: str, groups: Mapping[str, Pair], scene: _Scene) -> Iterator[Suspect]:
    whole = scene.whole
    rise = whole.after.bad_share - whole.before.bad_share
    if rise <= 0:
        return
    worse = [name for name, pair in groups.items() if is_clearly_worse(pair.after, pair.before, scene.looks)]
    worse.sort(key=lambda name: _own_effect(groups[name], whole), reverse=True)
    for count in range(1, min(len(worse), _MOST_NAMED) + 1):
        named = [groups[name] for name in worse[:count]]
        is_most_of_all = count > 1 and 2 * _together(named).after.calls > whole.after.calls
        if not is_most_of_all and _stands_apart(_together(named), scene):
            effect = sum(_own_effect(pair, whole) for pair in named)
            yield Suspect(dimension, tuple(worse[:count]), "own", min(1, effect / rise), _together(named))
    for name, pair in groups.items():
        yield Suspect(dimension, (name,), "mix", min(1, _mix_effect(pair, scene) / rise), pair)


def _together(pairs: Sequence[Pair]) -> Pair:
    return Pair(sum((pair.before for pair in pairs), Counts()), sum((pair.after for pair in pairs), Counts()))


def _own_effect(group: Pair, whole: Pair) -> float:
    """How much lower the whole share would be, had the group's calls stayed as they were."""
    return (group.after.bad - group.before.bad_share * group.after.calls) / max(1, whole.after.calls)


def _mix_effect(group: Pair, scene: _Scene) -> float:
    """How much lower the whole share would be, had the group's part of the traffic stayed as it was."""
    whole, rest = scene.whole, scene.whole - group
    old_part, new_part = Counts(whole.before.calls, group.before.calls), Counts(whole.after.calls, group.after.calls)
    # A new group can only be compared with the others as they are now.
    own, others = (group.before, rest.before) if group.before.calls >= _LEAST_CALLS else (group.after, rest.after)
    if not others.calls:
        others = rest.before
    if is_clearly_worse(new_part, old_part, scene.looks) and is_clearly_worse(own, others):
        return (new_part.bad_share - old_part.bad_share) * (own.bad_share - others.bad_share)
    return 0


def _stands_apart(group: Pair, scene: _Scene) -> bool:
    """When all calls get twice as slow, the slowest group has all the bad calls, and still is not the cause."""
    rest = scene.whole - group
    shift = latency_shift if scene.is_latency else share_shift
    own, others = shift(group.before, group.after), shift(rest.before, rest.after)
    if own is None or others is None or not own.beyond(others).is_rise():
        return False
    if not scene.is_latency:
        own, others = ratio_shift(group.before, group.after), ratio_shift(rest.before, rest.after)
    return own.size > 2 * others.size and (own.beyond(others).is_rise() or not _got_worse(rest, scene.is_latency))


def _got_worse(calls: Pair, is_latency: bool) -> bool:
    shift = latency_shift(calls.before, calls.after) if is_latency else None
    return is_clearly_worse(calls.after, calls.before) or (shift is not None and shift.is_rise())
