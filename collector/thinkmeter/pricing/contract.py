"""Negotiated rates, discounts and aliases, as the config gives them."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from thinkmeter.files import Section
from thinkmeter.pricing.cards import Card, changed, estimated
from thinkmeter.pricing.cost import PRICE_KEYS, Rates
from thinkmeter.providers import provider_name
from thinkmeter.units import UNITS


def _filled_in(what: str) -> BeforeValidator:
    """The lines that are offered for pasting have "" where the user must give a value."""

    def check(value: object) -> object:
        if value == "":
            raise ValueError(f"fill in {what}")
        return value

    return BeforeValidator(check)


Provider = Annotated[str, Field(pattern=r"\S"), AfterValidator(provider_name)]
ModelName = Annotated[str, Field(min_length=1), _filled_in("the model's name"), AfterValidator(str.lower)]
Word = Annotated[str, AfterValidator(str.lower)]
Price = Annotated[Decimal, Field(ge=0, le=100_000), _filled_in("a number, such as 2.5")]
_FEES = {"web_searches_kcount", "requests_kcount", *(unit.price_key for unit in UNITS.values() if unit.is_fee)}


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
    """The provider, such as `openai`, `azure`, `anthropic`, `gemini` or `bedrock`. `unknown` for calls with none."""
    model: ModelName | None = None
    """The model, with or without its date. A discount may leave it out to cover the whole provider."""
    start: date = Field(date.min, alias="from")
    """The first local day of this price. The latest one that has begun applies."""
    discount_percent: Annotated[Decimal, Field(ge=0, le=100)] | None = None
    """Taken off the list price, instead of giving rates."""
    tiers: dict[Word, Price] = {}
    """Multipliers of all rates but tool fees, by service tier, such as `{ batch = 0.5, priority = 2, fast = 2 }`."""
    regions: dict[Word, Price] = {}
    """Multipliers of the token rates by region, such as `{ us = 1.1, europe-west1 = 1 }`."""
    long_context: LongContext | None = None
    """Other rates for long prompts."""
    input_audio_mtok: Price | None = None
    """USD per million uncached audio tokens of input."""
    input_image_mtok: Price | None = None
    """The same for images."""
    input_video_mtok: Price | None = None
    """The same for video."""
    cache_audio_read_mtok: Price | None = None
    """USD per million audio tokens read from the cache."""
    cache_image_read_mtok: Price | None = None
    """The same for images."""
    cache_video_read_mtok: Price | None = None
    """The same for video."""
    output_audio_mtok: Price | None = None
    """USD per million audio tokens generated."""
    output_image_mtok: Price | None = None
    """The same for images."""
    output_video_mtok: Price | None = None
    """The same for video."""
    output_reasoning_mtok: Price | None = None
    """The same for reasoning. Default: the output rate."""
    output_citation_mtok: Price | None = None
    """The same for Perplexity's citations."""
    audio_hours: Price | None = None
    """USD per hour of audio."""
    input_mchars: Price | None = None
    """USD per million characters of input."""
    input_document_kpages: Price | None = None
    """USD per thousand pages read by OCR."""
    input_annotated_document_kpages: Price | None = None
    """The same for pages that are also annotated."""
    images_kcount: Price | None = None
    """USD per thousand images made."""
    input_images_kcount: Price | None = None
    """USD per thousand images embedded."""
    rerank_searches_kcount: Price | None = None
    """USD per thousand search units of a reranker."""
    requests_kcount: Price | None = None
    """USD per thousand calls, on top of the rest."""
    web_searches_kcount: Price | None = None
    """USD per thousand web searches."""
    storage_searches_kcount: Price | None = None
    """USD per thousand searches of your own files or data."""
    social_searches_kcount: Price | None = None
    """USD per thousand searches of X."""
    map_searches_kcount: Price | None = None
    """USD per thousand calls grounded in Google Maps."""
    code_executions_kcount: Price | None = None
    """USD per thousand runs of the provider's code tool."""
    containers_kcount: Price | None = None
    """USD per thousand of OpenAI's containers. A container counts in each call that uses it."""

    @model_validator(mode="after")
    def _rates_or_discount(self) -> Self:
        if self.discount_percent is not None:
            if extra := self.model_fields_set - {"provider", "model", "start", "discount_percent"}:
                raise ValueError(f"discount_percent applies to the list price, so it cannot go with {min(extra)}")
            return self
        has_token_rates = self.long_context or self._usd.keys() & TokenRates.model_fields.keys()
        is_half = has_token_rates and (self.input_mtok is None or self.output_mtok is None)
        if self.model is None or is_half or not (self._usd or self.regions or self.tiers):
            raise ValueError(
                "a price needs model, input_mtok and output_mtok (0 for embeddings), or model and another rate or "
                "multiplier, or else discount_percent"
            )
        return self

    @property
    def is_addition(self) -> bool:
        """It leaves text tokens to the list, or to another entry."""
        return self.input_mtok is None and self.discount_percent is None

    @cached_property
    def _usd(self) -> dict[str, Decimal]:
        return self.model_dump(include=PRICE_KEYS, exclude_none=True)

    def card(self, tier: str) -> Card:
        card: Card = ((-1, Rates(self.model or "", "contract", self._usd)),)
        if self.long_context is not None:
            longer = self._usd | self.long_context.model_dump(include=PRICE_KEYS, exclude_none=True)
            card = ((self.long_context.above_input_tokens, replace(card[0][1], usd=longer)), *card)
        return self._at_tier(card, tier)

    def added_to(self, card: Card | None, tier: str) -> Card | None:
        """If this entry has a multiplier for the tier, `card` must be the standard one."""
        if card is None:
            return self.card(tier) if self._usd else None
        card = changed(card, lambda rates: replace(rates, usd={**rates.usd, **self._usd}, added=frozenset(self._usd)))
        return self._at_tier(card, tier)

    def _at_tier(self, card: Card, tier: str) -> Card:
        if tier in self.tiers:
            multiplier = self.tiers[tier]
            return changed(card, lambda rates: replace(rates.scaled(multiplier, PRICE_KEYS - _FEES), source="contract"))
        return estimated(card, "tier") if tier and self._usd.keys() - _FEES else card

    def discount(self, card: Card) -> Card:
        def take_off(rates: Rates) -> Rates:
            cheaper = rates.scaled(1 - (self.discount_percent or Decimal()) / 100, PRICE_KEYS)
            return cheaper if rates.doubts else replace(cheaper, source="contract")

        return changed(card, take_off)


def merged(additions: Sequence[ContractPrice]) -> ContractPrice:
    """Of two values for one key, the later stands."""
    given: dict[str, Any] = {}
    for addition in additions:
        multipliers = {name: given.get(name, {}) | getattr(addition, name) for name in ("tiers", "regions")}
        given |= addition.model_dump(exclude_none=True) | multipliers
    return ContractPrice.model_construct(**given)


class Alias(Section):
    name: ModelName
    """An Azure deployment, a Bedrock profile's ARN or any other name that calls carry."""
    model: ModelName
    """The model to price it as."""
    provider: Provider | None = None
    """Limits the alias to one provider."""
