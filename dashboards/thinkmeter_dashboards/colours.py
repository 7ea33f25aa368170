"""A series' colour, which depends on neither the range nor the filters nor the other series of its chart."""

import colorsys
import zlib
from collections.abc import Sequence
from functools import lru_cache

from thinkmeter_dashboards.view import View
from thinkmeter_schema.query.answers import Key, has_daily_totals
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.reader import Reader
from thinkmeter_schema.reads.values import busiest_by_age

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart, and a grey.
BLUE, SKY, GREEN, ORANGE, RED, PINK, YELLOW, GREY = (
    *("#0072B2", "#56B4E9", "#009E73", "#E69F00"),
    *("#D55E00", "#CC79A7", "#C9B800", "#8A8F98"),
)
# The last five are from Paul Tol's muted palette, but for the indigo, which is lighter so as to show in the dark.
_PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW, "#882255", "#6655CC", "#999933", "#44AA99", "#AA4499")
_LEVELS = {
    **dict.fromkeys(("off", "none"), "#5F6670"),
    "minimal": SKY,
    "low": BLUE,
    "medium": ORANGE,
    "high": RED,
    "xhigh": PINK,
    "max": "#882255",
    "default": GREEN,
    "budget 0-2k": "#44AA99",
    "budget 2k-8k": "#6655CC",
    "budget 8k-32k": "#999933",
    "budget 32k+": "#AA4499",
}


def level_colour(level: str | None) -> str:
    return _LEVELS.get(level) or _from_name((level,)) if level else GREY


def group_colours(view: View, by: Sequence[str], groups: Sequence[Key]) -> list[str]:
    """The busiest groups of all time share the palette. Any other has a colour made from its name."""
    if tuple(by) == ("level",):
        return [level_colour(level) for (level,) in groups]
    # Each takes the first free colour from a place that its name gives, so a newcomer moves none that is older.
    chosen: dict[Key, str] = {}
    for group in _busiest(view.reader, tuple(by)):
        start = _digest(group) % 7
        chosen[group] = next(one for one in _PALETTE[start:] + _PALETTE[:start] if one not in chosen.values())
    return [chosen.get(group) or _from_name(group) for group in groups]


@lru_cache(maxsize=8)
def _busiest(reader: Reader, by: tuple[str, ...]) -> list[Key]:
    """Each drawing of a page has a reader of its own, so only its charts share an answer."""
    ever = Query(group_by=by, with_replay=True)
    return busiest_by_age(reader, ever, len(_PALETTE)) if has_daily_totals(reader, ever, "calls") else []


def _digest(group: Key) -> int:
    return zlib.crc32(repr(group).encode())


def _from_name(group: Key) -> str:
    shade, hue = divmod(_digest(group), 360)
    parts = colorsys.hls_to_rgb(hue / 360, 0.38 + 0.12 * (shade % 3), 0.6)
    return "#" + "".join(f"{round(255 * part):02X}" for part in parts)
