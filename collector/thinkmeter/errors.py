"""The only exceptions that the library raises on purpose."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Literal


class PolicyError(ValueError):
    """A policy cannot be loaded, found or expressed for a model. The message names the field."""


class Refused(RuntimeError):
    """A call was not sent, because the user asked for such calls to be refused."""


class PolicyViolation(Refused):
    """A call went round a policy that has `on_violation = "refuse"`."""


class BudgetExceeded(Refused):
    """A call could have passed the limit of a budget that has `on_limit = "refuse"`."""

    reason: Literal["spent", "held", "away"]
    """Too little is left; calls in progress hold what is left; or the service cannot be asked."""
    scope: Mapping[str, str]
    """Whose budget it is, such as `{"tenant": "acme"}`."""
    period: Literal["day", "month"]
    resets_at: datetime
    limit_usd: Decimal | None
    """With what has been granted for this period. None if the service has never answered."""


class Carrier(BaseException):
    """Takes a refusal through an SDK that would retry, or rename, any Exception."""

    def __init__(self, refusal: Refused) -> None:
        self.refusal = refusal


REFUSED_BY_GATEWAY = "thinkmeter.gateway.refusal"
REFUSAL_NAMES = {REFUSED_BY_GATEWAY} | {
    prefix + kind.__name__ for kind in (BudgetExceeded, PolicyViolation) for prefix in ("", f"{__name__}.")
}
