"""Negotiated rates, discounts and aliases, as the config gives them."""

from dataclasses import replace
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from thinkmeter.files import Section
from thinkmeter.pricing.cost import Card, Rates
from thinkmeter.providers import provider_name

Provider = Annotated[str, Field(pattern=r"\S"), AfterValidator(provider_name)]
ModelName = Annotated[str, Field(min_length=1), AfterValidator(str.lower)]
Price = Annotated[Decimal, Field(ge=0, le=100_000)]
_TOKEN_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")


class TokenRates(Section):
    input_mtok: Price | None = None
    """USD per million uncached input tokens."""
    output_mtok: Price | None = None
    """USD per million generated tokens, reasoning included."""
    cache_read_mtok: Price | None = None
    """USD per million tokens read from the cache. Default: the input rate."""
    cache_write_mtok: Price | None = None
    """USD per million tokens written to the cache. Default: the input rate."""
    cache_write_1h_mtok: Price | None = None
    """The same for a one-hour cache. Without it, such calls are marked as estimates."""


class LongContext(TokenRates):
    above_input_tokens: int = Field(gt=0)
    """A prompt longer than this has all its tokens priced at these rates."""


class ContractPrice(TokenRates):
    provider: Provider
    """The provider, such as `openai`, `azure`, `anthropic`, `gemini` or `bedrock`."""
    model: ModelName | None = None
    """The model, with or without its date. A discount may leave it out to cover the whole provider."""
    start: date = Field(date.min, alias="from")
    """The first local day of this price. The latest one that has begun applies."""
    discount_percent: Annotated[Decimal, Field(ge=0, le=100)] | None = None
    """Taken off the list price, instead of giving rates."""
    web_searches_kcount: Price | None = None
    """USD per thousand web searches."""
    tiers: dict[str, Price] = {}
    """Multipliers of the token rates by service tier, such as `{ batch = 0.5, priority = 2 }`."""
    long_context: LongContext | None = None
    """Other rates for long prompts."""

    @model_validator(mode="after")
    def _rates_or_discount(self) -> Self:
        if self.discount_percent is not None:
            if extra := self.model_fields_set - {"provider", "model", "start", "discount_percent"}:
                raise ValueError(f"discount_percent applies to the list price, so it cannot go with {min(extra)}")
        elif self.model is None or self.input_mtok is None or self.output_mtok is None:
            raise ValueError("a price needs model, input_mtok and output_mtok, or else discount_percent")
        return self

    def card(self, tier: str) -> Card:
        if tier and tier not in self.tiers:
            return relabelled(self._standard_card, "estimate")
        return scaled(self._standard_card, self.tiers[tier], _TOKEN_RATES) if tier else self._standard_card

    @cached_property
    def _standard_card(self) -> Card:
        given = self.model_dump(include={*_TOKEN_RATES, "web_searches_kcount"})
        base = Rates(self.model or "", "contract", **given)
        if self.long_context is None:
            return ((-1, base),)
        longer = self.long_context.model_dump(include=set(_TOKEN_RATES), exclude_none=True)
        return (self.long_context.above_input_tokens, replace(base, **longer)), (-1, base)

    def discount(self, card: Card) -> Card:
        names = (*_TOKEN_RATES, "output_reasoning_mtok", "web_searches_kcount", "requests_kcount")
        discounted = scaled(card, 1 - (self.discount_percent or Decimal()) / 100, names)
        return discounted if card[0][1].source == "estimate" else relabelled(discounted, "contract")


class Alias(Section):
    name: ModelName
    """An Azure deployment, a Bedrock profile's ARN or any other name that calls carry."""
    model: ModelName
    """The model to price it as."""
    provider: Provider | None = None
    """Limits the alias to one provider."""


def scaled(card: Card, factor: Decimal, names: tuple[str, ...]) -> Card:
    def scale(rates: Rates) -> Rates:
        return replace(rates, **{name: rate * factor for name in names if (rate := getattr(rates, name)) is not None})

    return tuple((above, scale(rates)) for above, rates in card)


def relabelled(card: Card, source: str) -> Card:
    return tuple((above, replace(rates, source=source)) for above, rates in card)
