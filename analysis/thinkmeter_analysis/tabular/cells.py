"""Dates and amounts as spreadsheets write them. A column is read as a whole, and nothing ambiguous is guessed."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Any, Literal

from dateutil import parser

from thinkmeter_analysis.tabular.currencies import other_currency
from thinkmeter_schema.times import from_microseconds, microseconds, next_month

DateOrder = Literal["dmy", "mdy"]
Separator = Literal[".", ","]
_NUMERIC_DATE = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(?:\d{4}|\d{2})\b")
_MONTH_NAME = r"[^\W\d_]{3,9}\.?"
_YEAR = re.compile(r"\b20\d\d\b")
_MONTH = re.compile(
    rf"(?P<year>20\d\d)[-/. 年]?(?P<month>0?[1-9]|1[0-2]|{_MONTH_NAME})月?"
    rf"|(?P<early_month>0?[1-9]|1[0-2]|{_MONTH_NAME})[-/., ]+(?P<late_year>20\d\d)"
)
# Excel saves November 2026 as Nov-26.
_EXCEL_MONTH = re.compile(r"([A-Za-z]{3})-(\d\d)")
# Such as "1-30 Nov 2026" or "Nov 1 to 30, 2026".
_DAYS_OF_A_MONTH = re.compile(rf"({_MONTH_NAME} |)(\d\d?)(?: ?[-–] ?| to )(\d\d?)((?: {_MONTH_NAME})?,? 20\d\d)")
_BETWEEN_ENDS = re.compile(r" (?:to|-) (?!\d\d?:)| ?(?:–|—|\.\.) ?")
# Seconds, or thousandths, millionths or billionths of them.
_SINCE_1970 = re.compile(r"(\d{10})((?:\d{3}){0,3})(?:[.,](\d*))?")
_EXCEL_DAYS = re.compile(r"[4-7]\d{4}([.,]\d+)?")
_EXCEL_EPOCH = datetime.fromisoformat("1899-12-30")
_DOLLAR = re.compile(r"US\$|USD|\$|[\s'’]", re.IGNORECASE)
_NEGATIVE = re.compile(r"\((.*)\)|(.+)-")
_NUMBERS = {
    ".": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})?(\.\d*)?([eE][+-]?\d{1,4})?"),
    ",": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d*)?([eE][+-]?\d{1,4})?"),
}
_WHOLE = re.compile(r"\+?([1-9]\d{0,2}(?:[.,\s'’]\d{2,3}){0,4}[.,\s'’]\d{3}|\d{1,19})(?:[.,]0+)?")
_MAX_AMOUNT_USD = 10**10


class CellError(ValueError):
    """The message goes on from "Row 7, column: 'value' "."""


def order_of(cells: Iterable[Any]) -> DateOrder | None:
    """Whether the day or the month comes first, if these dates show it."""
    pairs = {(int(found[1]), int(found[3])) for cell in cells if (found := _NUMERIC_DATE.match(str(cell)))}
    day_first, month_first = any(first > 12 for first, _ in pairs), any(second > 12 for _, second in pairs)
    return None if day_first == month_first else "dmy" if day_first else "mdy"


def time_reader(order: Callable[[], DateOrder | None], zone: tzinfo) -> Callable[[Any], int]:
    """Reads microseconds since 1970. A time without an offset is in `zone`. `order` is asked only if it matters."""

    def read(cell: Any) -> int:
        text = str(cell).strip("'\" ")
        try:
            moment = datetime.fromisoformat(text if text[4:5] == "-" else "")
        except ValueError:
            moment = _moment(text, order() if _NUMERIC_DATE.match(text) else None)
        try:
            return microseconds(moment if moment.tzinfo else moment.replace(tzinfo=zone))
        except ValueError:
            raise CellError("has an offset from UTC of a day or more") from None

    return read


def days_reader(cells: Iterable[Any], order: DateOrder | None) -> Callable[[Any], tuple[date, date]]:
    """Reads the first and last UTC day of a date, a month or a range of them.

    Whether 03/04 is March or April is told by the other dates, or by `order`.
    """
    order = order or order_of(end for cell in cells for end in _ends(str(cell)))

    @cache
    def read(cell: Any) -> tuple[date, date]:
        ends = [_days(end, order) for end in _ends(str(cell).lstrip("'"))]
        return ends[0][0], ends[-1][1]

    return read


def _ends(text: str) -> list[str]:
    """The two ends of a range, each written whole, or the text itself."""
    if (within_a_month := _DAYS_OF_A_MONTH.fullmatch(text)) and re.search(_MONTH_NAME, text):
        before, first, last, after = within_a_month.groups()
        return [f"{before}{first}{after}", f"{before}{last}{after}"]
    ends = _BETWEEN_ENDS.split(text)
    if len(ends) != 2:
        return [text]
    year = _YEAR.search(ends[1])
    return [f"{ends[0]} {year[0]}", ends[1]] if year and not _YEAR.search(ends[0]) else ends


def _days(text: str, order: DateOrder | None) -> tuple[date, date]:
    if short := _EXCEL_MONTH.fullmatch(text):
        text = f"{short[1]} 20{short[2]}"
    try:
        if month := _MONTH.fullmatch(text):
            first = _moment(f"{month['year'] or month['late_year']}-{month['month'] or month['early_month']}-01", None)
        else:
            first = _moment(text, order)
        # A local midnight stands for its own day, most of which is the same in UTC.
        day = (first.astimezone(UTC) if first.tzinfo and first.time() != time() else first).date()
    except OverflowError:
        day = date.max
    except CellError:
        raise
    except ValueError:
        raise CellError("has an offset from UTC of a day or more") from None
    if not 2015 <= day.year < 2100:
        raise CellError("is not a date from 2015 to 2099")
    return day, next_month(day) - timedelta(1) if month else day


def _moment(text: str, order: DateOrder | None) -> datetime:
    if since_1970 := _SINCE_1970.fullmatch(text):
        fraction = (since_1970[2] + (since_1970[3] or ""))[:6].ljust(6, "0")
        return from_microseconds(int(since_1970[1] + fraction))
    if _EXCEL_DAYS.fullmatch(text):
        return _EXCEL_EPOCH + timedelta(milliseconds=round(float(text.replace(",", ".")) * 86_400_000))
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        numeric = _NUMERIC_DATE.match(text)
    if numeric and order is None and int(numeric[1]) != int(numeric[3]):
        raise CellError("could be day first or month first. Give the date order (dmy or mdy), or write YYYY-MM-DD")
    if numeric and order and int(numeric[3 if order == "dmy" else 1]) > 12:
        raise CellError(f"does not fit the date order {order}")
    text = re.sub(r"(\d{4})年\s*(\d+)月\s*(\d+)日", r"\1-\2-\3", text)
    # To the parser, GMT+1 is an hour west, as it is to POSIX and to nobody else.
    text = re.sub(r"\b(?:GMT|UTC) ?(?=[+-]\d)| \([\w ]+\)$", "", text)
    try:
        # A part that the text leaves out would be taken from the default, so two defaults must agree.
        one, other = (
            parser.parse(text, default=default, tzinfos=_zone, dayfirst=bool(numeric) and order == "dmy")
            for default in map(datetime.fromisoformat, ("2001-01-01", "2002-02-02"))
        )
    except CellError:
        raise
    except (ValueError, ArithmeticError):
        raise CellError("is not a date") from None
    if one.date() != other.date():
        raise CellError("is not a whole date. A spreadsheet may have cut it: import the file as it was downloaded")
    return one


def _zone(name: str | None, offset_s: int | None) -> int | None:
    if name and offset_s is None:
        raise CellError("has a time zone that could be several. Write its offset, such as -08:00")
    return offset_s


def _bare(cell: Any) -> str:
    text = _DOLLAR.sub("", str(cell)).replace("−", "-")
    negative = _NEGATIVE.fullmatch(text)
    return f"-{negative[1] or negative[2]}" if negative else text


def amount_reader(cells: Iterable[Any], file_separator: str, decimal: Separator | None) -> Callable[[Any], Decimal]:
    """Whether 1,234 is over a thousand is told by the other amounts, or by `decimal`."""
    fitting = list(_NUMBERS)
    for text in (_bare(cell) for cell in set(cells) if isinstance(cell, str)):
        fitting = [mark for mark in fitting if _NUMBERS[mark].fullmatch(text)]
    mark = decimal or (fitting[0] if len(fitting) == 1 else None)

    def read(cell: Any) -> Decimal:
        text = _bare(cell)
        marks = [mark or ""] if mark else [each for each, pattern in _NUMBERS.items() if pattern.fullmatch(text)]
        if not isinstance(cell, str) or (len(marks) == 2 and "," not in text and file_separator != ";"):
            marks = ["."]
        if not mark and len(marks) == 2 and re.search("[.,]", text):
            raise CellError("could have a decimal point or a thousands separator. Say which mark is the decimal one")
        try:
            if not marks or not _NUMBERS[marks[0]].fullmatch(text):
                raise InvalidOperation
            amount = Decimal(text.replace("," if marks[0] == "." else ".", "").replace(",", "."))
        except InvalidOperation:
            currency = other_currency(str(cell))
            raise CellError(f"is in {currency}, not USD" if currency else "is not an amount in US dollars") from None
        if abs(amount) > _MAX_AMOUNT_USD:
            raise CellError(f"is more than ${_MAX_AMOUNT_USD:,}")
        return amount

    return read


def read_count(cell: Any) -> int:
    """A whole number, so in text a mark before three digits separates thousands."""
    if isinstance(cell, str):
        if cell.isascii() and cell.isdigit() and len(cell) < 20:
            return int(cell)
        if whole := _WHOLE.fullmatch(cell.strip("' ")):
            return int(re.sub(r"\D", "", whole[1]))
    elif type(cell) in (int, float, Decimal) and 0 <= cell < 10**19 and cell % 1 == 0:
        return int(cell)
    raise CellError("is not a whole number from 0 up")


def has_three_decimals(counts: Iterable[Any], file_separator: str, decimal: Separator | None) -> bool:
    """Whether 500.000 is five hundred, as in a column where every count is written so."""
    if decimal or file_separator == ";":
        return decimal == "."
    return all(re.fullmatch(r"\d+\.000", str(count)) for count in counts)
