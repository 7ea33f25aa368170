"""What a plain sheet leaves unsaid: who billed it, and whether a date stands for a whole month."""

from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Literal

from thinkmeter.pricing import to_usd
from thinkmeter.providers import PUBLIC_PROVIDERS, provider_of_model
from thinkmeter_analysis.bills.lines import BillLine
from thinkmeter_analysis.bills.models import billed_as, model_key
from thinkmeter_analysis.bills.names import Names
from thinkmeter_analysis.bills.periods import month_of
from thinkmeter_analysis.words import dollars
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reads.bills import spend_by_day

# An amount is taken for a month's if it is within this factor of the month's spend, and beyond it of its day's.
_NEAR_FACTOR = 2
# The first or last day of a month is likelier to stand for it.
_NEAR_AT_AN_END = 3


def name_providers(workspace: Workspace, names: Names, lines: list[BillLine], given: str) -> None:
    """Where the sheet does not say: the one given, the one that we saw serve the model, or else the model's maker."""
    provider = names.provider(given)
    if given and provider not in PUBLIC_PROVIDERS and provider not in names.of_calls:
        raise Invalid(f"No provider is called {given!r}. {names.known_providers()}")
    for line in lines:
        line.provider = names.provider(line.provider) or provider
    if not (unnamed := [line for line in lines if not line.provider]):
        return
    serving: dict[str, set[str]] = defaultdict(set)
    for row in workspace.rows(Query(("calls",), ("provider", "model"), with_replay=True)):
        if row["provider"] and row["model"]:
            serving[model_key(row["model"])].add(names.provider(row["provider"]))
    for line in unnamed:
        if len(providers := serving.get(model_key(line.model)) or {_maker(line.model)}) == 1:
            (line.provider,) = providers
    everyone = {line.provider for line in lines} - {""} or set(names.of_calls)
    for line in unnamed:
        if not line.provider and len(everyone) == 1 and model_key(line.model) not in serving:
            (line.provider,) = everyone
        elif not line.provider and line.is_charge:
            raise Invalid(
                f"Cannot tell who billed {line.model or 'a line with no model'}. Add a provider column, or name one. "
                f"{names.known_providers()}"
            )


def _maker(model: str) -> str:
    return provider_of_model(model.replace(" ", "-"))[0]


def find_months(
    workspace: Workspace, names: Names, lines: list[BillLine], account: str, given: Literal["day", "month"] | None
) -> None:
    """An invoice has one date for all of its month."""
    dated = [line for line in lines if line.period.first == line.period.last]
    if given == "month" or (not given and _are_months(workspace, names, dated, account)):
        for line in dated:
            line.period = month_of(line.period.first)


def _are_months(workspace: Workspace, names: Names, dated: list[BillLine], account: str) -> bool:
    charges = [line for line in dated if line.is_charge]
    days = {line.period.first for line in charges}
    months = set(map(month_of, days))
    if not days or len(months) < len(days):
        return False
    fits = [_fits_month(workspace, names, [one for one in charges if one.period.first == day], account) for day in days]
    are_at_one_end = len(days) > 1 and days in ({month.first for month in months}, {month.last for month in months})
    return are_at_one_end or any(fits)


def _fits_month(workspace: Workspace, names: Names, lines: list[BillLine], account: str) -> bool:
    """For the charges of one date."""
    day, billed_usd = lines[0].period.first, sum(line.amount_usd for line in lines)
    month = month_of(day)
    month_before = month_of(month.first - timedelta(1))
    payers = {(line.provider, names.account(line.provider, account or line.account)) for line in lines}
    models = {model_key(line.model) for line in lines if line.kind == "usage"}
    spent = []
    for spend in spend_by_day(workspace.reader.for_request(allow_partial=True), month_before.first, month.last):
        provider = names.provider(spend.provider)
        own = names.account(provider, spend.account)
        if any(billed_by == provider and (not to or own in ("", to)) for billed_by, to in payers):
            spent.append(spend)
    daily_usd: dict[date, Decimal] = defaultdict(Decimal)
    for spend in [one for one in spent if "" in models or billed_as(one.model, models)] or spent:
        # Unknown spend could be all of the amount, on the very day.
        if spend.day == day and spend.unpriced:
            return False
        daily_usd[spend.day] += to_usd(spend.cost)
    own_usd, before_usd = (sum((daily_usd[one] for one in its.days()), Decimal()) for its in (month, month_before))
    nearest_usd = min(own_usd, before_usd, key=lambda amount: abs(amount - billed_usd))
    if day == month.last or not nearest_usd:
        nearest_usd = own_usd
    factor = _NEAR_AT_AN_END if day in (month.first, month.last) else _NEAR_FACTOR
    is_near = nearest_usd / factor <= billed_usd <= nearest_usd * factor
    if not is_near or min(billed_usd, nearest_usd) <= _NEAR_FACTOR * daily_usd[day]:
        return False
    if nearest_usd != own_usd:
        raise Invalid(
            f"The {dollars(billed_usd)} dated {day} is nearer to the cost of all {month_before.first:%B} than to that "
            f"of its day or month. Write its month as its date, such as {month_before.first:%Y-%m}, or give the "
            "period (day or month)"
        )
    return month.last < datetime.now(UTC).date()
