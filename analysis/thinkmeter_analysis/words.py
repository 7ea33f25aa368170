"""Figures as people read them, in pages, alerts and advice."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from thinkmeter_schema.query.metrics import METRICS, Row, Value, left_out_of

UNKNOWN = "–"
AT_LEAST = "at least "


def dollars(amount: Decimal | float) -> str:
    """To the cent, or to three digits if that would hide it."""
    size = abs(Decimal(str(amount)))
    places = 2 if size >= 1 or not size else min(8, 2 - size.adjusted())
    text = f"{size:,.{places}f}"
    return (
        f"{'-' if amount < 0 else ''}${text[: -places + 2] + text[-places + 2 :].rstrip('0') if places > 2 else text}"
    )


def known_dollars(amount: Decimal | None, unknown_cost_calls: int) -> str:
    return as_far_as_known(in_unit(amount, "usd"), amount, unknown_cost_calls)


def as_far_as_known(written: str, amount: Value, unknown_cost_calls: int) -> str:
    """For a cost that may leave out calls whose cost is not known."""
    if not unknown_cost_calls:
        return written
    return AT_LEAST + written if amount else "unknown"


def dollars_alike(amounts: Sequence[Decimal | float | None]) -> list[str]:
    """For a column: all with the same decimals, which are enough for two digits of the middle amount."""
    sizes = sorted(abs(Decimal(str(amount))) for amount in amounts if amount)
    places = min(max(1 - sizes[len(sizes) // 2].adjusted(), 2), 8) if sizes else 2
    least = Decimal(1).scaleb(-places)

    def written(amount: Decimal) -> str:
        # What is not zero must not look it.
        if 0 < abs(amount) <= least / 2:
            return f"<${least:f}" if amount > 0 else f">-${least:f}"
        return f"{'-' if amount < 0 else ''}${abs(amount):,.{places}f}"

    return [UNKNOWN if amount is None else written(Decimal(str(amount))) for amount in amounts]


def duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{milliseconds:.0f} ms"
    seconds = milliseconds / 1000
    return (
        f"{seconds:.1f} s"
        if seconds < 120
        else f"{seconds / 60:.1f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )


def span_of(length: timedelta) -> str:
    seconds = length.total_seconds()
    if length.days > 1 and not seconds % 86_400:
        return counted(length.days, "day")
    units = ((3600, "h"), (60, "min"))
    return next((f"{seconds / size:g} {unit}" for size, unit in units if not seconds % size), f"{seconds:g} s")


def percent(share: float) -> str:
    """Not rounded to one place, for a limit that someone has set."""
    return f"{share * 100:g}%"


def in_unit(value: Value, unit: str) -> str:
    if value is None:
        return UNKNOWN
    if unit == "usd":
        return dollars(value)
    if unit == "ms":
        return duration(float(value))
    if unit == "ratio":
        # A rare event must not round to none, nor a near-whole to all.
        return "<0.1%" if 0 < value < 0.0005 else ">99.9%" if 0.9995 <= value < 1 else f"{value:.1%}"
    return f"{value:,.2f}" if unit == "number" else f"{value:,.0f}"


def figure(metric: str, value: Value) -> str:
    return in_unit(value, METRICS[metric].unit)


def known_figure(metric: str, row: Row) -> str:
    """The row is one that was asked for `with_left_out`."""
    return as_far_as_known(figure(metric, row[metric]), row[metric], left_out_of(metric, row))


def limit_in_words(metric: str, limit: float) -> str:
    return percent(limit) if METRICS[metric].unit == "ratio" else figure(metric, limit)


def expired_before(since: datetime, zone: ZoneInfo) -> str:
    return f"This leaves out calls and tasks from before {since.astimezone(zone):%d %b %Y}, which have expired."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(parts: Sequence[str], *, most: int = 10, last_word: str = "and") -> str:
    """Such as "a, b and c", or "a, b and 7 more"."""
    shown = [*parts[:most], f"{len(parts) - most:,} more"] if len(parts) > most else parts
    return f" {last_word} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def day_in_words(day: date) -> str:
    return f"{day.day} {day:%b %Y}"


def moment_in_words(local: datetime) -> str:
    return f"{day_in_words(local)} {local:%H:%M}"


def month_in_words(month: str) -> str:
    """From 2026-03, March 2026."""
    return f"{date.fromisoformat(f'{month}-01'):%B %Y}"


def days_from_to(first: date, last: date) -> str:
    """Both are included."""
    if first == last:
        return day_in_words(first)
    is_one_month = first.replace(day=1) == last.replace(day=1)
    return f"{first.day if is_one_month else day_in_words(first)} to {day_in_words(last)}"


def named(value: object) -> str:
    """A name that is itself "(none)" gets quotes, so that it is not taken for a missing one."""
    if value is None or value == "":
        return "(none)"
    return f'"{value}"' if str(value).strip('"') == "(none)" else str(value)


def toml_text(value: str) -> str:
    """What cannot be seen is escaped: TOML forbids some of it, and copying from a page may change the rest."""
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(letter if letter.isprintable() else f"\\U{ord(letter):08X}" for letter in escaped) + '"'
