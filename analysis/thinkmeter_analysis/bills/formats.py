"""Read a bill: the providers' CSV exports and saved API pages, or a plain sheet. All of it is read, or none."""

import json
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

from thinkmeter.knobs import dig
from thinkmeter.providers import provider_name
from thinkmeter_analysis.bills.lines import BillLine, kind_of
from thinkmeter_analysis.tabular.cells import CellError, DateOrder, Separator, amount_reader, date_reader
from thinkmeter_analysis.tabular.tables import Table, TableError, read_csv
from thinkmeter_analysis.tabular.workbooks import read_xlsx
from thinkmeter_schema.errors import Invalid

MAX_BILL_BYTES = 128 * 2**20
MAX_CELL_LENGTH = 1000
"""Of the columns that are read."""
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_APPLICABLE = ("", "--")
Record = tuple[str, dict[str, Any]]
"""Where it is in the file, and its cells."""


@dataclass(frozen=True)
class Format:
    """Each field lists the columns that may hold it, best first."""

    name: str
    provider: str
    day: tuple[str, ...]
    amount: tuple[str, ...]
    model: tuple[str, ...]
    account: tuple[str, ...] = ()
    description: tuple[str, ...] = ()
    currency: tuple[str, ...] = ()
    call_id: tuple[str, ...] = ()
    extra_amount: tuple[str, ...] = ()
    usd_per_unit: Decimal = Decimal(1)

    def fits(self, columns: list[str]) -> bool:
        return all(set(names) & set(columns) for names in (self.day, self.amount))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """All that are read."""
        amounts = (*self.amount, *self.extra_amount, *self.currency)
        return ("provider", *self.day, *amounts, *self.model, *self.account, *self.description, *self.call_id)


_OPENAI = Format(
    "OpenAI costs",
    "openai",
    day=("start_time_iso", "start_time"),
    amount=("amount_value",),
    model=("line_item",),
    account=("project_id", "organization_id"),
    currency=("amount_currency",),
)
_ANTHROPIC_API = Format(
    "Anthropic cost report",
    "anthropic",
    day=("starting_at",),
    amount=("amount",),
    model=("model",),
    description=("cost_type",),
    currency=("currency",),
    usd_per_unit=Decimal("0.01"),
)
_SHEETS = (
    _OPENAI,
    Format(
        "Anthropic Console costs",
        "anthropic",
        ("usage_date_utc",),
        ("cost_usd",),
        ("model",),
        description=("cost_type",),
    ),
    Format(
        "OpenRouter activity",
        "openrouter",
        day=("created_at",),
        amount=("cost_total",),
        model=("model_permaslug",),
        call_id=("generation_id",),
        extra_amount=("byok_usage_inference",),
    ),
    Format(
        "Plain sheet",
        "",
        day=("date", "day", "usage_date"),
        amount=("amount", "amount_usd", "cost", "cost_usd"),
        model=("model", "model_name"),
        account=("account",),
        description=("type", "kind", "description"),
        currency=("currency",),
    ),
)
_USAGE_COLUMNS = {"num_model_requests", "usage_output_tokens"}


def read_bill(content: bytes, date_order: DateOrder | None, decimal: Separator | None) -> tuple[str, list[BillLine]]:
    """The format's name and the lines. A plain sheet's lines may have no provider."""
    try:
        if content.removeprefix(b"\xef\xbb\xbf").lstrip()[:1] in (b"{", b"["):
            form, records = _api_pages(content)
            separator = ""
        else:
            table = _table(content)
            form, separator = next(form for form in _SHEETS if form.fits(table.columns)), table.separator
            records = [_record(form, f"Row {number}", cells) for number, cells in table.rows]
    except TableError as error:
        raise Invalid(str(error)) from None
    lines = list(_lines(form, records, separator, date_order, decimal))
    if not lines:
        raise Invalid(f"This file ({form.name}) has no amounts")
    return form.name, lines


def _record(form: Format, where: str, cells: Mapping[str, Any]) -> Record:
    kept = {name: cells[name] for name in form.columns if cells.get(name) is not None}
    for name, cell in kept.items():
        if isinstance(cell, list | dict):
            raise TableError(f"{where}, {name}: expected a number or text")
        if len(text := str(cell)) > MAX_CELL_LENGTH:
            raise TableError(f"{where}, {name}: the value is longer than {MAX_CELL_LENGTH:,} characters")
        if _LONE_SURROGATE.search(text):
            raise TableError(f"{where}, {name}: {text[:60]!r} is not valid Unicode")
    return where, kept


def _table(content: bytes) -> Table:
    def is_header(columns: list[str]) -> bool:
        if any(form.fits(columns) for form in _SHEETS):
            return True
        if _USAGE_COLUMNS & set(columns):
            raise TableError("This is a usage export, which has no amounts. Export costs instead")
        return False

    table = read_xlsx(content, is_header) if content.startswith(b"PK") else read_csv(content, is_header)
    if table is None:
        raise TableError(
            "No header row was found. Expected OpenAI's or Anthropic's cost export, OpenRouter's activity export, "
            "or columns named date, model and amount"
        )
    return table


def _api_pages(content: bytes) -> tuple[Format, list[Record]]:
    """One saved page, an array of them, or several one after another."""
    form, records = None, []
    decoder = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, parse_constant=Decimal)
    try:
        text, place, pages = content.decode("utf-8-sig").strip(), 0, []
        while place < len(text):
            found, place = decoder.raw_decode(text, place)
            pages += found if isinstance(found, list) else [found]
            while place < len(text) and text[place].isspace():
                place += 1
        for number, bucket in enumerate((bucket for page in pages for bucket in page["data"]), 1):
            form = _ANTHROPIC_API if "starting_at" in bucket else _OPENAI
            for result in bucket["results"]:
                if "amount" not in result:
                    raise TableError("This is a usage report, which has no amounts. Save the cost report instead")
                flat = {f"amount_{name}": dig(result, "amount", name) for name in ("value", "currency")}
                records.append(_record(form, f"Bucket {number}", ChainMap(flat, result, bucket)))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TableError(f"This is not valid JSON: {error}") from None
    except InvalidOperation:
        raise TableError("A number in this file is too large to read") from None
    except (KeyError, TypeError):
        raise TableError('Expected a page of a cost API, with "data" holding buckets of "results"') from None
    return form or _OPENAI, records


def _cell(cells: dict[str, Any], columns: tuple[str, ...]) -> Any:
    return next((cells[name] for name in columns if cells.get(name, "") not in _NOT_APPLICABLE), "")


def _lines(
    form: Format, records: list[Record], separator: str, date_order: DateOrder | None, decimal: Separator | None
) -> Iterator[BillLine]:
    read_day = date_reader((_cell(cells, form.day) for _, cells in records), date_order)
    amounts = (_cell(cells, names) for _, cells in records for names in (form.amount, form.extra_amount))
    read_amount = amount_reader(amounts, separator, decimal)

    def read(reader: Callable[[Any], Any], columns: tuple[str, ...], where: str, cells: dict[str, Any]) -> Any:
        try:
            return reader(_cell(cells, columns))
        except CellError as error:
            raise Invalid(f"{where}, {columns[0]}: {str(_cell(cells, columns))[:60]!r} {error}") from None

    for where, cells in records:
        day, model, call_id = (str(_cell(cells, names)) for names in (form.day, form.model, form.call_id))
        if re.fullmatch(r"((grand |sub)?total|sum):?", day or model or call_id, re.IGNORECASE):
            continue
        given = [names for names in (form.amount, form.extra_amount) if _cell(cells, names) != ""]
        # The providers leave the amount blank for an empty day or a free call. In a typed sheet it is a slip.
        if not given and not call_id and (form.provider or not model):
            continue
        if (currency := str(_cell(cells, form.currency) or "USD")).upper() != "USD":
            raise Invalid(f"{where}: the amount is in {currency}. Bills are compared in USD")
        amount = sum(
            (read(read_amount, names, where, cells) for names in given or [form.amount] * (not call_id)), Decimal()
        )
        if form is _OPENAI:
            # Such as "batch | gpt-5.5, cached input".
            model = model.rpartition("|")[2].partition(",")[0].strip()
        kind = kind_of(f"{_cell(cells, form.description)} {'' if call_id else model}", amount)
        yield BillLine(
            form.provider or provider_name(str(_cell(cells, ("provider",)))),
            str(_cell(cells, form.account)),
            read(read_day, form.day, where, cells),
            kind,
            model if kind == "usage" else "",
            call_id,
            (-abs(amount) if kind == "credit" else amount) * form.usd_per_unit,
        )
