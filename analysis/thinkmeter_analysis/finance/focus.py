"""A month in the FinOps FOCUS 1.2 format: one row for each day, account, model, tier, team and environment."""

import json
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from thinkmeter_analysis.finance.daily_usage import usage_of
from thinkmeter_analysis.finance.statements import Part, closings
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.times import midnight, month_range

_OWN_COLUMNS = {
    "x_Calls": "calls",
    "x_UnpricedCalls": "unpriced_calls",
    "x_UnknownUsageCalls": "unknown_usage_calls",
    "x_InputTokens": "input_tokens",
    "x_OutputTokens": "output_tokens",
    "x_ReasoningTokens": "reasoning_tokens",
    "x_ReasoningCost": "reasoning_cost_usd",
}
COLUMNS = (
    *("BilledCost", "BillingAccountId", "BillingAccountName", "BillingCurrency", "BillingPeriodEnd"),
    *("BillingPeriodStart", "ChargeCategory", "ChargeClass", "ChargeDescription", "ChargeFrequency", "ChargePeriodEnd"),
    *("ChargePeriodStart", "ConsumedQuantity", "ConsumedUnit", "ContractedCost", "EffectiveCost", "InvoiceId"),
    *("InvoiceIssuerName", "ListCost", "PricingQuantity", "PricingUnit", "ProviderName", "PublisherName"),
    *("ServiceCategory", "ServiceName", "ServiceSubcategory", "Tags", "x_ServiceTier", "x_CostSource", *_OWN_COLUMNS),
)


def _utc(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def focus_rows(workspace: Workspace, month: str, query: Query, part: Part) -> Iterator[dict[str, object]]:
    """BilledCost may not be null, so calls without a cost get no row: a 0 would say that they were free."""
    closing = closings(workspace.store).get(f"{month}/team")
    zone = ZoneInfo(closing.timezone) if closing and part == "charges" else workspace.reader.zone
    start, end = month_range(month, zone)
    for usage in usage_of(workspace, month, query, part):
        group, amounts = usage.group, usage.amounts
        tokens = (amounts.input_tokens or 0) + (amounts.output_tokens or 0)
        provider, model = group.provider or "unknown", group.model or "unknown"
        tags = {name: value for name, value in (("team", group.team), ("environment", group.environment)) if value}
        day = date.fromisoformat(group.day) if group.day else None
        yield {
            **dict.fromkeys(("BilledCost", "ContractedCost", "EffectiveCost"), amounts.cost_usd),
            **dict.fromkeys(("InvoiceIssuerName", "ProviderName", "PublisherName"), provider),
            "BillingAccountId": group.account or provider,
            "BillingCurrency": "USD",
            "BillingPeriodStart": _utc(start),
            "BillingPeriodEnd": _utc(end),
            "ChargeCategory": "Usage",
            "ChargeClass": "Correction" if part == "adjustments" else None,
            "ChargeDescription": f"Calls to {model}, as measured by Thinkmeter",
            "ChargeFrequency": "Usage-Based",
            "ChargePeriodStart": _utc(midnight(day, zone) if day else start),
            "ChargePeriodEnd": _utc(midnight(day + timedelta(1), zone) if day else end),
            # A model that is billed by the page or the second has no tokens.
            "ConsumedQuantity": tokens or amounts.calls,
            "ConsumedUnit": "Tokens" if tokens else "Requests",
            "ListCost": amounts.list_cost_usd,
            "PricingQuantity": Decimal(tokens).scaleb(-6) if tokens else amounts.calls,
            "PricingUnit": "1000000 Tokens" if tokens else "Requests",
            "ServiceCategory": "AI and Machine Learning",
            "ServiceName": model,
            "ServiceSubcategory": "Generative AI",
            "Tags": json.dumps(tags, ensure_ascii=False) if tags else None,
            "x_ServiceTier": group.tier,
            "x_CostSource": group.cost_source,
            **{column: getattr(amounts, metric) for column, metric in _OWN_COLUMNS.items()},
        }
