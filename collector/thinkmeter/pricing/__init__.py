"""What a call cost. Loaded on first use, because the price list takes a while to import."""

from thinkmeter.pricing.book import PriceBook
from thinkmeter.pricing.contract import Alias, ContractPrice
from thinkmeter.pricing.cost import Cost, to_pico, to_usd

__all__ = ["Alias", "ContractPrice", "Cost", "PriceBook", "to_pico", "to_usd"]
