"""Sums by local day, for the groupings that pages and reports ask for most."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, timedelta
from zoneinfo import ZoneInfo

from thinkmeter_schema.query.measures import BINS, SUMS
from thinkmeter_schema.rows import CALLS_TABLE, TASKS_TABLE
from thinkmeter_schema.store.connection import Session, literal
from thinkmeter_schema.times import microseconds, midnight, started_between


@dataclass(frozen=True)
class Rollup:
    name: str
    of: str
    """`calls`, `tasks` or a distribution."""
    dimensions: tuple[str, ...]

    @property
    def table(self) -> str:
        return _TABLES.get(self.of, "distributions")


_TABLES = {"calls": "call_totals", "tasks": "task_totals"}
TABLES = (*_TABLES.values(), "distributions")
_POLICY = ("environment", "service", "task_type", "policy", "policy_version", "level")
_MODEL = ("environment", "provider", "model", "level")
_PAYER = ("environment", "tenant", "team")
_ANY_CALL = (
    *("instrumentation", "team", "step", "provider", "account", "model", "tier", "effort", "thinking_level"),
    *("finish", "incomplete_reason", "waste", "cost_source", "operation"),
)
# Smallest first: a query uses the first that has all its dimensions. Changing this list takes a migration.
ROLLUPS = (
    Rollup("policy", "calls", (*_POLICY, "waste")),
    Rollup("model", "calls", ("environment", "team", "provider", "account", "model", "tier", "cost_source")),
    Rollup("detail", "calls", _POLICY + _ANY_CALL),
    Rollup("tenant_model", "calls", (*_PAYER, "provider", "model")),
    Rollup("tenant_task", "calls", (*_PAYER, "task_type")),
    Rollup("policy", "tasks", _POLICY),
    Rollup("detail", "tasks", (*_POLICY, "team", "provider", "model")),
    Rollup("tenant_task", "tasks", (*_PAYER, "task_type")),
    Rollup("latency_level", "latency", ("environment", "level")),
    Rollup("latency_model", "latency", _MODEL),
    Rollup("latency_policy", "latency", (*_POLICY, "team")),
    Rollup("first_token_level", "first_token", ("environment", "level")),
    Rollup("task_cost", "task_cost", ("environment", "task_type", "team")),
)


def covering(of: str, dimensions: Collection[str]) -> Rollup | None:
    return next((rollup for rollup in ROLLUPS if rollup.of == of and set(dimensions) <= set(rollup.dimensions)), None)


def local_day(zone: ZoneInfo) -> str:
    return f"toDate(toDateTime(intDiv(started_us, 1000000), {literal(zone.key)}))"


def columns(table: str) -> tuple[list[str], list[str]]:
    """The table's dimensions and sums."""
    rollups = [rollup for rollup in ROLLUPS if rollup.table == table]
    dimensions = list(dict.fromkeys(name for rollup in rollups for name in rollup.dimensions))
    return (dimensions, list(SUMS[rollups[0].of])) if rollups[0].of in SUMS else ([*dimensions, "bin"], ["count"])


def _totals(of: str, rows: str, zone: ZoneInfo) -> str:
    dimensions, _ = columns(_TABLES[of])
    rollups = [rollup for rollup in ROLLUPS if rollup.of == of]
    # grouping() has a bit set for each dimension that the row's set leaves out.
    masks = [int("".join(str(int(name not in rollup.dimensions)) for name in dimensions), 2) for rollup in rollups]
    names = ", ".join(dimensions)
    sets = ", ".join(f"(day, {', '.join(rollup.dimensions)})" for rollup in rollups)
    return (
        f"SELECT transform(grouping({names}), {masks}, {[rollup.name for rollup in rollups]}, ''), "
        f"{local_day(zone)} AS day, {names}, {', '.join(SUMS[of].values())} FROM {rows} GROUP BY GROUPING SETS ({sets})"
    )


def _distributions(rows: dict[str, str], zone: ZoneInfo) -> str:
    dimensions, _ = columns("distributions")
    selects = []
    for rollup in ROLLUPS:
        if rollup.of in BINS and BINS[rollup.of][0] in rows:
            table, bin_sql = BINS[rollup.of]
            values = ", ".join(name if name in rollup.dimensions else "''" for name in dimensions[:-1])
            selects.append(
                f"SELECT '{rollup.name}', {local_day(zone)} AS day, {values}, {bin_sql} AS bin, sum(sign) "
                f"FROM {rows[table]} WHERE bin > 0 GROUP BY day, bin, {', '.join(rollup.dimensions)}"
            )
    return " UNION ALL ".join(selects)


def additions(zone: ZoneInfo, calls: str | None, tasks: str | None, *, replacing: date | None = None) -> list[str]:
    """Statements that add signed rows of calls and tasks, and take back all that was held for the day `replacing`."""
    rows = {of: source for of, source in (("calls", calls), ("tasks", tasks)) if source}
    selects = {_TABLES[of]: _totals(of, source, zone) for of, source in rows.items()}
    if rows:
        selects["distributions"] = _distributions(rows, zone)
    statements = []
    for table, select in selects.items():
        dimensions, sums = columns(table)
        keys = ", ".join(["rollup", "day", *dimensions])
        if replacing is not None:
            negated = ", ".join(f"-{name}" for name in sums)
            select += f" UNION ALL SELECT {keys}, {negated} FROM {table} WHERE day = {literal(replacing)}"
        statements.append(f"INSERT INTO {table} ({keys}, {', '.join(sums)}) {select}")
    return statements


def recount(zone: ZoneInfo, day: date) -> list[str]:
    """Statements that make a day's rollups agree with its calls and tasks."""
    within = started_between(microseconds(midnight(day, zone)), microseconds(midnight(day + timedelta(1), zone)))
    calls, tasks = (f"(SELECT * FROM {table} WHERE {within})" for table in (CALLS_TABLE, TASKS_TABLE))
    return additions(zone, calls, tasks, replacing=day)


def all_days(session: Session, zone: ZoneInfo) -> list[date]:
    selects = [f"SELECT {local_day(zone)} FROM {table}" for table in (CALLS_TABLE, TASKS_TABLE)]
    selects += [f"SELECT day FROM {table}" for table in TABLES]
    return sorted(date.fromisoformat(day) for (day,) in session.rows(" UNION DISTINCT ".join(selects)))
