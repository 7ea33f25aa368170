"""The compared figures for any grouping, a page at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

from thinkmeter_analysis.policies.comparison import Sample, samples
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.answers import Key
from thinkmeter_schema.query.dimensions import TIME_DIMENSIONS, VersionOrder, level_order, version_order
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.groups import busiest_groups
from thinkmeter_schema.reads.paging import Slice


@dataclass(frozen=True)
class Groups:
    group_by: Sequence[str]
    samples: dict[Key, Sample]
    next: str | None = None
    left_out: str | None = None


def compared_groups(workspace: Workspace, query: Query, part: Slice) -> Groups:
    """The busiest groups, in the order of their names. A group comes with all its times, which the limit ignores."""
    if "policy_version" in query.group_by:
        # A version means something only within its policy, and two task types are different work.
        query = query.ask(by=("task_type", "policy", *query.group_by))
    names = [name for name in query.group_by if name not in TIME_DIMENSIONS]
    if not names:
        return Groups(query.group_by, _in_order(query, samples(workspace, query)))
    keys, total = busiest_groups(workspace.reader, query.ask(by=names), part)
    found = samples(workspace, query.among(names, keys))
    wanted, places = set(keys), [query.group_by.index(name) for name in names]
    kept = {key: sample for key, sample in found.items() if tuple(key[place] for place in places) in wanted}
    left_out = (
        f"This shows groups {part.offset + 1:,} to {part.offset + len(keys):,} of {total:,}, counted from the busiest. "
        "For the rest, pass `next` as `cursor`, or add a filter."
    )
    return Groups(
        query.group_by, _in_order(query, kept), part.next_cursor(total), left_out if len(keys) < total else None
    )


def _in_order(query: Query, found: dict[Key, Sample]) -> dict[Key, Sample]:
    def place(name: str, value: str | None) -> VersionOrder | tuple[int, str] | str:
        if name == "policy_version":
            return version_order(value or "")
        return level_order(value) if name == "level" else value or ""

    return {key: found[key] for key in sorted(found, key=lambda key: tuple(map(place, query.group_by, key)))}
