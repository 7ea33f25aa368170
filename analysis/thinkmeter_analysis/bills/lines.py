"""A line of a bill, whatever file it came from."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from thinkmeter_analysis.bills.periods import Period
from thinkmeter_schema.reads.bills import CHARGES

Kind = Literal["usage", "fee", "tax", "credit"]
_TAX = re.compile(r"\b(tax(es)?|vat|gst)\b", re.IGNORECASE)
_CREDIT = re.compile(r"\b(credits?|refunds?|rebates?)\b", re.IGNORECASE)
_FEE = re.compile(r"web.?search|file.?search|code.?(execution|interpreter)|tool calls|storage|\bfees?\b", re.IGNORECASE)


@dataclass(slots=True)
class BillLine:
    provider: str
    account: str
    organisation: str
    period: Period
    kind: Kind
    model: str
    """Empty on a bill that is not broken down by model."""
    call_id: str
    amount_usd: Decimal

    @property
    def is_charge(self) -> bool:
        return self.kind in CHARGES


def kind_of(description: str, amount_usd: Decimal) -> Kind:
    if _TAX.search(description):
        return "tax"
    if amount_usd < 0 or _CREDIT.search(description):
        return "credit"
    return "fee" if _FEE.search(description) else "usage"


def is_model_id(text: str) -> bool:
    """The words in such a name say nothing of the line's kind: "ft:gpt-4.1:acme:tax" is not a tax."""
    return re.fullmatch(r"\S*[-:/]\S*", text) is not None and any(letter.isdigit() for letter in text)
