"""Check a price list before it is stored. genai-prices finds these faults only when it prices a call."""

import re
from collections.abc import Iterator
from decimal import Decimal

from genai_prices.types import ClauseRegex, Provider

MAX_RATE_USD = 10**9
MAX_RATE_DECIMALS = 40
_MAX_ID_LENGTH = 256


def check_prices(providers: list[Provider]) -> None:
    """Raises ValueError."""
    for provider in providers:
        _check_parts(provider.id, [provider.model_match, provider.provider_match])
        for model in provider.models:
            if len(model.id) > _MAX_ID_LENGTH or not model.id.isprintable():
                raise ValueError(f"the id {model.id[:60]!r} is not printable text of up to {_MAX_ID_LENGTH} characters")
            if model.prices == []:
                raise ValueError(f"{model.id!r} has an empty list of prices")
            _check_parts(model.id, [model.match, model.prices, model.price_variants])


def _check_parts(owner: str, parts: list[object]) -> None:
    for part in _within(parts):
        if isinstance(part, Decimal) and not _is_rate(part):
            raise ValueError(
                f"{owner!r} has a rate that is not from 0 to {MAX_RATE_USD:,}, with up to {MAX_RATE_DECIMALS} decimals"
            )
        if isinstance(part, ClauseRegex):
            try:
                re.compile(part.regex)
            except (re.error, OverflowError) as error:
                raise ValueError(f"{owner!r} has a regex that is not valid: {error}") from None


def _is_rate(rate: Decimal) -> bool:
    return rate.is_finite() and 0 <= rate <= MAX_RATE_USD and -int(rate.as_tuple().exponent) <= MAX_RATE_DECIMALS


def _within(part: object) -> Iterator[object]:
    """The part, and all that it holds at any depth."""
    yield part
    for inner in part if isinstance(part, list) else getattr(part, "__dict__", {}).values():
        yield from _within(inner)
