"""Read a bill into lines. All of it is read, or none."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, TypeVar

from thinkmeter_analysis.bills.files import BillFile, Record, open_bill
from thinkmeter_analysis.bills.formats import Format
from thinkmeter_analysis.bills.lines import BillLine, is_model_id, kind_of
from thinkmeter_analysis.bills.periods import Period, month_of
from thinkmeter_analysis.tabular.cells import CellError, DateOrder, Separator, amount_reader, days_reader
from thinkmeter_analysis.tabular.currencies import is_dollars, other_currency
from thinkmeter_analysis.tabular.tables import TableError
from thinkmeter_schema.errors import Invalid

MAX_DAYS_IN_A_LINE = 366
_TOTAL = re.compile(r"((grand |sub|sub-|daily |monthly )?total( due| amount| cost)?|sum):?", re.IGNORECASE)
_NO_ONE_MODEL = ("all", "all models", "other", "other models", "api usage", "usage")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Bill:
    format: Format
    lines: list[BillLine]
    """A plain sheet's may have no provider."""
    empty_days: list[Period]
    """A provider's export lists the days with no spend too."""


def read_bill(content: bytes, date_order: DateOrder | None, decimal: Separator | None) -> Bill:
    try:
        file = open_bill(content)
    except TableError as error:
        raise Invalid(str(error)) from None
    form, reader = file.format, _Reader(file, date_order, decimal)
    _check_currency(file)
    lines: list[BillLine] = []
    totals: list[BillLine] = []
    empty_days = []
    for record in file.records:
        model, is_dated = record.text(form.model), record.column(reader.when)
        is_total = any(_TOTAL.fullmatch(record.text(names)) for names in (form.model, form.call_id, form.kind))
        is_total = is_total or (not model and bool(_TOTAL.fullmatch(record.text(form.description))))
        if _TOTAL.fullmatch(record.text(reader.when)) or (is_total and not is_dated):
            continue
        # The providers leave the amount blank for an empty day or a free call. In a typed sheet it is a slip.
        if record.column(form.amount + form.extra_amount + form.call_id) or (model and not form.provider):
            (totals if is_total else lines).append(reader.line(record, "" if is_total else model))
        elif form.provider and is_dated:
            empty_days.append(reader.period(record))
    # A dated total repeats the lines of its month, unless there are none.
    itemised = {month_of(day) for day in {line.period.first for line in lines if line.kind == "usage"}}
    lines += [total for total in totals if month_of(total.period.first) not in itemised]
    if not lines:
        raise Invalid(f"This file ({form.name}) has no amounts")
    return Bill(form, lines, empty_days)


def _check_currency(file: BillFile) -> None:
    form = file.format
    for record in file.records:
        if (currency := record.text(form.currency)) and not is_dollars(currency):
            raise Invalid(f"{record.where}: the amount is in {currency}. Bills are compared in USD")
    if form.provider or form.amount[0].endswith("_usd") or any(one.column(form.currency) for one in file.records):
        return
    remarks = [file.title, *(str(one.cells) for one in file.records if not one.column(form.amount))]
    if named := other_currency(" ".join(remarks)):
        raise Invalid(
            f"The sheet speaks of {named}, and bills are compared in USD. If its amounts are in US dollars, "
            "name their column amount_usd"
        )


class _Reader:
    def __init__(self, file: BillFile, date_order: DateOrder | None, decimal: Separator | None) -> None:
        form, records = file.format, file.records
        self._form = form
        # Beside a month, one date is when the invoice was made, and many are the days of its lines.
        dates, months = ({record.cell(names) for record in records} - {""} for names in (form.day, form.month))
        self._is_by_month = len(months) >= max(1, len(dates)) and not any(one.column(form.end) for one in records)
        self.when = form.month if self._is_by_month else form.day
        """The columns that say when."""
        ends = {record.cell(form.end) for record in records} - {""}
        self._read_days = days_reader(months if self._is_by_month else dates | ends, date_order)
        amounts = (record.cell(names) for record in records for names in (form.amount, form.extra_amount))
        self._read_amount = amount_reader(amounts, file.separator, decimal)
        # An end is the day after the last if a provider wrote it, or if the next line starts with it.
        self._ends_are_after = bool(form.provider) or any(
            record.cell(form.end) in dates and record.cell(form.end) != record.cell(form.day) for record in records
        )

    def line(self, record: Record, model: str) -> BillLine:
        form = self._form
        call_id = record.text(form.call_id)
        given = [names for names in (form.amount, form.extra_amount) if record.column(names)]
        if not given and not call_id:
            given = [form.amount]
        amount = sum((_read(self._read_amount, record, names) for names in given), Decimal())
        about = "" if call_id or is_model_id(model) else f"{model} {record.text(form.description)}"
        kind = kind_of(f"{record.text(form.kind)} {about}", amount)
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
            amount_usd=(-abs(amount) if kind == "credit" else amount) * form.usd_per_unit,
        )

    def period(self, record: Record) -> Period:
        first, last = _read(self._read_days, record, self.when)
        if (record.column(self.when) or "").endswith("month"):
            return month_of(first)
        if record.column(self._form.end):
            last = self._last_day(first, _read(self._read_days, record, self._form.end)[1])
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
