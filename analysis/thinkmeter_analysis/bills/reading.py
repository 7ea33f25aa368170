"""Read a bill into lines. All of it is read, or none."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from itertools import product
from typing import Any, TypeVar

from thinkmeter_analysis.bills.files import BillFile, Record, open_bill
from thinkmeter_analysis.bills.formats import Format
from thinkmeter_analysis.bills.lines import BillLine, is_model_id, kind_of
from thinkmeter_analysis.bills.periods import Period, month_of
from thinkmeter_analysis.tabular.cells import CellError, DateOrder, Separator, amount_reader, days_reader
from thinkmeter_analysis.tabular.currencies import is_dollars, other_currency
from thinkmeter_analysis.tabular.tables import TableError
from thinkmeter_analysis.words import dollars
from thinkmeter_schema.errors import Invalid

MAX_DAYS_IN_A_LINE = 366
_TOTAL = re.compile(r"(\w+ |sub-?)?total\b.*|(sum|(amount|balance) due):?", re.IGNORECASE)
_IN_DOLLARS = re.compile(r"\bin (USD|US dollars)\b", re.IGNORECASE)
_NO_ONE_MODEL = ("all", "all models", "other", "other models", "api usage", "usage")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Bill:
    format: Format
    lines: list[BillLine]
    """A plain sheet's may have no provider."""
    empty_days: list[Period]
    """A provider's export lists the days with no spend too."""
    unread_columns: list[str]
    """Of a plain sheet."""


def read_bill(content: bytes, date_order: DateOrder | None, decimal: Separator | None) -> Bill:
    try:
        file = open_bill(content)
    except TableError as error:
        raise Invalid(str(error)) from None
    _check_currency(file)
    form = _with_its_dates(file, date_order)
    reader = _Reader(form, file, date_order, decimal)
    lines, totals, empty_days = [], [], []
    for record in file.records:
        model, date_text = record.text(form.model), record.text(form.day)
        if _is_total(form, record):
            totals.append(record)
        # The providers leave the amount blank for an empty day or a free call. In a typed sheet it is a slip.
        elif record.column(form.amount + form.extra_amount + form.call_id) or (model and not form.provider):
            lines += reader.lines(record, model)
        elif form.provider and date_text:
            empty_days.append(reader.period(record))
    totals = [record for record in totals if record.column(form.amount)]
    dated = [
        (record.where, replace(line, model=""))
        for record in totals
        if any(map(str.isdigit, record.text(form.day)))
        for line in reader.lines(record, record.text(form.model))
    ]
    if not (lines := lines + _totals_without_lines(dated, lines)):
        raise Invalid(f"This file ({form.name}) has no amounts")
    _check_totals({record.where: reader.amount(record, form.amount) for record in totals}, lines)
    return Bill(form, lines, empty_days, file.unread_columns)


def _is_total(form: Format, record: Record) -> bool:
    what = record.text(form.model) or record.text(form.kind) or record.text(form.description)
    return any(map(_TOTAL.fullmatch, (record.text(form.day), record.text(form.call_id), what)))


def _totals_without_lines(totals: list[tuple[str, BillLine]], lines: list[BillLine]) -> list[BillLine]:
    """A dated total repeats the lines of its provider, account and month. If there are none, it is the bill."""
    kinds: dict[tuple[str, str, Period], set[str]] = defaultdict(set)
    for line in lines if totals else ():
        for payer in product({line.provider.casefold(), ""}, {line.account.casefold(), ""}):
            kinds[(*payer, month_of(line.period.first))].add(line.kind)
    kept: dict[tuple[str, str, Period, str], BillLine] = {}
    for where, total in totals:
        payer = total.provider.casefold(), total.account.casefold()
        others = kinds[(*payer, month_of(total.period.first))]
        if total.kind in others:
            continue
        may_hold_others = total.is_charge and others
        if may_hold_others or kept.setdefault((*payer, total.period, total.kind), total) is not total:
            raise Invalid(
                f"{where} is a total, and may have other rows in it. Remove it, and give the amount before tax "
                'the model "all models"'
            )
    return list(kept.values())


def _check_totals(totals_usd: dict[str, Decimal], lines: list[BillLine]) -> None:
    """A total may be of some of the lines, but never of more. Each line may have been rounded to the cent."""
    most_usd = sum((abs(line.amount_usd) for line in lines if totals_usd), Decimal())
    for where, total_usd in totals_usd.items():
        if total_usd > most_usd + len(lines) * Decimal("0.005"):
            raise Invalid(f"{where} has a total of {dollars(total_usd)}, but the lines come to {dollars(most_usd)}")


def _check_currency(file: BillFile) -> None:
    form = file.format
    for record in file.records:
        if (currency := record.text(form.currency)) and not is_dollars(currency):
            raise Invalid(f"{record.where}: the amount is in {currency}. Bills are compared in USD")
    says_dollars = form.amount[0].endswith("_usd") or form.currency or _IN_DOLLARS.search(file.remarks)
    if not form.provider and not says_dollars and (named := other_currency(file.remarks)):
        raise Invalid(
            f"The sheet speaks of {named}, and bills are compared in USD. If its amounts are in US dollars, "
            "name their column amount_usd"
        )


def _with_its_dates(file: BillFile, date_order: DateOrder | None) -> Format:
    """A sheet's dates stand, unless none is inside the period beside it, as with the date of an invoice."""
    if not file.format.start:
        return file.format
    by_date, by_period = replace(file.format, end=()), replace(file.format, day=file.format.start)
    dated = [record for record in file.records if record.column(by_date.day) and not _is_total(by_date, record)]
    if not any(record.column(by_period.day) for record in file.records):
        return by_date
    if not dated:
        return by_period
    dates, periods = (_Reader(form, file, date_order, None) for form in (by_date, by_period))
    try:
        pairs = {(dates.period(record).first, periods.period(record)) for record in dated}
    except Invalid:
        return by_date
    return by_date if any(period.first < day < period.last for day, period in pairs) else by_period


class _Reader:
    def __init__(self, form: Format, file: BillFile, date_order: DateOrder | None, decimal: Separator | None) -> None:
        self._form = form
        ends = {
            (record.cell(form.biller), record.cell(form.account), record.cell(form.day), record.cell(form.end))
            for record in file.records
        }
        self._read_days = days_reader({cell for *_, start, end in ends for cell in (start, end)}, date_order)
        amounts = (
            record.cell(names) for record in file.records for names in (form.amount, form.extra_amount, form.tax)
        )
        self._read_amount = amount_reader(amounts, file.separator, decimal)
        # An end is the day after the last if a provider wrote it, or if the account's next period starts with it.
        longer = {(*payer, start): (*payer, end) for *payer, start, end in ends if end not in ("", start)}
        self._ends_are_after = bool(form.provider) or any(end in longer for end in longer.values())

    def lines(self, record: Record, model: str) -> list[BillLine]:
        line = self._line(record, model)
        if not record.column(self._form.tax):
            return [line]
        return [line, replace(line, kind="tax", model="", amount_usd=self.amount(record, self._form.tax))]

    def _line(self, record: Record, model: str) -> BillLine:
        form = self._form
        call_id = record.text(form.call_id)
        given = [names for names in (form.amount, form.extra_amount) if record.column(names)]
        if not given and not call_id:
            given = [form.amount]
        amount = sum((self.amount(record, names) for names in given), Decimal())
        item = "" if call_id or is_model_id(model) else model
        kind = kind_of((record.text(form.kind), record.text(form.description), item), amount)
        if form.provider == "openai":
            # Such as "batch api | gpt-image-1 image, input".
            model = re.sub(r" (text|image|audio)$", "", model.rpartition("|")[2].partition(",")[0].strip())
        return BillLine(
            provider=form.provider or record.text(form.biller),
            account=record.text(form.account),
            organisation=record.text(form.organisation),
            period=self.period(record),
            kind=kind,
            model=model if kind == "usage" and model.lower() not in _NO_ONE_MODEL else "",
            call_id=call_id,
            amount_usd=-abs(amount) if kind == "credit" else amount,
        )

    def amount(self, record: Record, names: tuple[str, ...]) -> Decimal:
        return _read(self._read_amount, record, names) * self._form.usd_per_unit

    def period(self, record: Record) -> Period:
        first, last = _read(self._read_days, record, self._form.day)
        if (record.column(self._form.day) or "").endswith("month"):
            return month_of(first)
        if record.column(self._form.end):
            last = self._last_day(first, _read(self._read_days, record, self._form.end)[1])
        elif last > first:
            last = self._last_day(first, last)
        if not 0 <= (last - first).days < MAX_DAYS_IN_A_LINE:
            raise Invalid(f"{record.where}: {first} to {last} is not a period of 1 to {MAX_DAYS_IN_A_LINE} days")
        return Period(first, last)

    def _last_day(self, first: date, end: date) -> date:
        """1 November to 1 December is November."""
        is_after = end > first and (self._ends_are_after or end.day == first.day)
        return end - timedelta(1) if is_after else end


def _read(read: Callable[[Any], Value], record: Record, names: tuple[str, ...]) -> Value:
    try:
        return read(record.cell(names))
    except CellError as error:
        column = record.column(names) or ("date" if "date" in names else names[0])
        raise Invalid(f"{record.where}, {column}: {record.text(names)[:60]!r} {error}") from None
