"""Which two versions or levels of a task type to set side by side."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from thinkmeter_analysis.words import listed, named
from thinkmeter_schema.errors import Invalid, NotFound
from thinkmeter_schema.query.answers import Key
from thinkmeter_schema.query.dimensions import level_order
from thinkmeter_schema.query.query import Query

By = Literal["policy_version", "level"]


class Side(NamedTuple):
    """A version of a policy, or a level, whose `policy` is then None. The name is empty for work that has none."""

    policy: str | None
    name: str

    def label(self, task_type: str) -> str:
        if self.policy is None:
            return f"level {self.name}" if self.name else "work with no level"
        of_policy = "" if self.policy == task_type else f" of {named(self.policy)}"
        return f"version {self.name}{of_policy}" if self.name else f"work{of_policy} with no version"

    @property
    def filters(self) -> dict[str, str]:
        return {"level": self.name} if self.policy is None else {"policy": self.policy, "policy_version": self.name}

    @property
    def key(self) -> Key:
        """Its group in a query that `by_side` made."""
        return tuple(value or None for value in self.filters.values())


def by_side(query: Query, sides: Sequence[Side]) -> Query:
    filters = {name: [side.filters[name] for side in sides] for name in sides[0].filters}
    return replace(query, group_by=tuple(filters), filters={**query.filters, **filters})


@dataclass(frozen=True)
class Choice:
    """What the user asked for. What is empty is chosen for them. `(none)` names work with no version or level."""

    by: str = ""
    first: str = ""
    second: str = ""
    first_policy: str = ""
    second_policy: str = ""

    def __post_init__(self) -> None:
        if self.by not in ("", "policy_version", "level"):
            raise Invalid(f"by must be policy_version or level, not {self.by!r}")


class Pair(NamedTuple):
    first: Side | None
    """None if the second has nothing to be compared with."""
    second: Side


Tasks = Mapping[Side, int]
"""How many tasks each side has."""


def fitting_kind(versions: Tasks, levels: Tasks, choice: Choice) -> By:
    """What the names that were given are, or else the kind that has something to compare."""
    given = {choice.first, choice.second} - {""}
    if choice.first_policy or choice.second_policy or given & {named(side.name) for side in versions}:
        return "policy_version"
    if given:
        return "level" if given & {named(side.name) for side in levels} else "policy_version"
    if max(Counter(side.policy for side in versions).values()) > 1:
        return "policy_version"
    if sum(bool(side.name) for side in levels) > 1:
        return "level"
    return "policy_version" if len(versions) > 1 or any(side.name for side in versions) else "level"


def pair_of_levels(tasks: Tasks, choice: Choice, task_type: str) -> Pair:
    """Unless told otherwise, the two that have most tasks, with the lower one first."""
    first, second = (
        _matching(tasks, name, "", task_type)[0] if name else None for name in (choice.first, choice.second)
    )
    if first and second:
        return _distinct(first, second, task_type)
    busiest = sorted(tasks, key=lambda side: (not side.name, -tasks[side], level_order(side.name)))
    one = first or second or busiest[0]
    other = next((side for side in busiest if side.name and side != one), None)
    if other is None:
        return Pair(None, one)
    return Pair(*sorted((one, other), key=lambda side: level_order(side.name)))


def pair_of_versions(tasks: Tasks, choice: Choice, task_type: str, oldest_first: Callable[[str], list[Side]]) -> Pair:
    """Unless told otherwise, a policy's latest version against the one before. The older one comes first."""
    firsts = _matching(tasks, choice.first, choice.first_policy, task_type)
    seconds = _matching(tasks, choice.second, choice.second_policy, task_type)
    shared = {side.policy for side in firsts} & {side.policy for side in seconds}
    if choice.first and choice.first == choice.second and len({*firsts, *seconds}) > 1:
        # One name twice can only mean two policies.
        second = next((side for side in seconds if side != firsts[0]), seconds[0])
        return Pair(next(side for side in firsts if side != second), second)
    if not shared:
        latest = [_latest(sides, oldest_first) for sides in (firsts, seconds)]
        return Pair(*latest)
    firsts, seconds = ([side for side in sides if side.policy in shared] for sides in (firsts, seconds))
    if choice.first and choice.second:
        return _distinct(firsts[0], next(side for side in seconds if side.policy == firsts[0].policy), task_type)
    one = _latest(firsts if choice.first else seconds, oldest_first)
    versions = oldest_first(one.policy or "")
    if len(versions) > 1:
        start = versions.index(one) if choice.first else versions.index(one) - 1
        start = min(max(start, 0), len(versions) - 2)
        return Pair(versions[start], versions[start + 1])
    others = [side for side in _matching(tasks, "", "", task_type) if side != one]
    if not others:
        return Pair(None, one)
    other = _latest(others, oldest_first)
    return Pair(one, other) if choice.first or not (choice.second or choice.second_policy) else Pair(other, one)


def _latest(sides: Sequence[Side], oldest_first: Callable[[str], list[Side]]) -> Side:
    """Of the policy that comes first."""
    allowed = set(sides)
    return next(side for side in reversed(oldest_first(sides[0].policy or "")) if side in allowed)


def _matching(tasks: Tasks, name: str, policy: str, task_type: str) -> list[Side]:
    """The busiest policy that has several versions comes first."""
    found = [side for side in tasks if name in ("", named(side.name)) and policy in ("", named(side.policy))]
    if not found:
        known = [side.label(task_type) for side in sorted(tasks, key=lambda side: -tasks[side])]
        kind = "level" if next(iter(tasks)).policy is None else "version"
        asked = " of ".join(filter(None, [name and f"{kind} {name!r}", policy and f"the policy {policy!r}"]))
        raise NotFound(f"{task_type} has no tasks with {asked} in this range. It has {listed(known)}.")
    versions, tasks_of = Counter(side.policy for side in tasks), Counter[str | None]()
    for side, count in tasks.items():
        tasks_of[side.policy] += count
    return sorted(found, key=lambda side: (versions[side.policy] == 1, -tasks_of[side.policy], side.policy or ""))


def _distinct(first: Side, second: Side, task_type: str) -> Pair:
    if first == second:
        raise Invalid(f"Both sides are {first.label(task_type)}. Choose two that differ.")
    return Pair(first, second)
