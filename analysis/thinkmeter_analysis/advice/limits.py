"""Advice on a group's cap, its deadline and its failures."""

import math
from collections.abc import Iterator
from decimal import Decimal

from thinkmeter_analysis.advice.cards import Advice, card
from thinkmeter_analysis.advice.monthly import monthly
from thinkmeter_analysis.advice.pace import Pace
from thinkmeter_analysis.advice.proposals import Contents, Keys, Proposal, keys_from_calls, keys_of
from thinkmeter_analysis.advice.survey import MOST_FAILED
from thinkmeter_analysis.advice.usage import LEAST_CALLS, Usage, is_above, round_up
from thinkmeter_analysis.advice.versions import HEADROOM, TIMEOUT_TARGET, Version, cap_for
from thinkmeter_analysis.words import counted, dollars, duration, in_unit


def needs_another_cap(usage: Usage, version: Version) -> bool:
    has_none = usage.present.cap is None and usage.answered >= LEAST_CALLS and usage.smallest_cap is not None
    # A first cap could harm the groups that were not read.
    return usage.is_cut_off_too_often or (has_none and version.is_whole)


def about_cap(usage: Usage, version: Version, contents: Contents, pace: Pace | None) -> Advice:
    group, seen = usage.keyed.group, _how_many_cut_off(usage)
    if usage.long_inputs:
        long, short = usage.long_inputs
        advice = "Shorten the long inputs or split the task, before giving it a larger budget."
        prompts = f"Their prompts were about {long:,.0f} tokens, against {short:,.0f} for the rest."
        return card("shorten_input", group, advice, [seen, prompts])

    cap, proposal, remarks = _propose_cap(usage, version, contents)
    if not cap:
        advice = "The cap is too low, but the calls report neither their cap nor their tokens."
        return card("cap_unknown", group, advice, [seen])
    if usage.smallest_cap is None:
        advice = f"The cap is too low, but the right one is unknown. Try {cap:,} on some traffic and look again."
        return card("cap_unknown", group, advice, [seen, _what_is_unknown(usage), *remarks], proposal)

    rate = usage.cut_off_rate_at(cap)
    promise = f"With a cap of {cap:,}, about {in_unit(rate, 'ratio')} would be."
    if cap > usage.smallest_cap:
        promise += f" These calls need only {usage.smallest_cap:,}, but the cap must suit all that the policy covers."
    is_raised = usage.is_cut_off_too_often
    return card(
        "raise_cap" if is_raised else "set_cap",
        group,
        f"Raise the cap to {cap:,} tokens." if is_raised else f"Set a cap of {cap:,} tokens.",
        [seen, promise, *remarks],
        proposal,
        # With no usable answer today, there is no cost of one to compare.
        monthly(usage.change_each(cap), pace) if usage.cut_off < usage.answered else None,
        rate,
    )


def _how_many_cut_off(usage: Usage) -> str:
    caps = sorted({sums.cap or 0 for sums in usage.judged})
    if len(caps) > 1:
        present = f"caps of up to {caps[-1]:,}"
    else:
        present = f"a cap of {caps[0]:,}" if caps[0] else "no cap that we know of"
    share = in_unit(usage.cut_off / usage.answered, "ratio")
    return f"{share} of {counted(usage.answered, 'call')} with {present} were cut off."


def _what_is_unknown(usage: Usage) -> str:
    reach = max(usage.tail.reach, usage.present.cap or 0)
    share = in_unit(usage.cut_off_rate_at(reach), "ratio")
    return (
        f"About {share} need more than roughly {float(f'{reach:.2g}'):,.0f} tokens. "
        "Too few calls went past that, so the data cannot tell how much more."
    )


def _propose_cap(usage: Usage, version: Version, contents: Contents) -> tuple[int, Proposal | None, list[str]]:
    """The cap, the policy with it, and why any other key changes."""
    group, policy, remarks = usage.keyed.group, version.policy, []
    if policy:
        before = keys_of(policy)
    elif group.step and _steps_differ_in_level(version):
        # One policy for the whole task would change the level of the other steps.
        version = Version(groups=[other for other in version.groups if other.keyed.group.step == group.step])
        own_name = {"id": f"{group.policy}-{group.step}", "task_type": group.step}
        before = keys_from_calls(group, version.groups) | own_name
        remarks.append("The steps of this task run at different levels, so the policy is for this step alone.")
    else:
        before = keys_from_calls(group, version.groups)
    if not policy and any(other.keyed.group.level != group.level for other in version.groups):
        remarks.append(f"Calls that now have another level would run at {group.level} under this policy.")

    cap = max(version.cap, cap_for([usage]))
    if not cap:
        return 0, None, []
    if (budget_tokens := before.get("budget_tokens")) and cap <= budget_tokens:
        cap = round_up(budget_tokens * HEADROOM, 3)
    if policy and (policy.max_generated_tokens or 0) >= cap:
        allowed = f"The policy allows {policy.max_generated_tokens:,} already, but these calls do not send that cap."
        return cap, None, [allowed, "Have the code take its cap from the policy."]
    if not policy and not version.is_whole:
        return cap, None, ["Too many other groups share its policy to tell what a whole entry should say."]

    changes: Keys = {"max_generated_tokens": cap}
    for more, remark in _to_go_with(cap, usage, version, before):
        changes |= more
        remarks.append(remark)
    return cap, contents.propose(group, before, changes, was_reported=policy is not None), remarks


def _steps_differ_in_level(version: Version) -> bool:
    levels: dict[str, set[str]] = {}
    for usage in version.groups:
        levels.setdefault(usage.keyed.group.step, set()).add(usage.keyed.group.level)
    return len(set(map(frozenset, levels.values()))) > 1


def _to_go_with(cap: int, usage: Usage, version: Version, before: Keys) -> Iterator[tuple[Keys, str]]:
    """The changes without which the new cap would not do what it promises."""
    old_cap, old_timeout_ms = before.get("max_generated_tokens"), before.get("timeout_ms")
    if (timeout_ms := version.timeout_ms(cap)) and timeout_ms > (old_timeout_ms or 0):
        yield {"timeout_ms": timeout_ms}, f"99% of whole tasks should finish well within {duration(timeout_ms)}."
    elif not timeout_ms and old_timeout_ms and old_cap:
        timeout_ms = round_up(old_timeout_ms * cap / old_cap, 2)
        yield (
            {"timeout_ms": timeout_ms},
            "The data cannot tell how long the slowest runs need, so the deadline grows with the cap.",
        )

    if old_cap and "effort" in before and "budget_tokens" not in before and (usage.present.budget or 0) > 0:
        yield {"budget_tokens": usage.present.budget}, "The reasoning budget is set, or it would grow with the cap."

    steps = before.get("fallback", [])
    if old_cap and any(old_cap < step.get("max_generated_tokens", 0) <= cap for step in steps):
        yield {"fallback": [_scaled(step, old_cap, cap) for step in steps]}, "The fallback's cap grows in step."

    if "max_cost_usd" in before and (needed_usd := version.cost_limit_usd(cap)) > before["max_cost_usd"]:
        limit_usd = Decimal(math.ceil(needed_usd * 100)).scaleb(-2)
        remark = f"The cost limit rises to {dollars(limit_usd)}, since the runner counts each call's whole cap."
        yield {"max_cost_usd": limit_usd}, remark


def _scaled(step: Keys, old_cap: int, cap: int) -> Keys:
    own_cap = step.get("max_generated_tokens", 0)
    return step | {"max_generated_tokens": round_up(own_cap * cap / old_cap, 3)} if own_cap > old_cap else step


def about_lost_calls(usage: Usage, version: Version, contents: Contents) -> list[Advice]:
    """Other than to the cap."""
    deadline = _about_deadline(usage, version, contents)
    return list(filter(None, [deadline, _about_failures(usage, with_timeouts=deadline is None)]))


def _about_deadline(usage: Usage, version: Version, contents: Contents) -> Advice | None:
    policy, times = version.policy, version.run_times_us.get(usage.keyed.run_key)
    if not (policy and policy.timeout_ms and times):
        return None
    if not is_above(2 * TIMEOUT_TARGET, times.stopped.total(), times.size):
        return None
    timeout_ms = max(2 * policy.timeout_ms, version.timeout_ms(version.cap) or 0)
    group = usage.keyed.group.of_tasks
    share = in_unit(times.stopped.total() / times.size, "ratio")
    return card(
        "raise_timeout",
        group,
        f"Tasks run out of time. Try a deadline of {duration(timeout_ms)} and look again.",
        [f"{share} of {counted(times.size, 'task')} timed out. The deadline is {duration(policy.timeout_ms)}."],
        contents.propose(group, keys_of(policy), {"timeout_ms": timeout_ms}, was_reported=True),
    )


def _about_failures(usage: Usage, *, with_timeouts: bool) -> Advice | None:
    failed = sum(sums.failed - (0 if with_timeouts else sums.timed_out) for sums in usage.first_attempts)
    if not is_above(MOST_FAILED, failed, usage.calls):
        return None
    evidence = (
        f"{in_unit(failed / usage.calls, 'ratio')} of {counted(usage.calls, 'call')} failed, "
        f"{'timed out, ' if with_timeouts else ''}were empty or were incomplete, and not because of the cap. "
        "The list of calls gives each one's reason."
    )
    return card("check_failures", usage.keyed.group, "Find out why calls fail.", [evidence])
