"""The arithmetic: tokens times rates. Amounts are whole picodollars (10^-12 USD), so every sum is exact."""

from dataclasses import astuple, dataclass, fields
from decimal import Context, Decimal
from functools import cached_property
from typing import Any, NamedTuple, Protocol

_EXACT = Context(prec=60)


def to_usd(pico: int) -> Decimal:
    """Without trailing zeros, and never in exponent form when formatted with `f`."""
    return _EXACT.divide(Decimal(pico), Decimal(10**12))


def to_pico(usd: Decimal) -> int:
    return round(usd.scaleb(12, _EXACT))


class Usage(Protocol):
    @property
    def input_tokens(self) -> int | None: ...
    @property
    def cache_read_tokens(self) -> int | None: ...
    @property
    def cache_write_tokens(self) -> int | None: ...
    @property
    def cache_write_1h_tokens(self) -> int | None: ...
    @property
    def output_tokens(self) -> int | None: ...
    @property
    def reasoning_tokens(self) -> int | None: ...
    @property
    def web_searches(self) -> int | None: ...


class Cost(NamedTuple):
    cost_pico: int | None
    input_cost_pico: int = 0
    cache_cost_pico: int = 0
    reasoning_cost_pico: int = 0
    visible_cost_pico: int = 0
    fee_cost_pico: int = 0
    cache_savings_pico: int = 0
    list_cost_pico: int = 0
    cost_source: str = ""
    rates: str = ""


BUCKETS = ("input", "cache_read", "cache_write", "cache_write_1h", "reasoning", "visible_output")


def buckets(usage: Usage) -> tuple[int, int, int, int, int, int]:
    """Tokens in each of BUCKETS, which do not overlap. Providers do report parts larger than their wholes."""
    total_in, total_out = usage.input_tokens or 0, usage.output_tokens or 0
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    written_1h, reasoning = usage.cache_write_1h_tokens or 0, usage.reasoning_tokens or 0
    if read + written > total_in:
        read = min(read, total_in)
        written = total_in - read
    if written_1h > written:
        written_1h = written
    if reasoning > total_out:
        reasoning = total_out
    return total_in - read - written, read, written - written_1h, written_1h, reasoning, total_out - reasoning


@dataclass(frozen=True)
class Rates:
    """Unit prices in USD for one model, tier, period and size of prompt. A missing one falls back to its parent."""

    model: str
    source: str
    input_mtok: Decimal
    output_mtok: Decimal
    cache_read_mtok: Decimal | None = None
    cache_write_mtok: Decimal | None = None
    cache_write_1h_mtok: Decimal | None = None
    output_reasoning_mtok: Decimal | None = None
    web_searches_kcount: Decimal | None = None
    requests_kcount: Decimal | None = None

    @cached_property
    def bucket_mtok(self) -> tuple[Decimal, ...]:
        """The rate for each of BUCKETS."""
        read = self.input_mtok if self.cache_read_mtok is None else self.cache_read_mtok
        write = self.input_mtok if self.cache_write_mtok is None else self.cache_write_mtok
        write_1h = write if self.cache_write_1h_mtok is None else self.cache_write_1h_mtok
        reasoning = self.output_mtok if self.output_reasoning_mtok is None else self.output_reasoning_mtok
        return self.input_mtok, read, write, write_1h, reasoning, self.output_mtok

    @cached_property
    def text(self) -> str:
        """Stored with each call, so that its cost can be explained whatever happens to the price list.

        The fields in order, with the model moved to the end: terse, because every row carries it.
        """
        model, source, *rates = astuple(self)
        return " ".join([source, *("-" if rate is None else f"{rate.normalize():f}" for rate in rates), model])

    @classmethod
    def from_text(cls, text: str) -> "Rates":
        source, *words, model = text.split(" ", len(fields(cls)) - 1)
        rates: list[Any] = [None if word == "-" else Decimal(word) for word in words]
        return cls(model, source, *rates)

    @cached_property
    def _pico(self) -> tuple[int, ...]:
        fees = (self.web_searches_kcount, self.requests_kcount)
        return *map(to_pico, self.bucket_mtok), *(to_pico((fee or Decimal()) / 1000) for fee in fees)

    def cost(self, usage: Usage) -> Cost:
        uncached, read, written, written_1h, reasoning, visible = buckets(usage)
        per_input, per_read, per_write, per_write_1h, per_reasoning, per_visible, per_search, fees = self._pico
        # Rates are per million tokens. Rounding happens only for a rate with more than six decimals.
        input_pico = (uncached * per_input + 500_000) // 1_000_000
        cache_pico = (read * per_read + written * per_write + written_1h * per_write_1h + 500_000) // 1_000_000
        reasoning_pico = (reasoning * per_reasoning + 500_000) // 1_000_000
        visible_pico = (visible * per_visible + 500_000) // 1_000_000
        savings_pico = ((read + written + written_1h) * per_input + 500_000) // 1_000_000 - cache_pico
        source = self.source
        if searches := usage.web_searches:
            fees += searches * per_search
            source = "estimate" if self.web_searches_kcount is None else source
        if written_1h and self.cache_write_1h_mtok is None:
            source = "estimate"
        total = input_pico + cache_pico + reasoning_pico + visible_pico + fees
        return Cost(
            total, input_pico, cache_pico, reasoning_pico, visible_pico, fees, savings_pico, total, source, self.text
        )


def reported(cost_pico: int, by_rates: Cost | None) -> Cost:
    """The provider's own figure, split in the proportions of our rates. Without rates it stays unsplit."""
    if by_rates is None or not by_rates.cost_pico:
        return Cost(cost_pico, list_cost_pico=cost_pico, cost_source="reported")
    parts = [part * cost_pico // by_rates.cost_pico for part in by_rates[1:6]]
    parts[parts.index(max(parts))] += cost_pico - sum(parts)
    savings_pico = by_rates.cache_savings_pico * min(cost_pico, by_rates.cost_pico) // by_rates.cost_pico
    return Cost._make((cost_pico, *parts, savings_pico, cost_pico, "reported", by_rates.rates))


Card = tuple[tuple[int, Rates], ...]
"""Rates by size of prompt, largest first: each applies above its number of input tokens."""


def rates_for(card: Card, input_tokens: int) -> Rates:
    for above_input_tokens, rates in card:
        if input_tokens > above_input_tokens:
            return rates
    raise AssertionError("A card's last entry applies to every size")
