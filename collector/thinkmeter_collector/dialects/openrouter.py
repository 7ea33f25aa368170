"""OpenRouter Broadcast. https://openrouter.ai/docs/guides/features/broadcast"""

from contextlib import suppress
from decimal import Decimal

import msgspec

from thinkmeter.vocabulary import invocation_knobs
from thinkmeter_collector.dialects.dialect import Dialect, ignore
from thinkmeter_collector.wire import Fields, Record

_TESTS = ("openrouter-connection-test", "Test Generation")
_GENERATION = "trace.metadata.openrouter_generation."


class _Completion(msgspec.Struct, rename="camel"):
    raw_request: msgspec.Raw


def _settings(text: str) -> Fields:
    return invocation_knobs(bytes(msgspec.json.decode(text, type=_Completion).raw_request).decode())


def _attempts(text: str) -> Fields:
    return {"is_byok": msgspec.json.decode(text)[-1]["is_byok"]}


def _prepare(record: Record, fields: Fields) -> None:
    # The spans of its attempts also say `chat`.
    is_inner = bool(record.parent_id) and "input_tokens" not in fields
    if record.name in _TESTS:
        ignore(fields)
    elif fields.get("span_type", "span" if is_inner else "generation") != "generation":
        fields.update(role="other", operation="", is_no_spend=True)
    else:
        fields["provider"] = "openrouter"
        fields.setdefault("operation", "chat")
        # With the user's own key, its figure is only its fee. The provider's share is sent only if that is turned on.
        upstream_usd = fields.get("upstream_usd") if fields.get("is_byok") else "0"
        if upstream_usd and "charge_usd" in fields:
            with suppress(ArithmeticError):
                fields["reported_cost_usd"] = str(Decimal(fields["charge_usd"]) + Decimal(upstream_usd))


DIALECT = Dialect(
    "openrouter",
    75,
    is_gateway=True,
    prepare=_prepare,
    attributes={
        "span.type": "span_type",
        "gen_ai.usage.total_cost": "charge_usd",
        "gen_ai.completion": _settings,
        "trace.metadata.provider_responses": _attempts,
        f"{_GENERATION}is_byok": "is_byok",
        f"{_GENERATION}byok_usage_inference": "upstream_usd",
        f"{_GENERATION}billed_service_tier": "tier",
    },
)
