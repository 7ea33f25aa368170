"""Signs that an amount is not in US dollars."""

import re
from functools import lru_cache

_CODES = (
    "AED ARS AUD BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR ISK JPY KES KRW MXN MYR NGN NOK "
    "NZD PHP PKR PLN RMB RON RUB SAR SEK SGD THB TRY TWD UAH VND ZAR"
)
_SIGNS = {"€": "EUR", "£": "GBP", "¥": "JPY", "￥": "CNY", "元": "CNY", "円": "JPY", "₹": "INR", "₩": "KRW", "₽": "RUB"}
_SIGN = re.compile(f"[{''.join(_SIGNS)}]")
_WORDS = "(?i:euros?|pounds|sterling|yen|yuan|rupees|francs|cents|non-US dollars)|kr|zł|Kč"
_OTHER = re.compile(
    rf"(?<![A-Za-z])(?:{'|'.join(_CODES.split())}|{_WORDS})(?![A-Za-z])"
    r"|(?<![A-Za-z])(?!US)[A-Z]{1,2}\$"  # Such as CA$.
    rf"|{_SIGN.pattern}|[¢฿₠-₿]"
)
# In a spreadsheet's number format, [$$-409] is the dollar of the United States, and [$$-1009] that of Canada.
_TAGGED = re.compile(r"\[\$([^\]-]*)(?:-([^\]]*))?\]")
_US_LOCALES = ("", "409", "en-us")


def is_dollars(currency: str) -> bool:
    return re.fullmatch(r"usd|(us ?)?\$|(us )?dollars?", currency.strip(), re.IGNORECASE) is not None


def other_currency(text: str) -> str | None:
    """The first that the text names."""
    found = _OTHER.search(text)
    return found[0] if found else None


def with_codes(heading: str) -> str:
    """So that "Amount (€)" does not become "amount" when its punctuation goes."""
    return _SIGN.sub(lambda sign: f" {_SIGNS[sign[0]]} ", heading)


@lru_cache(maxsize=256)
def currency_of_format(number_format: str) -> str | None:
    """The currency in which a workbook shows a cell, if it is not US dollars."""
    for sign, locale in _TAGGED.findall(number_format):
        if sign == "$" and locale.lower() not in _US_LOCALES:
            return "non-US dollars"
        if sign and not is_dollars(sign):
            return str(sign)
    return other_currency(re.sub(r'_.|\[[^\]]*\]|["\\]', "", number_format))
