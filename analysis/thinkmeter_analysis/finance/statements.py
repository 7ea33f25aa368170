"""Monthly statements by team or tenant. Closing a month freezes them, and what changes later is an adjustment."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal

import msgspec

from thinkmeter.pricing import to_pico, to_usd
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.errors import Invalid, NotFound
from thinkmeter_schema.query.answers import totals
from thinkmeter_schema.query.metrics import Row
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.records import Records, audit
from thinkmeter_schema.times import month_range

PAYERS = ("team", "tenant")
UNATTRIBUTED = "unattributed"
_COUNTS = {
    "calls": "calls",
    "unpriced_calls": "unpriced",
    "unknown_usage_calls": "unknown_usage",
    "input_tokens": "input",
    "output_tokens": "output",
    "reasoning_tokens": "reasoning",
}
_MEASURES = (*_COUNTS.values(), "cost")


class Line(msgspec.Struct, array_like=True):
    payer: str
    provider: str
    model: str
    sums: list[int]
    """Of _MEASURES. The cost is last."""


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


class Statement(msgspec.Struct):
    month: str
    by: str
    timezone: str
    closed_at: datetime | None
    closed_by: str | None
    currency: Exchange | None
    total: Row
    payers: list[Row]
    lines: list[Row]
    adjustments: list[Row]
    adjustments_usd: Decimal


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
    amounts = [[lines[place].sums[-1] * rate for place in group] for group in places.values()]
    earlier = earlier_pico * rate
    total = _half_up(earlier + sum(map(sum, amounts)), unit) - _half_up(earlier, unit)
    shares = allocate([sum(group) for group in amounts], unit, total)
    rounded = [Decimal()] * len(lines)
    for group, own, share in zip(places.values(), amounts, shares, strict=True):
        for place, units in zip(group, allocate(own, unit, share), strict=True):
            rounded[place] = Decimal(units).scaleb(-decimals)
    return rounded


def _rows(lines: Sequence[Line], by: str, currency: Exchange | None, earlier_pico: int = 0) -> list[Row]:
    rows: list[Row] = [
        {by: line.payer or UNATTRIBUTED, "provider": line.provider or None, "model": line.model or None}
        | dict(zip(_COUNTS, line.sums, strict=False))
        | {"exact_usd": to_usd(line.sums[-1])}
        for line in lines
    ]
    for money in (Exchange("USD", Decimal(1), 2, ""), *([currency] if currency else ())):
        for row, amount in zip(rows, _rounded(lines, money.per_usd, money.decimals, earlier_pico), strict=True):
            row[f"amount_{money.code.lower()}"] = amount
    return rows


def _added(rows: Sequence[Row], currency: Exchange | None) -> Row:
    amounts = ["exact_usd", "amount_usd", *([f"amount_{currency.code.lower()}"] if currency else ())]
    counts = {name: sum(row[name] for row in rows) for name in _COUNTS}
    return counts | {name: sum((row[name] for row in rows), Decimal()) for name in amounts}


def _present_lines(workspace: Workspace, month: str, by: str) -> list[Line]:
    start, end = month_range(month, workspace.store.zone)
    query = Query(group_by=(by, "provider", "model"), start=start, end=end, with_replay=True)
    found = totals(workspace.store, query, "calls", _MEASURES)
    lines = [
        Line(key[0] or "", key[1] or "", key[2] or "", [sums[name] for name in _MEASURES])
        for key, sums in found.items()
    ]
    return sorted(lines, key=lambda line: (not line.payer, line.payer, line.provider, line.model))


def _changes(closed: Sequence[Line], present: Sequence[Line]) -> list[Line]:
    sums: dict[tuple[str, str, str], list[int]] = {}
    for sign, lines in ((1, present), (-1, closed)):
        for line in lines:
            key = line.payer, line.provider, line.model
            so_far = sums.get(key, [0] * len(_MEASURES))
            sums[key] = [total + sign * value for total, value in zip(so_far, line.sums, strict=True)]
    return [Line(*key, values) for key, values in sums.items() if any(values)]


def _currency(workspace: Workspace) -> Exchange | None:
    currency = workspace.settings.currency
    return Exchange(**currency.model_dump()) if currency else None


def statement(workspace: Workspace, month: str, by: str, name: str | None = None) -> Statement:
    """For everyone, or with `name` for one team or tenant. The amounts are the same in both."""
    if by not in PAYERS:
        raise Invalid(f"by must be team or tenant, not {by!r}")
    present, closing = _present_lines(workspace, month, by), closings(workspace.store).get(f"{month}/{by}")
    currency = closing.currency if closing else _currency(workspace)
    lines = _rows(closing.lines if closing else present, by, currency)
    adjustments = []
    if closing:
        adjustments = _rows(
            _changes(closing.lines, present), by, currency, sum(line.sums[-1] for line in closing.lines)
        )
    if name is not None:
        lines, adjustments = ([row for row in rows if row[by] == name] for rows in (lines, adjustments))
        if not lines and not adjustments:
            raise NotFound(f"No calls of {by} {name!r} are in {month}")
    payers: dict[str, list[Row]] = defaultdict(list)
    for row in lines:
        payers[row[by]].append(row)
    return Statement(
        month,
        by,
        closing.timezone if closing else workspace.store.zone.key,
        closing.closed_at if closing else None,
        closing.closed_by if closing else None,
        currency,
        _added(lines, currency),
        [{by: payer} | _added(rows, currency) for payer, rows in payers.items()],
        lines,
        adjustments,
        _added(adjustments, None)["amount_usd"],
    )


def statement_sheet(made: Statement) -> tuple[dict[str, type], list[Row]]:
    """Lines and adjustments as one table, with no total row to trip a sum."""
    about: Row = {"month": made.month, "status": "closed" if made.closed_at else "open", "timezone": made.timezone}
    if made.currency:
        about |= {f"{made.currency.code.lower()}_per_usd": made.currency.per_usd, "rate_source": made.currency.source}
    names = {"month": str, "kind": str, made.by: str, "provider": str, "model": str}
    columns = names | {name: type(value) for name, value in (made.total | about).items()}
    kinds = (("charge", made.lines), ("adjustment", made.adjustments))
    return columns, [about | {"kind": kind} | row for kind, rows in kinds for row in rows]


def close_month(workspace: Workspace, month: str, by: str) -> None:
    now, store = datetime.now(UTC), workspace.store
    if month_range(month, store.zone)[1] > now:
        raise Invalid(f"{month} has not ended yet")
    if closed := closings(store).get(f"{month}/{PAYERS[0]}"):
        raise Invalid(f"{month} was closed on {closed.closed_at:%Y-%m-%d} by {closed.closed_by}")
    # Both statements must have the same total, so read again if late spans settled between the two.
    while True:
        workspace.settler.catch_up()
        lines = {payer: _present_lines(workspace, month, payer) for payer in PAYERS}
        if len(costs := {sum(line.sums[-1] for line in found) for found in lines.values()}) == 1:
            break
    currency = _currency(workspace)
    closings(store).put_all(
        {f"{month}/{payer}": Closing(now, by, store.zone.key, currency, lines[payer]) for payer in PAYERS}
    )
    audit(store, by, "close month", month=month, total_usd=to_usd(costs.pop()))
