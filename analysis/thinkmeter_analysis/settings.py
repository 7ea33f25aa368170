"""The part of `thinkmeter.toml` that shapes the figures."""

from zoneinfo import ZoneInfo

from thinkmeter.files import Section
from thinkmeter.pricing import Alias, ContractPrice


class Settings(Section):
    timezone: ZoneInfo = ZoneInfo("UTC")
    """The IANA zone in which days and months are cut. Changing it recounts the rollups at the next start."""
    prices: list[ContractPrice] = []
    """Negotiated rates and discounts. They outrank the bundled list."""
    aliases: list[Alias] = []
    """Names to price as another model."""
