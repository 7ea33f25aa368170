"""Metrics by group as the rows of a table, however many groups there are."""

from collections.abc import Sequence

from thinkmeter_dashboards.view import View
from thinkmeter_schema.query.dimensions import TIME_DIMENSIONS
from thinkmeter_schema.query.metrics import with_left_out
from thinkmeter_schema.reads.breakdown import Breakdown


def groups(view: View, by: Sequence[str], metrics: Sequence[str], *, compared: Sequence[str] = ()) -> Breakdown:
    """Each column's order must be one of a row's keys. The `compared` metrics are read for the previous period too.

    That is left out, and `before` is None, if there is no earlier data or the groups are steps of time.
    """
    is_compared = compared and view.periods.has_earlier and not set(by) & set(TIME_DIMENSIONS)
    return Breakdown(
        view.reader,
        view.query.ask(*with_left_out(metrics), by=by),
        view.previous.ask(*compared) if is_compared else None,
    )
