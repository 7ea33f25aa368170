"""Choose a call's price: the provider's own figure, else the contract, else the list, else none."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Protocol

from thinkmeter.flags import Flag, read_flags
from thinkmeter.pricing.contract import Alias, ContractPrice, relabelled
from thinkmeter.pricing.cost import Card, Cost, Usage, rates_for, reported, to_pico
from thinkmeter.pricing.price_list import PriceList
from thinkmeter.providers import plain_names

# Time zones and the list's peak hours all change on a quarter hour, so a price holds for the whole of one.
PERIOD_S = 900
_STANDARD_TIERS = frozenset({"", "default", "standard", "auto", "on_demand", "standard_only"})
_MAKERS = {"azure.ai.openai": ("openai", "anthropic"), "aws.bedrock": ("anthropic",), "gcp.vertex_ai": ("gcp.gemini",)}
# The request never left the machine, or was turned away before any work was done.
_UNBILLED_ERRORS = re.compile(
    r"^[345]\d\d$|rate_?limit|bad_?request|invalid_request|authentication|permission|not_?found|unprocessable"
    r"|overloaded|internal_?server|throttling|(?<![a-z])(?:client|server)error|modelhttperror"
    r"|connect(?:error|timeout)|connectorerror|pooltimeout|endpointconnection",
    re.IGNORECASE,
)
_UNKNOWN, _FREE = Cost(None), Cost(0)


class Priceable(Usage, Protocol):
    @property
    def provider(self) -> str: ...
    @property
    def model(self) -> str | None: ...
    @property
    def request_model(self) -> str | None: ...
    @property
    def tier(self) -> str | None: ...
    @property
    def operation(self) -> str: ...
    @property
    def error_type(self) -> str | None: ...
    @property
    def http_status(self) -> int | None: ...
    @property
    def flags(self) -> str | set[Flag]:
        """A set in a captured call, and text in a stored row."""


class PriceBook:
    def __init__(
        self,
        prices: Sequence[ContractPrice] = (),
        aliases: Sequence[Alias] = (),
        zone: tzinfo = UTC,
        price_list: PriceList | None = None,
    ) -> None:
        self._prices = sorted(prices, key=lambda price: price.start)[::-1]
        self._aliases = {(alias.provider, alias.name): alias.model for alias in aliases}
        self._zone = zone
        self._list = price_list or PriceList()
        self.cards = lru_cache(maxsize=65_536)(self._cards)

    def cost(self, call: Priceable, started_s: float, reported_usd: Decimal | None = None) -> Cost:
        cost = None
        if call.input_tokens is not None or call.output_tokens is not None:
            period = int(started_s // PERIOD_S)
            card, list_card = self.cards(call.provider, call.model, call.request_model, call.tier, period)
            if card is not None:
                size = call.input_tokens or 0
                cost = rates_for(card, size).cost(call)
                if list_card is not None and list_card is not card:
                    cost = cost._replace(list_cost_pico=rates_for(list_card, size).cost(call).list_cost_pico)
        elif reported_usd is None:
            return _FREE if _was_rejected(call) else _UNKNOWN
        if reported_usd is not None:
            return reported(to_pico(reported_usd), cost)
        if cost is None:
            return _UNKNOWN
        flags = read_flags(call.flags) if isinstance(call.flags, str) else call.flags
        output_missing = call.output_tokens is None and call.operation != "embeddings"
        if output_missing or call.input_tokens is None or Flag.PARTIAL_USAGE in flags:
            return cost._replace(cost_source="partial")
        return cost._replace(cost_source="estimate") if Flag.SEVERAL_MODELS in flags else cost

    def _cards(
        self, provider: str, served: str | None, requested: str | None, tier: str | None, period: int
    ) -> tuple[Card | None, Card | None]:
        """The rates to charge, and the list's rates."""
        when = datetime.fromtimestamp(period * PERIOD_S, UTC)
        day = when.astimezone(self._zone).date()
        tier = "" if tier is None or tier in _STANDARD_TIERS else tier.removeprefix("on_demand_")
        for model in filter(None, (served, requested)):
            alias = self._aliases.get((provider, model.lower())) or self._aliases.get((None, model.lower()))
            names = plain_names(alias or model)
            listed = next(filter(None, (self._list.card(provider, name, tier, when) for name in names)), None)
            contract = self._contract(provider, names, day)
            if contract is not None and contract.discount_percent is None:
                return contract.card(tier), listed
            if listed is not None:
                if served and model != served and alias is None:
                    # Another model answered, and we know only what the requested one costs.
                    listed = relabelled(listed, "estimate")
                return contract.discount(listed) if contract else listed, listed
            for maker in _MAKERS.get(provider, ()):
                if (contract := self._contract(maker, names, day)) and contract.discount_percent is None:
                    return relabelled(contract.card(tier), "estimate"), None
        return None, None

    def _contract(self, provider: str, names: list[str], day: date) -> ContractPrice | None:
        """The entry for the most exact name; of several, the latest that has begun."""
        begun = [price for price in self._prices if price.provider == provider and price.start <= day]
        return next((price for name in (*names, None) for price in begun if price.model == name), None)


def _was_rejected(call: Priceable) -> bool:
    if call.http_status is not None:
        return call.http_status >= 300
    return bool(call.error_type and _UNBILLED_ERRORS.search(call.error_type))
