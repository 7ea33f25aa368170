"""The price list in use: the bundled one, until a newer one is stored."""

import hashlib
from datetime import UTC, datetime
from importlib.metadata import version

from thinkmeter.pricing import PriceBook
from thinkmeter.pricing.price_list import PriceList, read_price_list
from thinkmeter_analysis.finance.price_checks import check_prices
from thinkmeter_analysis.settings import Settings
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.records import Records, audit_changes, commit, time_key


def _records(store: Store) -> Records[str]:
    return Records(store, "price_list", str)


def pricing_due(store: Store) -> Records[bool]:
    """A key for each change of prices that has yet to be tried on the unpriced calls."""
    return Records(store, "pricing_due", bool)


def list_version(store: Store) -> str:
    return _records(store).get("digest") or f"genai-prices {version('genai-prices')}"


def prices_version(store: Store, settings: Settings) -> str:
    """Changes whenever any call's price could."""
    given = settings.model_dump_json(include={"prices", "aliases", "timezone"})
    return hashlib.sha256(f"{list_version(store)} {given}".encode()).hexdigest()[:16]


def load_prices(store: Store, settings: Settings) -> PriceBook:
    published = _records(store).get("published")
    price_list = PriceList(read_price_list(published.encode())) if published else None
    return PriceBook(settings.prices, settings.aliases, settings.timezone, price_list)


def store_price_list(store: Store, published: bytes, by: str) -> int:
    """How many models it has. Stored costs stay as they are until they are repriced."""
    try:
        providers = read_price_list(published)
        check_prices(providers)
        models = sum(len(provider.models) for provider in providers)
        text = published.decode()
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, AssertionError, StopIteration) as error:
        raise Invalid(f"This is not a genai-prices list: {str(error)[:200] or 'a part of it is empty'}") from None
    if not models:
        raise Invalid("This price list has no models")
    digest = hashlib.sha256(published).hexdigest()[:16]
    changes = _records(store).changes({"published": text, "digest": digest})
    changes += pricing_due(store).changes({time_key(datetime.now(UTC)): True})
    commit(store, changes + audit_changes(store, by, "update prices", models=models, digest=digest))
    return models
