"""A line of a bill, whatever file it came from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Literal

from thinkmeter_analysis.bills.periods import Period
from thinkmeter_schema.reads.bills import CHARGES

Kind = Literal["usage", "fee", "tax", "credit"]
_TAXES = {"tax", "taxes", "vat", "gst", "hst"}
_CREDITS = {"credit", "credits", "refund", "refunds", "rebate", "rebates"}
# As in "Tax team usage" or "Credit card surcharge".
_CHARGES = {"team", "purchase", "purchased", "card"}
# What follows says more about a label, and not what it is: "VAT on usage", "Usage (excl. VAT)", "Credit note".
_QUALIFIER = re.compile(
    r"[(\[,:;@]| [-–] |\b(on|at|for|of|with|without|before|after|plus|ex|excl\w*|incl\w*|paid|applied|used|note|memo)\b"
)
_FEE = re.compile(
    r"web.?search|file.?search|code.?(execution|interpreter)|tool calls|storage|surcharge|\bfees?\b", re.IGNORECASE
)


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


def kind_of(labels: Iterable[str], amount_usd: Decimal) -> Kind:
    kinds = set(map(_kind_named, labels))
    if "tax" in kinds:
        return "tax"
    if amount_usd < 0 or "credit" in kinds:
        return "credit"
    return "fee" if "fee" in kinds else "usage"


@lru_cache(maxsize=4096)
def _kind_named(label: str) -> Kind:
    """By its words before any qualifier: "Sales tax NY" is a tax, and "Usage (excl. VAT)" is not."""
    words = set(re.findall(r"[^\W\d_]+", _QUALIFIER.split(label.lower())[0]))
    if words & _TAXES and not words & _CHARGES:
        return "tax"
    if words & _CREDITS and not words & _CHARGES:
        return "credit"
    return "fee" if _FEE.search(label) else "usage"


def is_model_id(text: str) -> bool:
    """The words in such a name say nothing of the line's kind: "ft:gpt-4.1:acme:tax" is not a tax."""
    return re.fullmatch(r"\S*[-:/]\S*", text) is not None and any(letter.isdigit() for letter in text)
