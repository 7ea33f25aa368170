"""One piece of advice. Its values come first, and its words are made from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from thinkmeter_analysis.advice.monthly import Monthly, WhyUnknown
from thinkmeter_analysis.advice.proposals import Proposal, policy_lines
from thinkmeter_schema.reads.usage import Group

Kind = Literal["raise_cap", "cap_unknown", "shorten_input", "set_cap", "lower_level", "raise_timeout", "check_failures"]


@dataclass(frozen=True)
class LowerLevel:
    """The tasks that a group was compared with. They have its task type and model."""

    policy: str
    policy_version: str
    level: str
    environment: str
    """Where both ran."""


@dataclass(frozen=True)
class Advice:
    kind: Kind
    task_type: str
    policy: str
    policy_version: str
    step: str
    model: str
    level: str
    proposal: Proposal | None
    expected_cut_off_rate: float | None
    monthly_change_usd: Decimal | None
    """For this group, with the same number of usable answers, in 30 days."""
    monthly_bill_change_usd: Decimal | None
    """The same in what the provider charges, for the same traffic."""
    monthly_unknown_because: WhyUnknown | None
    traffic_hours: float | None
    """The time that the group's traffic covered, from which the monthly figure is scaled."""
    subject: str
    advice: str
    evidence: str
    policy_lines: str | None
    compared_with: LowerLevel | None = None

    @property
    def group(self) -> Group:
        return Group(self.task_type, self.policy, self.policy_version, self.step, self.model, self.level)


def card(
    kind: Kind,
    group: Group,
    advice: str,
    evidence: Iterable[str],
    proposal: Proposal | None = None,
    monthly: Monthly | None = None,
    expected_cut_off_rate: float | None = None,
) -> Advice:
    monthly = monthly or Monthly()
    return Advice(
        kind,
        *group,
        proposal=proposal,
        expected_cut_off_rate=expected_cut_off_rate,
        monthly_change_usd=monthly.change_usd,
        monthly_bill_change_usd=monthly.bill_change_usd,
        monthly_unknown_because=monthly.unknown_because,
        traffic_hours=monthly.traffic_hours,
        subject=_subject(group),
        advice=advice,
        evidence=" ".join(filter(None, [*evidence, monthly.words])),
        policy_lines=policy_lines(proposal) if proposal else None,
    )


def _subject(group: Group) -> str:
    if group.policy_version:
        policy = f"Policy {group.policy}, version {group.policy_version}"
    else:
        policy = "No policy" if group.policy == group.task_type else f"Policy {group.policy}"
    step = f", step {group.step}" if group.step else ""
    return f"{policy}{step}: {group.model or 'an unknown model'} at {group.level}"
