"""The kinds of file that hold a bill, and how each is told by its columns."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

from thinkmeter_analysis.tabular.currencies import other_currency
from thinkmeter_analysis.tabular.tables import TableError
from thinkmeter_analysis.words import listed

_CENT = Decimal("0.01")


@dataclass(frozen=True)
class Format:
    """Each field from `day` on lists the columns that may hold it, best first."""

    name: str
    provider: str
    signs: tuple[str, ...]
    """A file is of this format if it has all the columns of one of these."""
    day: tuple[str, ...]
    amount: tuple[str, ...]
    model: tuple[str, ...]
    end: tuple[str, ...] = ()
    start: tuple[str, ...] = ()
    """Of a period that a sheet gives instead of a date, or beside one."""
    biller: tuple[str, ...] = ()
    account: tuple[str, ...] = ()
    organisation: tuple[str, ...] = ()
    kind: tuple[str, ...] = ()
    description: tuple[str, ...] = ()
    currency: tuple[str, ...] = ()
    call_id: tuple[str, ...] = ()
    extra_amount: tuple[str, ...] = ()
    tax: tuple[str, ...] = ()
    usd_per_unit: Decimal = Decimal(1)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """All that are read."""
        when = (*self.day, *self.end, *self.start)
        whose = (*self.biller, *self.account, *self.organisation)
        what = (*self.model, *self.kind, *self.description, *self.call_id)
        return (*when, *whose, *what, *self.amount, *self.extra_amount, *self.tax, *self.currency)


_OPENAI = Format(
    "OpenAI costs",
    "openai",
    signs=("amount_value", "start_time_iso", "start_time line_item"),
    day=("start_time_iso", "start_time"),
    end=("end_time_iso", "end_time"),
    amount=("amount_value",),
    model=("line_item",),
    account=("project_id", "organization_id"),
    organisation=("organization_id",),
    currency=("amount_currency",),
)
_OPENAI_2024 = replace(
    _OPENAI,
    name="OpenAI costs of 2024",
    signs=("cost_in_major", "timestamp name cost", "name cost currency project_id", "name cost organization_id"),
    day=("timestamp", "date"),
    end=(),
    # Its `cost` is the same in cents.
    amount=("cost_in_major",),
    model=("name",),
    currency=("currency",),
)
_OPENAI_2023 = replace(
    _OPENAI_2024, name="OpenAI costs of 2023", signs=("line_items",), amount=("cost",), usd_per_unit=_CENT
)
_OPENROUTER_DAYS = Format(
    "OpenRouter daily activity",
    "openrouter",
    signs=("model_permaslug", "byok_usage_inference", "byok_usage", "slug usage", "date__day", "created_at__day"),
    day=("date", "date__day", "created_at__day"),
    amount=("usage", "total_usage"),
    model=("model_permaslug", "slug", "model"),
    extra_amount=("byok_usage_inference", "byok_usage"),
)
_EXPORTS = (
    _OPENAI,
    _OPENAI_2023,
    _OPENAI_2024,
    Format(
        "Anthropic cost report",
        "anthropic",
        signs=("starting_at",),
        day=("starting_at",),
        end=("ending_at",),
        amount=("amount", "cost_amount"),
        model=("model", "group_model"),
        kind=("cost_type",),
        currency=("currency", "cost_currency"),
        usd_per_unit=_CENT,
    ),
    Format(
        "Anthropic Console costs",
        "anthropic",
        signs=("usage_date_utc", "usage_type token_type", "cost_type token_type"),
        day=("usage_date_utc",),
        amount=("cost_usd",),
        model=("model",),
        kind=("cost_type", "usage_type"),
    ),
    replace(
        _OPENROUTER_DAYS,
        name="OpenRouter activity",
        signs=("generation_id", "cost_total created_at"),
        day=("created_at",),
        # It has the cost of searches in it, and what the cache saved is taken off.
        amount=("cost_total",),
        call_id=("generation_id",),
    ),
    _OPENROUTER_DAYS,
)
PLAIN = Format(
    "Plain sheet",
    "",
    signs=(),
    day=("date", "day", "usage_date"),
    end=("period_end", "end_date", "to", "end"),
    start=("period_start", "start_date", "from", "start", "month", "billing_month", "period", "billing_period"),
    amount=("amount_usd", "cost_usd", "subtotal", "amount", "cost"),
    model=("model", "model_name", "item", "line_item"),
    biller=("provider",),
    account=("account",),
    kind=("type", "kind"),
    description=("description",),
    tax=("tax", "vat"),
)
_USAGE_SIGNS = (
    *("num_model_requests", "n_context_tokens_total", "usage_output_tokens", "uncached_input_tokens"),
    "date__day tokens_total",
)
# Several have a date and a cost or an amount, which may be in another currency, or a count of tokens.
_NOT_READ = {
    "DeepSeek": ("wallet_type", "utc_date api_key_name"),
    "Azure": ("costinbillingcurrency", "pretaxcost", "metercategory", "costusd"),
    "Google Cloud": ("service_description", "sku_description", "unrounded_subtotal"),
    "AWS": ("lineitem_unblendedcost", "line_item_unblended_cost", "service total_costs"),
    "Cursor": ("max_mode", "input_w_cache_write"),
    "GitHub": ("sku gross_amount", "sku net_amount"),
    "a Claude Team or Enterprise plan": ("total_net_spend_usd",),
}
_USE_A_SHEET = "Copy the figures, in US dollars, into a sheet with only the columns date, model and amount"


def _has_sign(signs: tuple[str, ...], columns: Collection[str]) -> bool:
    return any(all(name in columns for name in sign.split()) for sign in signs)


def export_format(columns: Collection[str]) -> Format | None:
    """A provider's file that cannot be read as such is refused, since its amounts may be in any unit."""
    if _has_sign(_USAGE_SIGNS, columns) and not _has_sign(PLAIN.amount, columns):
        raise TableError("This is a usage export, with counts of tokens. Export costs instead")
    for maker, signs in _NOT_READ.items():
        if _has_sign(signs, columns):
            raise TableError(f"This looks like an export of {maker}, which is not read. {_USE_A_SHEET}")
    form = next((form for form in _EXPORTS if _has_sign(form.signs, columns)), None)
    if form is None:
        return None
    for names in (form.day, form.amount, form.call_id):
        if names and not _has_sign(names, columns):
            raise TableError(
                f"This looks like a provider's file ({form.name}), but it has no column {names[0]}. "
                f"Import it as it was downloaded. Or: {_USE_A_SHEET}"
            )
    return form


class HeaderSearch:
    """Is shown each row that may be the header. If none is, it says what the nearest one lacks."""

    def __init__(self) -> None:
        self.format = PLAIN
        self._nearest: list[str] = []

    def is_header(self, columns: list[str]) -> bool:
        names = set(columns)
        # One cell is a title, or a whole row that was split at the wrong separator.
        if len(names - {""}) < 2:
            return False
        if form := export_format(names):
            self.format = form
            return True
        if _known(names) > _known(self._nearest):
            self._nearest = columns
        if names.isdisjoint(PLAIN.amount) or names.isdisjoint(PLAIN.day + PLAIN.start):
            return False
        amounts = [name for name in PLAIN.amount if name in names]
        in_dollars = [name for name in amounts if name.endswith("_usd")]
        # Beside a subtotal, the amount has the tax in it.
        best = in_dollars or (["subtotal"] if "subtotal" in names else amounts)
        if len(best) > 1:
            raise TableError(f"Either {best[0]} or {best[1]} could be what was billed. Rename or remove the other")
        # Beside an amount and the same in dollars, the currency and the tax are those of the first.
        if in_dollars and in_dollars != amounts:
            self.format = replace(PLAIN, amount=(best[0],), tax=())
        else:
            currency = tuple(name for name in columns if "currency" in name)
            self.format = replace(PLAIN, amount=(best[0],), currency=currency)
        return True

    def failure(self) -> TableError:
        columns = [name for name in self._nearest if name]
        if not columns:
            return TableError(
                "No header row was found. Expected OpenAI's or Anthropic's cost export, OpenRouter's activity export, "
                "or columns named date, model and amount"
            )
        needed = {"date": PLAIN.day + PLAIN.start, "amount": PLAIN.amount}
        missing = [name for name, spellings in needed.items() if set(spellings).isdisjoint(columns)]
        message = f"The header has no column named {listed(missing, last_word='or')}. Its columns are {listed(columns)}"
        if "amount" in missing and (currency := other_currency(" ".join(columns).upper().replace("_", " "))):
            message += f". Bills are compared in USD, not in {currency}"
        return TableError(message)


def _known(columns: Collection[str]) -> int:
    return len(set(columns).intersection(PLAIN.columns))
