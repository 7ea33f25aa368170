"""A call's cost: the provider's own figure, else its usage at the chosen rates, else none."""

import re
from collections.abc import Callable, Set
from decimal import Decimal
from typing import Protocol

from thinkmeter.flags import Flag, read_flags
from thinkmeter.operations import INPUT_ONLY_OPERATIONS, TEXT_OPERATIONS
from thinkmeter.pricing.cards import PERIOD_S, Cards, has_long_rates_for, rates_for
from thinkmeter.pricing.cost import TOKEN_KEYS, Cost, Rates, Usage, has_usage, reported, to_pico, total_of
from thinkmeter.pricing.doubts import unpriced_parts
from thinkmeter.units import MEASURES, UNITS, Turn, read_turns, read_units

# The request never left the machine, or was turned away before any work was done.
_UNBILLED_ERRORS = re.compile(
    r"^[345]\d\d$|rate_?limit|bad_?request|invalid_request|authentication|permission|not_?found|unprocessable"
    r"|overloaded|internal_?server|throttling|(?<![a-z])(?:client|server)error|modelhttperror"
    r"|connect(?:error|timeout|iontimeout)|connector\w*error|pooltimeout|endpointconnection",
    re.IGNORECASE,
)
_MEASURE_KEYS = {UNITS[name].price_key for name in MEASURES}
_UNKNOWN, _FREE = Cost(None), Cost(0)
_NOT_BILLED = Cost(0, cost_source="list")
_USAGE_MISSING = Cost(None, unpriced_parts="usage")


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
    def region(self) -> str | None: ...
    @property
    def turns(self) -> str | list[Turn] | None: ...
    @property
    def operation(self) -> str: ...
    @property
    def error_type(self) -> str | None: ...
    @property
    def http_status(self) -> int | None: ...
    @property
    def flags(self) -> str | set[Flag]:
        """A set in a captured call, and text in a stored row."""


class Costing:
    """A subclass says where the rates come from."""

    cards: Callable[[str, str | None, str | None, str | None, str | None, int], Cards]
    """By provider, served model, requested model, tier, region and period."""
    _first_period_like: Callable[[int], int]

    def cost(self, call: Priceable, started_s: float, reported_usd: Decimal | None = None) -> Cost:
        # A call that generates no text may have a price by the request, which needs no usage.
        if has_usage(call) or not (call.operation in TEXT_OPERATIONS or call.error_type or _was_rejected(call)):
            cost = self._by_rates(call, self._first_period_like(int(started_s // PERIOD_S)))
        else:
            cost = _FREE if _was_rejected(call) else _UNKNOWN
        return cost if reported_usd is None else reported(to_pico(reported_usd), cost)

    def _by_rates(self, call: Priceable, period: int) -> Cost:
        flags = read_flags(call.flags) if isinstance(call.flags, str) else call.flags
        if Flag.UNBILLED in flags:
            return _NOT_BILLED
        cards = self.cards(call.provider, call.model, call.request_model, call.tier, call.region, period)
        if cards.charged is None:
            return _UNKNOWN
        if call.turns:
            cost, parts = self._of_turns(call, cards, flags, period)
        else:
            cost, parts = _at_rates(cards, call, call.operation, flags)
        if cost.cost_pico is None:
            return cost
        if parts:
            cost = cost._replace(cost_source="estimate", unpriced_parts=",".join(sorted(set(parts))))
        lacks_a_count = (call.input_tokens is None) != (call.output_tokens is None)
        if (lacks_a_count or Flag.PARTIAL_USAGE in flags) and call.operation not in INPUT_ONLY_OPERATIONS:
            return cost._replace(cost_source="partial")
        return cost

    def _of_turns(self, call: Priceable, own: Cards, flags: Set[Flag], period: int) -> tuple[Cost, list[str]]:
        turns = read_turns(call.turns)
        are_prompts_apart = sum(not turn.model for turn in turns) > 1
        costs, parts = list[Cost](), list[str]()
        for turn in turns:
            cards, operation = own, call.operation
            if turn.model:
                if "images" in (turn.units or ()):
                    operation = "image_generation"
                # Nothing says whether fast mode extends to another model.
                tier = None if call.tier == "fast" else call.tier
                cards = self.cards(call.provider, turn.model, None, tier, call.region, period)
                parts += ["tier"] if tier != call.tier else []
            cost, of_turn = _at_rates(cards, turn, operation, flags, is_first=not costs)
            costs.append(cost)
            parts += ["other_model"] if cost.cost_pico is None else of_turn
        source = "contract" if any(cost.cost_source == "contract" for cost in costs) else "list"
        parts = [part for part in parts if not (are_prompts_apart and part == "long_context")]
        return total_of(costs)._replace(cost_source=source), parts


def _at_rates(
    cards: Cards, usage: Usage, operation: str, flags: Set[Flag], *, is_first: bool = True
) -> tuple[Cost, list[str]]:
    """The cost of a call or a turn, and the parts that it has no price for."""
    if cards.charged is None:
        return _UNKNOWN, []
    size, units = usage.input_tokens or 0, read_units(usage.units)
    rates, listed = rates_for(cards.charged, size), cards.listed and rates_for(cards.listed, size)
    if operation not in TEXT_OPERATIONS and not rates.added.isdisjoint(_MEASURE_KEYS):
        # The user prices this model by another measure, in place of its tokens.
        rates = rates.without(TOKEN_KEYS)
    if not is_first:
        rates = rates.without(["requests_kcount"])
    if not _is_measured(rates, usage, operation):
        return _USAGE_MISSING if "input_mtok" in rates.usd or rates.added else _UNKNOWN, []
    cost = rates.cost(usage)
    if rates.added and not rates.added.isdisjoint(rates.keys_used(usage)):
        cost = cost._replace(cost_source="contract")
    if listed and listed is not rates and _is_measured(listed, usage, operation):
        cost = cost._replace(list_cost_pico=listed.cost(usage).list_cost_pico)
    parts = unpriced_parts(rates, listed or None, usage, units, operation, flags)
    if (Flag.SERVER_TOOLS in flags or usage.web_searches) and has_long_rates_for(cards.charged, size):
        parts.append("long_context")
    return cost, parts


def _is_measured(rates: Rates, usage: Usage, operation: str) -> bool:
    """Whether the call reports something that its work is priced by."""
    if "input_mtok" in rates.usd and (usage.input_tokens is not None or usage.output_tokens is not None):
        return True
    if operation not in TEXT_OPERATIONS and "requests_kcount" in rates.usd:
        return True
    return any(UNITS[name].price_key in rates.usd for name in MEASURES & read_units(usage.units).keys())


def _was_rejected(call: Priceable) -> bool:
    if call.http_status is not None:
        return call.http_status >= 300
    return bool(call.error_type and _UNBILLED_ERRORS.search(call.error_type))
