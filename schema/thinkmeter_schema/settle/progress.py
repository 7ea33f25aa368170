"""How far settling has got."""

from datetime import datetime

import msgspec


class Progress(msgspec.Struct, frozen=True):
    as_of: datetime
    """Every span that was acknowledged before this time is in the figures, unless it was set aside."""
    pending_spans: int = 0
    set_aside_spans: int = 0
    """Stored, but in no figure, because settling them fails."""
    stalled_because: str | None = None
