"""Budgets and the second currency, as the config gives them."""

from decimal import Decimal
from typing import Self

from pydantic import Field, model_validator

from thinkmeter.files import Section


class Budget(Section):
    monthly_usd: Decimal = Field(gt=0)
    """The limit for each local month."""
    team: str | None = None
    """Whose spend counts. With no team, tenant or task type, all of it does."""
    tenant: str | None = None
    """The same for a tenant."""
    task_type: str | None = None
    """The same for a task type."""

    @property
    def scope(self) -> dict[str, str]:
        return self.model_dump(exclude={"monthly_usd"}, exclude_none=True)

    @property
    def name(self) -> str:
        return ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in self.scope.items()) or "all spend"


class Currency(Section):
    code: str = Field(pattern="^[A-Z]{3}$")
    """Such as `EUR`."""
    per_usd: Decimal = Field(gt=0)
    """How much of it one dollar buys. A closed month keeps the rate that it was closed with."""
    decimals: int = Field(2, ge=0, le=3)
    """Digits after the point."""
    source: str = ""
    """Where the rate is from, to print on statements."""

    @model_validator(mode="after")
    def _is_second(self) -> Self:
        if self.code == "USD":
            raise ValueError("code: statements are already in USD")
        return self
