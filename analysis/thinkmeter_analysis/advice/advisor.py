"""What to change in caps, deadlines and levels, by policy, version and step, and what was not judged."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from thinkmeter_analysis.advice.cards import Advice
from thinkmeter_analysis.advice.levels import has_lower_level, lower_levels
from thinkmeter_analysis.advice.limits import about_cap, about_lost_calls, needs_another_cap
from thinkmeter_analysis.advice.pace import read_paces, sample_of
from thinkmeter_analysis.advice.survey import MOST_GROUPS, LeftOut, Survey, read_survey
from thinkmeter_analysis.advice.usage import LEAST_CALLS, Usage
from thinkmeter_analysis.advice.versions import Version
from thinkmeter_analysis.known_names import with_suggestions
from thinkmeter_analysis.words import counted, listed, named
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.usage import Group, call_traffic

DEFAULT_TARGET = 0.02
Status = Literal["fine", "see advice", "too few to tell", "replaced"]


@dataclass(frozen=True)
class Limits:
    task_type: str
    policy: str
    policy_version: str
    step: str
    model: str
    level: str
    status: Status
    calls: int
    """First attempts."""
    cap: int | None
    """Of the caps in use, the one that cuts off most."""
    cut_off_rate: float | None
    advised_cap: int | None
    """For this group alone."""
    advised_timeout_ms: int | None
    """For a whole run of the policy, with all its calls."""


@dataclass(frozen=True)
class AdvisorReport:
    target: float
    advice: list[Advice]
    limits: list[Limits]
    left_out: LeftOut
    summary: str
    """How much advice there is, and what was not judged."""


def advise(workspace: Workspace, query: Query, target: float = DEFAULT_TARGET) -> AdvisorReport:
    if not 0 < target < 1:
        raise Invalid("target is the share of calls that may be cut off, between 0 and 1, such as 0.02")
    query = workspace.reader.remaining(query.ask())
    survey = read_survey(workspace, sample_of(workspace, query), target)
    by_group = _about_groups(workspace, query, survey)
    advice = _without_repeats([one for cards in by_group.values() for one in cards])
    lowered = lower_levels(workspace, query, survey)
    advice = sorted(advice + lowered, key=_importance)
    too_high = {one.group for one in lowered}
    limits = []
    for usage in survey.groups:
        group = usage.keyed.group
        has_advice = bool(by_group.get(group)) or group.of_tasks in too_high
        limits.append(_limits(usage, survey.version_of(group), has_advice=has_advice))
    summary = _why_no_calls(workspace, query) or " ".join(_summary(advice, limits, survey))
    return AdvisorReport(target, advice, limits, survey.left_out, summary)


def _about_groups(workspace: Workspace, query: Query, survey: Survey) -> dict[Group, list[Advice]]:
    versions = [(usage, survey.version_of(usage.keyed.group)) for usage in survey.groups]
    running = [(usage, version) for usage, version in versions if not version.is_replaced]
    capped = {usage.keyed.key: usage for usage, version in running if needs_another_cap(usage, version)}
    cap_keys = [sums.cap_key for usage in capped.values() for sums in usage.judged]
    paces = read_paces(workspace, query, call_traffic, cap_keys)
    found = {}
    for usage, version in running:
        key = usage.keyed.key
        cap = [about_cap(usage, version, survey.contents, paces.get(key))] if key in capped else []
        found[usage.keyed.group] = cap + about_lost_calls(usage, version, survey.contents)
    return found


def _past_problems(survey: Survey) -> list[str]:
    """The groups whose problem gets no advice, because its cap or version was replaced."""
    names = []
    for usage in survey.groups:
        group = usage.keyed.group
        version = survey.version_of(group)
        if version.is_replaced and (usage.had_too_low_cap or about_lost_calls(usage, version, survey.contents)):
            names.append(f"{group.task_type} (version {named(group.policy_version)})")
        elif usage.had_too_low_cap and not usage.is_cut_off_too_often:
            names.append(f"{group.task_type} (an earlier cap)")
    return list(dict.fromkeys(names))


def _without_repeats(advice: Sequence[Advice]) -> list[Advice]:
    """A first cap and a deadline are set once for all steps. The step that they would touch most speaks for them."""
    first_caps = [one for one in advice if one.kind == "set_cap"]
    first_caps.sort(key=lambda one: one.expected_cut_off_rate or 0, reverse=True)
    kept: list[Advice] = []
    offered: set[tuple[str, str | None]] = set()
    for one in [one for one in advice if one.kind != "set_cap"] + first_caps:
        is_shared = one.kind in ("set_cap", "raise_timeout") and one.proposal is not None
        if not (is_shared and (one.task_type, one.policy_lines) in offered):
            kept.append(one)
        offered.add((one.task_type, one.policy_lines))
    return kept


def _importance(advice: Advice) -> tuple[bool, bool, float]:
    """Lost answers come before savings, and a first cap comes last."""
    return advice.kind == "set_cap", advice.kind == "lower_level", float(advice.monthly_change_usd or 0)


def _limits(usage: Usage, version: Version, *, has_advice: bool) -> Limits:
    cut_off_rate = usage.cut_off / usage.answered if usage.answered else None
    status: Status = "fine"
    if version.is_replaced:
        status = "replaced"
    elif has_advice:
        status = "see advice"
    elif usage.answered < LEAST_CALLS or (cut_off_rate or 0) > usage.target:
        status = "too few to tell"
    return Limits(
        *usage.keyed.group,
        status=status,
        calls=usage.calls,
        cap=usage.present.cap,
        cut_off_rate=cut_off_rate,
        advised_cap=usage.smallest_cap if usage.tail.size >= LEAST_CALLS else None,
        advised_timeout_ms=version.timeout_ms(version.cap),
    )


def _why_no_calls(workspace: Workspace, query: Query) -> str:
    """Empty if there are some, or if no filter is to blame."""
    if not query.filters or workspace.total(query, "calls")["calls"]:
        return ""
    return with_suggestions("No call in this range matches the filters.", workspace, query)


def _summary(advice: Sequence[Advice], limits: Sequence[Limits], survey: Survey) -> Iterator[str]:
    statuses = Counter(row.status for row in limits)
    past_problems = _past_problems(survey)
    unproved = sum(
        row.status == "fine" and has_lower_level(survey, row.task_type, row.model, row.level) for row in limits
    )
    gaps = list(_gaps(statuses["too few to tell"], unproved, survey.left_out))
    if advice:
        yield f"{counted(len(advice), 'change')} to consider."
    elif not statuses["fine"]:
        yield "There is too little data to give advice."
    elif past_problems:
        yield "No problem was found in what is still in use."
    elif gaps or statuses["replaced"]:
        yield f"No problem was found in the {counted(statuses['fine'], 'group')} that could be judged."
    else:
        yield "Nothing to change."
    if past_problems:
        yield (
            f"Too many calls were cut off or failed in {listed(past_problems)}. "
            "That seems to have been replaced, so it gets no advice. If it still runs, choose a longer range."
        )
    elif statuses["replaced"]:
        yield f"There is no advice for {counted(statuses['replaced'], 'group')} whose version is no longer in use."
    yield from gaps


def _gaps(unsure_groups: int, unproved_groups: int, left_out: LeftOut) -> Iterator[str]:
    if unproved_groups:
        yield (
            f"Beside {counted(unproved_groups, 'group')}, a lower level ran that was not shown to do the same work "
            "as well for less."
        )
    if too_few := unsure_groups + left_out.small_groups:
        yield f"{counted(too_few, 'group')} had too few answered calls to tell."
        yield f"It takes at least {LEAST_CALLS}, and more if cut-offs are near the target."
    if left_out.groups:
        yield (
            f"This covers the {MOST_GROUPS} groups that waste or cost the most, and leaves out {left_out.groups:,} "
            "more. Filter by task type or model to see those."
        )
    if left_out.level_groups:
        yield f"Levels were not compared for {counted(left_out.level_groups, 'group')} that cost less than the rest."
    if left_out.calls_without_task:
        yield f"It leaves out {counted(left_out.calls_without_task, 'call')} with no task."
    if left_out.sampled_every_hours > 1:
        yield f"The range is large, so one hour in {left_out.sampled_every_hours} was read. Counts are of those hours."
