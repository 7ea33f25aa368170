"""A statement as JSON and as a sheet, where keys are named after its kind of payer and its second currency."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any

import msgspec

from thinkmeter.pricing import to_usd
from thinkmeter_analysis.finance.charges import Charge, Exchange
from thinkmeter_analysis.finance.closing import ClosingPreview
from thinkmeter_analysis.finance.statements import Part, Statement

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
    total_with_adjustments: Cells
    unattributed_name: str
    is_pricing: bool


class ClosingDocument(msgspec.Struct):
    month: str
    total: Cells
    pending_spans: int
    set_aside_spans: int
    summary: str
    warnings: list[str]
    digest: str
    is_pricing: bool


def amount_key(currency: Exchange) -> str:
    return f"amount_{currency.code.lower()}"


def statement_document(made: Statement) -> StatementDocument:
    payers = made.charges.payers(made.charges.names)
    return StatementDocument(
        month=made.month,
        by=made.by,
        timezone=made.timezone,
        closed_at=made.closed_at,
        closed_by=made.closed_by,
        currency=made.currency,
        total=_amounts(made.currency, made.charges.total),
        payers=[{made.by: made.name_of(payer.payer)} | _amounts(made.currency, payer) for payer in payers],
        lines=[_line(made, line) for line in made.charges.lines],
        adjustments=[_line(made, line) for line in made.adjustments.lines],
        adjustments_usd=made.adjustments.total.amount_usd,
        total_with_adjustments=_amounts(made.currency, made.total_with_adjustments),
        unattributed_name=made.unattributed_name,
        is_pricing=made.is_pricing,
    )


def closing_document(preview: ClosingPreview) -> ClosingDocument:
    return ClosingDocument(
        month=preview.month,
        total=_amounts(preview.currency, preview.total),
        pending_spans=preview.pending_spans,
        set_aside_spans=preview.set_aside_spans,
        summary=preview.summary,
        warnings=preview.warnings,
        digest=preview.digest,
        is_pricing=preview.is_pricing,
    )


def file_ending(part: Part) -> str:
    """For a file's name, so that adjustments are never taken for the statement."""
    return {"charges": "", "adjustments": "-adjustments", "all": "-with-adjustments"}[part]


def statement_sheet(made: Statement, part: Part) -> tuple[dict[str, type], list[Cells]]:
    """With no total row to trip a sum."""
    about: Cells = {"month": made.month, "status": "closed" if made.closed_at else "open", "timezone": made.timezone}
    if made.currency:
        about |= {f"{made.currency.code.lower()}_per_usd": made.currency.per_usd, "rate_source": made.currency.source}
    names = {"month": str, "kind": str, made.by: str, "provider": str, "model": str}
    columns = names | {
        name: type(value) for name, value in (_amounts(made.currency, made.charges.total) | about).items()
    }
    kinds = {
        "charge": [] if part == "adjustments" else made.charges.lines,
        "adjustment": [] if part == "charges" else made.adjustments.lines,
    }
    return columns, [about | {"kind": kind} | _line(made, line) for kind, lines in kinds.items() for line in lines]


def _line(made: Statement, line: Charge) -> Cells:
    names = {made.by: made.name_of(line.payer), "provider": line.provider or None, "model": line.model or None}
    return names | _amounts(made.currency, line)


def _amounts(currency: Exchange | None, charge: Charge) -> Cells:
    cells = msgspec.structs.asdict(charge.sums)
    cells |= {"exact_usd": to_usd(cells.pop("cost_pico")), "amount_usd": charge.amount_usd}
    if currency:
        cells[amount_key(currency)] = charge.amount_in_currency
    return cells
