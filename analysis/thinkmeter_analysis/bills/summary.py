"""A reconciliation in a few sentences, which say what was compared and what was not."""

from collections.abc import Iterator
from typing import Literal

from thinkmeter.pricing import to_usd
from thinkmeter_analysis.bills.matching import Matches, Place
from thinkmeter_analysis.bills.names import Names, accounts_in_words
from thinkmeter_analysis.bills.periods import Period, days_in_words
from thinkmeter_analysis.bills.standing import unmatched
from thinkmeter_analysis.words import counted, dollars

Status = Literal["matches", "partly compared", "gaps", "not compared"]
_MOST_NAMED = 5


def summarise(
    found: Matches, names: Names, days: Period, gaps: list[Place], differing_calls: int
) -> tuple[Status, list[str]]:
    """The status is `matches` only if bills cover all of the days and all of the calls, and every cost is known."""
    covered = {day for own in found.covered.values() for day in own}
    left_out = list(_unbilled(found))
    if open_days := set(days.days()) - covered - found.expired_days:
        left_out.insert(0, f"No bill covers {days_in_words(open_days)}.")
    if found.expired_days:
        expired = f"{dollars(to_usd(found.expired_pico))} billed for {days_in_words(found.expired_days)}"
        left_out.insert(0, f"The {expired} cannot be compared, because calls of that time have expired.")
    if not covered:
        return "not compared", left_out
    if unknown := sum(one.unknown_usage_calls for one in found.measured.values()):
        left_out.append(f"The measured amount leaves out {counted(unknown, 'call')} with unknown usage.")
    if unpriced := sum(one.unpriced_calls for one in found.measured.values()):
        left_out.append(f"The measured amount leaves out {counted(unpriced, 'unpriced call')}.")
    status: Status = "gaps" if gaps or differing_calls else "partly compared" if left_out else "matches"
    billed = dollars(to_usd(sum(found.billed_pico.values())))
    measured = dollars(to_usd(sum(one.cost_pico for one in found.measured.values())))
    is_by_day = all(place.period.first == place.period.last for place in found.billed_pico)
    ending = {
        "matches": "Every day and model matches." if is_by_day else "Every amount matches.",
        "partly compared": "No difference was found, but not everything was compared.",
        "gaps": f"There {'is' if len(gaps) == 1 else 'are'} {counted(len(gaps), 'difference')}."
        if gaps
        else "Some single calls differ.",
    }[status]
    first = f"For {days_in_words(covered)}, {billed} was billed and {measured} was measured. {ending}"
    return status, [first, *left_out, *_accounts(found, names)]


def _unbilled(found: Matches) -> Iterator[str]:
    costs = {account: sum(spend.cost for spend in spent) for account, spent in found.unbilled.items()}
    for account in sorted(costs, key=lambda account: (-costs[account], account))[:_MOST_NAMED]:
        spent = found.unbilled[account]
        whose = (account.provider or "no named provider") + (f", account {account.name}," if account.name else "")
        amount = dollars(to_usd(costs[account])) if costs[account] else "cost unknown"
        calls, days = counted(sum(spend.calls for spend in spent), "call"), days_in_words(one.day for one in spent)
        yield f"These have no bill, and are not compared: {calls} to {whose} on {days} ({amount})."
    if len(costs) > _MOST_NAMED:
        yield f"The same goes for {counted(len(costs) - _MOST_NAMED, 'more account')}."


def _accounts(found: Matches, names: Names) -> Iterator[str]:
    for pool in sorted(found.covered, key=min):
        if len(pool) > 1:
            together = accounts_in_words([account.name for account in pool])
            yield f"Some calls to {min(pool).provider} do not say whose they are, so {together} are compared together."
    yield from unmatched(names, (account for pool in found.covered for account in pool))
