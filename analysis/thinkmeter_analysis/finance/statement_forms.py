"""A statement as JSON and as a sheet, where keys are named after its kind of payer and its second currency."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any

import msgspec

from thinkmeter.pricing import to_usd
from thinkmeter_analysis.finance.statements import Charge, Exchange, Statement

_ABOUT = (
    "calls, unpriced_calls, unknown_usage_calls, input_tokens, output_tokens and reasoning_tokens; and, as decimal "
    "strings, exact_usd, amount_usd and the amount in a second currency, such as amount_eur. A payer also has team or "
    "tenant, and a line also has provider and model."
)
Cells = Annotated[
    dict[str, Any],
    msgspec.Meta(
        description=_ABOUT, extra_json_schema={"additionalProperties": {"type": ["string", "integer", "null"]}}
    ),
]


class StatementDocument(msgspec.Struct):
    month: str
    by: str
    timezone: str
    closed_at: datetime | None
    closed_by: str | None
    currency: Exchange | None
    total: Cells
    payers: list[Cells]
    lines: list[Cells]
    adjustments: list[Cells]
    adjustments_usd: Decimal


def amount_key(currency: Exchange) -> str:
    return f"amount_{currency.code.lower()}"


def statement_document(made: Statement) -> StatementDocument:
    return StatementDocument(
        month=made.month,
        by=made.by,
        timezone=made.timezone,
        closed_at=made.closed_at,
        closed_by=made.closed_by,
        currency=made.currency,
        total=_amounts(made, made.total),
        payers=[{made.by: payer.payer} | _amounts(made, payer) for payer in made.payers],
        lines=[_line(made, line) for line in made.lines],
        adjustments=[_line(made, line) for line in made.adjustments],
        adjustments_usd=made.adjustments_usd,
    )


def statement_sheet(made: Statement) -> tuple[dict[str, type], list[Cells]]:
    """Lines and adjustments as one table, with no total row to trip a sum."""
    about: Cells = {"month": made.month, "status": "closed" if made.closed_at else "open", "timezone": made.timezone}
    if made.currency:
        about |= {f"{made.currency.code.lower()}_per_usd": made.currency.per_usd, "rate_source": made.currency.source}
    names = {"month": str, "kind": str, made.by: str, "provider": str, "model": str}
    columns = names | {name: type(value) for name, value in (_amounts(made, made.total) | about).items()}
    kinds = {"charge": made.lines, "adjustment": made.adjustments}
    return columns, [about | {"kind": kind} | _line(made, line) for kind, lines in kinds.items() for line in lines]


def _line(made: Statement, line: Charge) -> Cells:
    return {made.by: line.payer, "provider": line.provider or None, "model": line.model or None} | _amounts(made, line)


def _amounts(made: Statement, charge: Charge) -> Cells:
    cells = msgspec.structs.asdict(charge.sums)
    cells |= {"exact_usd": to_usd(cells.pop("cost_pico")), "amount_usd": charge.amount_usd}
    if made.currency:
        cells[amount_key(made.currency)] = charge.amount_in_currency
    return cells
