"""Monthly statements by team or tenant. Closing a month freezes them, and what changes later is an adjustment."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal, Self

import msgspec

from thinkmeter.pricing import to_pico
from thinkmeter_analysis.known_names import suggestion
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.errors import Invalid, NotFound
from thinkmeter_schema.query.answers import totals
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.records import Records
from thinkmeter_schema.times import month_range

PAYERS = ("team", "tenant")
Part = Literal["charges", "adjustments", "all"]
"""What a file holds: the statement's lines, what has changed since they were closed, or both."""
_MEASURES = ("calls", "unpriced", "unknown_usage", "input", "output", "reasoning", "cost")


class Sums(msgspec.Struct, array_like=True, frozen=True):
    """Closed months store this and `Line` as arrays, so a new field goes at the end."""

    calls: int = 0
    unpriced_calls: int = 0
    unknown_usage_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cost_pico: int = 0

    def plus(self, other: Self, times: int = 1) -> Self:
        added = {name: getattr(self, name) + times * getattr(other, name) for name in self.__struct_fields__}
        return type(self)(**added)


class Line(msgspec.Struct, array_like=True):
    payer: str
    provider: str
    model: str
    sums: Sums


class Exchange(msgspec.Struct):
    code: str
    per_usd: Decimal
    decimals: int
    source: str


class Closing(msgspec.Struct):
    closed_at: datetime
    closed_by: str
    timezone: str
    currency: Exchange | None
    lines: list[Line]


@dataclass(frozen=True)
class Charge:
    """A line with its rounded amounts, or the sum of several lines."""

    sums: Sums
    amount_usd: Decimal
    amount_in_currency: Decimal
    """In the statement's second currency. 0 if it has none."""
    payer: str = ""
    """Empty for the spend that names none."""
    provider: str = ""
    model: str = ""


@dataclass(frozen=True)
class Statement:
    month: str
    by: str
    timezone: str
    closed_at: datetime | None
    closed_by: str | None
    currency: Exchange | None
    total: Charge
    payers: list[Charge]
    lines: list[Charge]
    adjustments: list[Charge]
    total_adjustments: Charge
    total_with_adjustments: Charge
    only_payer: str | None
    """Set if this is one payer's statement."""
    unattributed_name: str
    """What the spend that names no payer is called. No payer of the month has this name."""

    def name_of(self, payer: str) -> str:
        return payer or self.unattributed_name


def closings(store: Store) -> Records[Closing]:
    return Records(store, "closing", Closing)


def allocate(amounts: Sequence[int], unit: int, total_units: int) -> list[int]:
    """Each amount in whole units, adding up to `total_units`. The largest remainders are the ones rounded up."""
    units = [amount // unit for amount in amounts]
    extra, ones = divmod(total_units - sum(units), len(units) or 1)
    up = set(sorted(range(len(units)), key=lambda place: -(amounts[place] % unit))[:ones])
    return [count + extra + (place in up) for place, count in enumerate(units)]


def _half_up(amount: int, unit: int) -> int:
    return (2 * amount + unit) // (2 * unit)


def _rounded(lines: Sequence[Line], per_usd: Decimal, decimals: int, earlier_pico: int) -> list[Decimal]:
    """First between payers and then within each, so that a payer's own statement adds up too.

    For adjustments, `earlier_pico` is the closed total: with them it then adds up to the present total.
    """
    rate, unit = to_pico(per_usd), 10 ** (24 - decimals)
    places: dict[str, list[int]] = defaultdict(list)
    for place, line in enumerate(lines):
        places[line.payer].append(place)
    amounts = [[lines[place].sums.cost_pico * rate for place in group] for group in places.values()]
    earlier = earlier_pico * rate
    total = _half_up(earlier + sum(map(sum, amounts)), unit) - _half_up(earlier, unit)
    shares = allocate([sum(group) for group in amounts], unit, total)
    rounded = [Decimal()] * len(lines)
    for group, own, share in zip(places.values(), amounts, shares, strict=True):
        for place, units in zip(group, allocate(own, unit, share), strict=True):
            rounded[place] = Decimal(units).scaleb(-decimals)
    return rounded


def _charges(lines: Sequence[Line], currency: Exchange | None, earlier_pico: int = 0) -> list[Charge]:
    in_usd = _rounded(lines, Decimal(1), 2, earlier_pico)
    in_currency = [Decimal()] * len(lines)
    if currency:
        in_currency = _rounded(lines, currency.per_usd, currency.decimals, earlier_pico)
    return [
        Charge(line.sums, usd, converted, line.payer, line.provider, line.model)
        for line, usd, converted in zip(lines, in_usd, in_currency, strict=True)
    ]


def _added(charges: Iterable[Charge], payer: str = "") -> Charge:
    sums, usd, converted = Sums(), Decimal(), Decimal()
    for charge in charges:
        sums = sums.plus(charge.sums)
        usd += charge.amount_usd
        converted += charge.amount_in_currency
    return Charge(sums, usd, converted, payer)


def total_of(lines: Sequence[Line], currency: Exchange | None) -> Charge:
    return _added(_charges(lines, currency))


def _cost_pico(lines: Iterable[Line]) -> int:
    return sum(line.sums.cost_pico for line in lines)


def present_lines(workspace: Workspace, month: str, by: str) -> list[Line]:
    start, end = month_range(month, workspace.reader.zone)
    query = Query(group_by=(by, "provider", "model"), start=start, end=end, with_replay=True)
    lines = []
    for (payer, provider, model), found in totals(workspace.reader, query, "calls", _MEASURES).items():
        sums = Sums(
            calls=found["calls"],
            unpriced_calls=found["unpriced"],
            unknown_usage_calls=found["unknown_usage"],
            input_tokens=found["input"],
            output_tokens=found["output"],
            reasoning_tokens=found["reasoning"],
            cost_pico=found["cost"],
        )
        lines.append(Line(payer or "", provider or "", model or "", sums))
    return sorted(lines, key=lambda line: (not line.payer, line.payer, line.provider, line.model))


def _changes(closed: Sequence[Line], present: Sequence[Line]) -> list[Line]:
    changes: dict[tuple[str, str, str], Sums] = defaultdict(Sums)
    for times, lines in ((1, present), (-1, closed)):
        for line in lines:
            key = line.payer, line.provider, line.model
            changes[key] = changes[key].plus(line.sums, times)
    return [Line(*key, sums) for key, sums in changes.items() if sums != Sums()]


def present_currency(workspace: Workspace) -> Exchange | None:
    currency = workspace.settings.currency
    return Exchange(**currency.model_dump()) if currency else None


def _unattributed_name(by: str, lines: Iterable[Line]) -> str:
    # Spreadsheets sum names without regard to case.
    taken = {line.payer.strip().casefold() for line in lines}
    name = f"(no {by})" if "unattributed" in taken else "unattributed"
    while name in taken:
        name = f"({name})"
    return name


def has_adjustments(workspace: Workspace, month: str) -> bool:
    for by in PAYERS:
        closing = closings(workspace.store).get(f"{month}/{by}")
        if closing and _changes(closing.lines, present_lines(workspace, month, by)):
            return True
    return False


def statement(workspace: Workspace, month: str, by: str, name: str | None = None) -> Statement:
    """For everyone, or with `name` for one team or tenant. The amounts are the same in both.

    An empty name always selects the spend that has no team or tenant.
    """
    if by not in PAYERS:
        raise Invalid(f"by must be team or tenant, not {by!r}")
    present, closing = present_lines(workspace, month, by), closings(workspace.store).get(f"{month}/{by}")
    currency = closing.currency if closing else present_currency(workspace)
    lines = _charges(closing.lines if closing else present, currency)
    adjustments = _charges(_changes(closing.lines, present), currency, _cost_pico(closing.lines)) if closing else []
    unattributed_name = _unattributed_name(by, [*present, *(closing.lines if closing else ())])
    only_payer = "" if name == unattributed_name else name
    if only_payer is not None:
        known = sorted({line.payer for line in (*lines, *adjustments)} - {""})
        lines = [line for line in lines if line.payer == only_payer]
        adjustments = [line for line in adjustments if line.payer == only_payer]
        if not lines and not adjustments:
            whose = f"of {by} {only_payer!r}" if only_payer else f"without a {by}"
            raise NotFound(f"No calls {whose} are in {month}. {suggestion(by, only_payer, known)}".strip())
    by_payer: dict[str, list[Charge]] = defaultdict(list)
    for line in lines:
        by_payer[line.payer].append(line)
    return Statement(
        month=month,
        by=by,
        timezone=closing.timezone if closing else workspace.reader.zone.key,
        closed_at=closing.closed_at if closing else None,
        closed_by=closing.closed_by if closing else None,
        currency=currency,
        total=_added(lines),
        payers=[_added(own, payer) for payer, own in by_payer.items()],
        lines=lines,
        adjustments=adjustments,
        total_adjustments=_added(adjustments),
        total_with_adjustments=_added([*lines, *adjustments]),
        only_payer=only_payer,
        unattributed_name=unattributed_name,
    )
