"""The month that Statements or Bills shows."""

from collections.abc import Callable, Iterable
from datetime import date

from thinkmeter_analysis.words import month_in_words
from thinkmeter_dashboards.controls import chooser
from thinkmeter_dashboards.view import View
from thinkmeter_dashboards.widgets import Node
from thinkmeter_schema.times import month_range, next_month


def chosen_month(view: View, default: str) -> str:
    month = (view.options.get("period") or view.options.get("month") or default).strip()
    month_range(month, view.zone)  # Refuses a month that is written another way.
    return month


def month_chooser(view: View, chosen: str, with_data: Iterable[str], link: Callable[[str], str]) -> Node:
    """Every month from the first to the last that has data, is chosen or is running."""
    known = [chosen, f"{view.today:%Y-%m}", *with_data]
    months, day = [], date.fromisoformat(f"{min(known)}-01")
    while (month := f"{day:%Y-%m}") <= max(known):
        months.append(month)
        day = next_month(day)
    return chooser("Month", chosen, {month: (month_in_words(month), link(month)) for month in reversed(months)})
