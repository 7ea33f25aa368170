"""A line of a bill, whatever file it came from."""

import re
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Literal

from thinkmeter.providers import plain_names

Kind = Literal["usage", "fee", "tax", "credit"]
_TAX = re.compile(r"\b(tax(es)?|vat|gst)\b", re.IGNORECASE)
_CREDIT = re.compile(r"\b(credits?|refunds?|rebates?)\b", re.IGNORECASE)
_FEE = re.compile(r"web.?search|file.?search|code.?(execution|interpreter)|tool calls|storage|\bfees?\b", re.IGNORECASE)


@dataclass(slots=True)
class BillLine:
    provider: str
    account: str
    day: date
    kind: Kind
    model: str
    """Empty on a bill that is not broken down by model."""
    call_id: str
    amount_usd: Decimal


def kind_of(description: str, amount_usd: Decimal) -> Kind:
    if _TAX.search(description):
        return "tax"
    if amount_usd < 0 or _CREDIT.search(description):
        return "credit"
    return "fee" if _FEE.search(description) else "usage"


@lru_cache(maxsize=4096)
def model_key(name: str) -> str:
    """The same for "Claude Haiku 4.5", "claude-haiku-4-5-20251001" and "anthropic/claude-4.5-haiku"."""
    plain = plain_names(name.strip())[-1].rpartition("/")[2]
    words = [word for word in re.split(r"[\s._-]+", plain) if word and word != "latest"]
    numbers = [word for word in words if word.isdigit()]
    return " ".join(
        sorted(word for word in words if not word.isdigit()) + numbers[:1] + [n for n in numbers[1:] if n != "0"]
    )
