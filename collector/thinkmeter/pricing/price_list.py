"""Unit rates from the genai-prices list."""

import json
from datetime import datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, Provider, StartDateConstraint, TieredPrices, _providers_from_raw
from genai_prices.units import UnitRegistry, _get_registry

from thinkmeter.pricing.cards import Card, estimated
from thinkmeter.pricing.cost import PRICE_KEYS, Rates

_LIST_IDS = {
    "azure.ai.openai": "azure",
    "gcp.gemini": "google",
    "gcp.vertex_ai": "google",
    "aws.bedrock": "aws",
    "x_ai": "x-ai",
    "mistral_ai": "mistral",
}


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

    @cached_property
    def _hours(self) -> list[Any]:
        """Each rule of the list that is not a start date, such as off-peak hours."""
        models = [model for provider in self._providers for model in provider.models]
        conditional: list[Any] = [price for model in models if isinstance(model.prices, list) for price in model.prices]
        conditional += [variant for model in models for variant in model.price_variants or ()]
        rules = {repr(price.constraint): price.constraint for price in conditional}
        return [rule for rule in rules.values() if rule is not None and not isinstance(rule, StartDateConstraint)]

    def hours_in_force(self, when: datetime) -> tuple[bool, ...]:
        """Two times of one UTC day for which this is the same have the same prices."""
        return tuple(rule.active(when) for rule in self._hours)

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
        price = info.get_prices(when)
        if not tier:
            return _card(info.id, price)
        # The list files tiers under three keys, and gives the standard price for one it does not know.
        variant = info.get_prices(when, {"service_tier": tier, "processing": tier, "speed": tier})
        return _card(info.id, variant) if is_own and variant != price else estimated(_card(info.id, price), "tier")


def _card(model: str, price: ModelPrice) -> Card:
    given = {key: rate for key, rate in vars(price).items() if rate is not None}
    if not given or given.keys() & {"input_mtok", "output_mtok"}:
        # An empty price is a free model, and an embedding model has no rate for output.
        given = {"input_mtok": Decimal(), "output_mtok": Decimal()} | given
    if "audio_hours" in given:
        # The list gives the same rate under both keys.
        given.pop("input_audio_hours", None)
    starts = {tier.start for rate in given.values() if isinstance(rate, TieredPrices) for tier in rate.tiers}
    card = tuple(
        (above, _rates(model, tuple((key, _rate_above(rate, above)) for key, rate in given.items())))
        for above in sorted({-1, *starts}, reverse=True)
    )
    return card if given.keys() <= PRICE_KEYS else estimated(card, "other_units")


def _rate_above(rate: Any, above_input_tokens: int) -> Any:
    if not isinstance(rate, TieredPrices):
        return rate
    return next((tier.price for tier in reversed(rate.tiers) if tier.start <= above_input_tokens), rate.base)


@lru_cache(maxsize=4096)
def _rates(model: str, usd: tuple[tuple[str, Decimal], ...]) -> Rates:
    """Shared between periods, so that what a Rates works out is worked out once."""
    return Rates(model, "list", dict(usd))
