"""The arithmetic of a call's cost."""

from dataclasses import dataclass
from decimal import Decimal

from thinkmeter.pricing.cost import BUCKETS, Rates, buckets
from thinkmeter_schema.rows import Call


@dataclass(frozen=True)
class CostLine:
    """`quantity` times `rate_usd` for each `per`. A remainder has only its cost."""

    part: str
    quantity: int | None
    rate_usd: Decimal | None
    per: int | None
    cost_usd: Decimal


def token_buckets(call: Call) -> dict[str, int]:
    return dict(zip(BUCKETS, buckets(call), strict=True))


def cost_lines(call: Call) -> list[CostLine]:
    """They add up to the call's cost."""
    if call.cost_usd is None:
        return []
    lines = _at_rates(call, Rates.from_text(call.rates)) if call.rates else []
    if rest := call.cost_usd - sum(line.cost_usd for line in lines):
        if not lines:
            part = call.cost_source
        else:
            part = "provider's difference" if call.cost_source == "reported" else "rounding"
        lines.append(CostLine(part, None, None, None, rest))
    return lines


def _at_rates(call: Call, rates: Rates) -> list[CostLine]:
    parts: list[tuple[str, int, Decimal | None, int]] = [
        (bucket, tokens, rate, 10**6)
        for (bucket, tokens), rate in zip(token_buckets(call).items(), rates.bucket_mtok, strict=True)
    ]
    parts.append(("web_searches", call.web_searches or 0, rates.web_searches_kcount, 1000))
    parts.append(("request", 1, rates.requests_kcount, 1000))
    return [
        CostLine(part, quantity, rate, per, quantity * rate / per)
        for part, quantity, rate, per in parts
        if quantity and rate is not None
    ]
