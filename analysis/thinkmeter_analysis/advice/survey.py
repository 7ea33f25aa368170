"""Choose the groups that matter most, and read all that advice about them needs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from thinkmeter_analysis.advice.pace import sample_of, successor_among, was_replaced
from thinkmeter_analysis.advice.proposals import Contents
from thinkmeter_analysis.advice.usage import LEAST_BAD_CALLS, LEAST_CALLS, Usage, pool_tails, read_usage
from thinkmeter_analysis.advice.versions import Version
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads import usage as reads
from thinkmeter_schema.reads.usage import Group, LevelGroup, Sample

MOST_GROUPS = 200
MOST_FAILED = 0.02
_MOST_LEVEL_GROUPS, _MOST_RELATED_GROUPS, _MOST_VERSIONS_EACH = 100, 800, 100
HIDE_OTHER_LEVELS = {"level", "effort", "thinking_level", "policy", "policy_version", "step"}

VersionName = tuple[str, str]


@dataclass(frozen=True)
class LeftOut:
    groups: int
    """Large enough to judge, but behind those that matter most."""
    small_groups: int
    """With too few calls to judge."""
    level_groups: int
    """Not compared with another level, because others cost more."""
    calls_without_task: int
    sampled_every_hours: int
    """1 if every hour was read. Otherwise all counts are those of the sample."""


@dataclass(frozen=True)
class Survey:
    groups: list[Usage]
    levels: list[LevelGroup]
    level_query: Query
    """It also finds the levels that a filter hides."""
    versions: Mapping[VersionName, Version]
    contents: Contents
    left_out: LeftOut

    def version_of(self, group: Group) -> Version:
        return self.versions.get(_name(group)) or Version(self.contents.of(*_name(group)), is_whole=False)


def _name(group: Group) -> VersionName:
    return group.policy, group.policy_version


def read_survey(workspace: Workspace, sample: Sample, target: float) -> Survey:
    reader, query = workspace.reader, sample.query
    rows = reads.ranked_groups(
        reader,
        sample,
        least_calls=LEAST_CALLS,
        least_bad_calls=LEAST_BAD_CALLS,
        bad_share=min(target, MOST_FAILED),
        limit=MOST_GROUPS,
    )
    ranked = [row for row in rows if row.is_ranked]
    level_query = _with_other_levels(query, ranked)
    level_sample = sample if level_query is query else sample_of(workspace, level_query)
    levels = reads.level_groups(reader, level_sample, least_tasks=LEAST_CALLS, limit=_MOST_LEVEL_GROUPS)
    policy_keys = {row.policy_key for row in ranked} | {row.policy_key for row in levels}

    # A change to a policy reaches the calls that a filter hides, too. Each environment has its own policies.
    environments = {name: values for name, values in query.filters.items() if name == "environment"}
    unfiltered = sample_of(workspace, replace(query, filters=environments)) if query.filters else sample
    related = reads.groups_of_policies(reader, unfiltered, policy_keys, _MOST_RELATED_GROUPS)
    everything = read_usage(reader, unfiltered, [*related, *ranked], target)
    shown = read_usage(reader, sample, ranked, target) if query.filters else everything
    everything = shown | everything
    tails = pool_tails(everything.values())
    for usage in (*everything.values(), *shown.values()):
        usage.tail = tails[usage.keyed.group._replace(policy_version="")]

    contents = Contents(reads.policy_contents(reader, policy_keys, _MOST_VERSIONS_EACH))
    versions = _versions(everything.values(), related, contents)
    _add_runs(reader, unfiltered, versions)
    left_out = LeftOut(
        groups=rows[0].ranked_groups - len(ranked) if rows else 0,
        small_groups=rows[0].small_groups if rows else 0,
        level_groups=levels[0].all_groups - len(levels) if levels else 0,
        calls_without_task=rows[0].calls_without_task if rows else 0,
        sampled_every_hours=sample.every_hours,
    )
    return Survey(
        [shown[row.key] for row in ranked if row.key in shown], levels, level_query, versions, contents, left_out
    )


def _with_other_levels(query: Query, groups: Collection[reads.Keyed]) -> Query:
    if not query.filters.keys() & HIDE_OTHER_LEVELS:
        return query
    filters = {name: values for name, values in query.filters.items() if name not in HIDE_OTHER_LEVELS}
    return replace(query, filters=filters | {"task_type": sorted({row.group.task_type for row in groups})})


def _versions(
    groups: Collection[Usage], related: Collection[reads.RelatedGroup], contents: Contents
) -> dict[VersionName, Version]:
    read = Counter(_name(row.group) for row in related)
    whole = {_name(row.group) for row in related if read[_name(row.group)] == row.groups_of_version}
    versions: dict[VersionName, Version] = {}
    by_policy: dict[str, list[Version]] = defaultdict(list)
    for usage in groups:
        name = policy, _ = _name(usage.keyed.group)
        if name not in versions:
            is_whole = name in whole or len(related) < _MOST_RELATED_GROUPS
            versions[name] = Version(contents.of(*name), is_whole=is_whole)
            by_policy[policy].append(versions[name])
            contents.note_used(*name)
        versions[name].groups.append(usage)
    for of_policy in by_policy.values():
        latest = successor_among(of_policy)
        for version in of_policy:
            version.is_replaced = was_replaced(version, latest)
    return versions


def _add_runs(reader: Reader, sample: Sample, versions: Mapping[VersionName, Version]) -> None:
    by_run = {usage.keyed.run_key: version for version in versions.values() for usage in version.groups}
    for times in reads.run_times(reader, sample, by_run):
        by_run[times.key].times.setdefault(times.key, []).append(times)
    if limited := [key for key, version in by_run.items() if version.policy and version.policy.max_cost_usd]:
        for costs in reads.run_costs(reader, sample, limited):
            by_run[costs.key].costs.append(costs)
