"""What is kept about an imported bill, beside its lines."""

from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

import msgspec

from thinkmeter_analysis.bills.periods import Period
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.records import Records


class LongLine(NamedTuple):
    """Charges that are for several days. They are stored under the first."""

    provider: str
    account: str
    period: Period


class Import(msgspec.Struct):
    id: str
    name: str
    format: str
    first_day: date
    last_day: date
    lines: int
    total_usd: Decimal
    imported_at: datetime
    imported_by: str
    account: str = ""
    """As it was given with the file."""
    id_without_account: str = ""
    """If an account was given, the id that the same file has without one."""
    long_lines: list[LongLine] = []
    empty_days: list[Period] = []
    """The days that a provider's export lists with no amount."""
    organisations: dict[str, str] = {}
    """The organisation of each account, where the file names it."""
    unread_columns: list[str] = []


def imports(store: Store) -> Records[Import]:
    return Records(store, "bill", Import)
