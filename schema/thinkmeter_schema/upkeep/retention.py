"""Drop old calls and tasks, and keep their daily totals for good."""

import secrets
import time
import uuid
from datetime import date, datetime

from thinkmeter_schema.errors import Unavailable
from thinkmeter_schema.rows import CALLS_TABLE, TASKS_TABLE
from thinkmeter_schema.settle import Settler, revisits
from thinkmeter_schema.settle.copies import REPORT_ROLES
from thinkmeter_schema.settle.task_context import EXPIRED, ID_HASH, IDENTITY_HASH, TASK
from thinkmeter_schema.store.connection import Session, Store
from thinkmeter_schema.store.facts import REPLICAS_NOTICE_S
from thinkmeter_schema.store.horizon import Horizon, horizons, settled_since
from thinkmeter_schema.store.records import audit
from thinkmeter_schema.times import DAY_US, EARLIEST, HOUR_US, MINUTE_US, microseconds, midnight


def expire(store: Store, settler: Settler, detail_months: int, now: datetime) -> None:
    """Keep this local month and that many whole months before it. Safe to repeat after an interruption."""
    today = now.astimezone(store.zone).date()
    year, month = divmod(today.year * 12 + today.month - 1 - detail_months, 12)
    since = max(midnight(date(year, month + 1, 1), store.zone), store.detail_since or EARLIEST)
    since_us = microseconds(since)
    old = f"started_us < {since_us}"
    if not any(store.value(f"SELECT count() FROM {table} WHERE {old}") for table in (CALLS_TABLE, TASKS_TABLE)):
        return
    with settler.paused() as workbench:
        if set_aside := store.value(f"SELECT count() FROM set_aside WHERE {old}"):
            raise Unavailable(f"Nothing expires while {set_aside:,} old spans are set aside, as they are in no total")
        _move_horizon(store, settler, since)
        session, edition = workbench.session, 1 + secrets.randbits(31)
        _mark_tasks_that_go_on(session, since_us)
        session.run(
            f"INSERT INTO spans SELECT DISTINCT * REPLACE ({edition} AS edition) FROM spans WHERE {_needed(since_us)}"
        )
        store.delete("spans", f"{old} AND edition != {edition}")
        # An entry may stand for a whole hour. The spans that stay are filed again when they are revisited.
        store.delete("span_index", f"started_us BETWEEN 1 AND {since_us - HOUR_US}")
        store.delete("task_minutes", f"minute > {EXPIRED} AND minute < {since_us // MINUTE_US}")
        store.delete("unread", f"at_us < {since_us}")
        revisits.add_edition(session, edition)
        # These go last, because they are how we know that there is something left to do.
        for table in (CALLS_TABLE, TASKS_TABLE):
            store.delete(table, old)
    audit(store, "thinkmeter", "expire calls", before=since)


def _move_horizon(store: Store, settler: Settler, since: datetime) -> None:
    """A resend of a dropped span could not be told from a new one, so from here on they are refused."""
    before = horizons(store).get("horizon")
    origin = before.origin if before else uuid.uuid4().hex
    horizons(store).put("horizon", Horizon(since, store.zone.key, origin, settled_since(store)))
    store.detail_since = since
    time.sleep(REPLICAS_NOTICE_S if store.is_shared else 0)
    settler.catch_up()
    horizons(store).put("horizon", Horizon(since, store.zone.key, origin))


def _mark_tasks_that_go_on(session: Session, since_us: int) -> None:
    """Otherwise the rest of such a task would be taken for a new one."""
    session.run(
        f"""INSERT INTO task_minutes
        SELECT {ID_HASH}, {IDENTITY_HASH}, {EXPIRED}, 0, true
        FROM {TASKS_TABLE} FINAL
        WHERE started_us < {since_us} AND ended_us >= {since_us}"""
    )


def _needed(since_us: int) -> str:
    """The old spans without which later ones would settle differently, as in a rebuild."""
    crosses = f"HAVING min(started_us) < {since_us} AND max(started_us) >= {since_us}"
    work = "role NOT IN ('price', 'outcome')"
    return f"""started_us < {since_us} AND {work} AND (
        -- It may be the twin of a later report.
        ended_us >= {since_us}
        -- It may be the ancestor of a later span.
        OR ((role NOT IN {REPORT_ROLES} OR started_us >= {since_us - DAY_US})
            AND trace_id IN (SELECT trace_id FROM spans WHERE {work} GROUP BY trace_id {crosses}))
        -- Its result was fetched later.
        OR job IN (SELECT job FROM spans WHERE job != '' GROUP BY job {crosses})
        -- It shows that a task with later work had begun before.
        OR (trace_id, span_id) IN (
            SELECT argMin(trace_id, started_us), argMin(span_id, started_us)
            FROM (
                SELECT trace_id, span_id, started_us, {TASK} AS task FROM spans
                WHERE task_id != '' AND role IN ('call', 'sum', 'task', 'step')
                UNION ALL
                SELECT trace_id, span_id, started_us, {TASK} FROM {CALLS_TABLE} FINAL
                WHERE task_id != '' AND started_us >= {since_us})
            GROUP BY task {crosses}))"""
