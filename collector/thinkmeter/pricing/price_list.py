"""Unit rates from the genai-prices list."""

import json
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, Provider, TieredPrices, _providers_from_raw
from genai_prices.units import UnitRegistry, _get_registry

from thinkmeter.pricing.cost import Card, Rates

_LIST_IDS = {
    "azure.ai.openai": "azure",
    "gcp.gemini": "google",
    "gcp.vertex_ai": "google",
    "aws.bedrock": "aws",
    "x_ai": "x-ai",
    "mistral_ai": "mistral",
}
_RATE_NAMES = [name for name in Rates.__dataclass_fields__ if name.endswith(("_mtok", "_kcount"))]


def read_price_list(published: bytes) -> list[Provider]:
    """A list as genai-prices publishes it. The library reads one only while downloading, hence the private calls."""
    payload = json.loads(published)
    if isinstance(payload, list):
        return _providers_from_raw(payload, _get_registry())
    return _providers_from_raw(payload["providers"], UnitRegistry(payload["units"]))


class PriceList:
    def __init__(self, providers: list[Provider] | None = None) -> None:
        self._providers = get_snapshot().providers if providers is None else providers
        self._find = lru_cache(maxsize=4096)(self._search)

    def _search(self, provider: str, model: str) -> tuple[ModelInfo, bool] | None:
        """The model, and whether it is the provider's own entry rather than one borrowed from its maker."""
        if provider:
            listed = find_provider_by_id(self._providers, _LIST_IDS.get(provider, provider))
        else:
            listed = next((p for p in self._providers if p.model_match and p.model_match.is_match(model)), None)
        found = listed.find_model(model, all_providers=self._providers) if listed else None
        return (found, any(found is own for own in listed.models)) if found and listed else None

    def card(self, provider: str, model: str, tier: str, when: datetime) -> Card | None:
        if (match := self._find(provider, model)) is None:
            return None
        info, is_own = match
        price, source = info.get_prices(when), "list"
        if tier:
            # The list files tiers under three keys, and gives the standard price for one it does not know.
            variant = info.get_prices(when, {"service_tier": tier, "processing": tier, "speed": tier})
            price, source = (variant, "list") if is_own and variant != price else (price, "estimate")
        return _card(info.id, source, price)


def _card(model: str, source: str, price: ModelPrice) -> Card | None:
    given = {name: rate for name, rate in vars(price).items() if rate is not None}
    if given and not given.keys() & {"input_mtok", "output_mtok"}:
        return None  # Priced by the hour or the page, which we do not measure. An empty price is a free model.
    starts = {tier.start for rate in given.values() if isinstance(rate, TieredPrices) for tier in rate.tiers}
    return tuple(
        (above, _rates(model, source, tuple(_rate_above(given.get(name), above) for name in _RATE_NAMES)))
        for above in sorted({-1, *starts}, reverse=True)
    )


def _rate_above(rate: Any, above_input_tokens: int) -> Any:
    if not isinstance(rate, TieredPrices):
        return rate
    return next((tier.price for tier in reversed(rate.tiers) if tier.start <= above_input_tokens), rate.base)


@lru_cache(maxsize=4096)
def _rates(model: str, source: str, values: tuple[Decimal | None, ...]) -> Rates:
    return Rates(model, source, values[0] or Decimal(), values[1] or Decimal(), *values[2:])
