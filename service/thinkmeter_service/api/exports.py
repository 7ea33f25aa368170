"""Files of calls, tasks and metrics, and the FOCUS export."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Literal

from fastapi import APIRouter, Response

from thinkmeter_analysis.finance import focus
from thinkmeter_analysis.tabular import sheets
from thinkmeter_analysis.tasks.audit import audit_record
from thinkmeter_schema.query.metrics import METRICS, Row
from thinkmeter_schema.reads import listings
from thinkmeter_schema.reads.presenting import present, presented_columns, to_json
from thinkmeter_schema.store.connection import literal
from thinkmeter_service.api.common import Asked, download

router = APIRouter(tags=["Exports"])
Format = Literal["csv", "xlsx", "parquet"]
_TYPES = {"count": int, "tokens": int, "usd": Decimal}


@router.get("/exports/focus/{month}")
def export_focus(asked: Asked, month: str) -> Response:
    """A local month as FinOps FOCUS 1.2 CSV. Any dimension is also a filter."""
    rows = list(focus.focus_rows(asked.workspace(), month, replace(asked.query(), with_replay=True)))
    return download(
        f"focus-{month}.csv", sheets.MEDIA_TYPES["csv"], sheets.to_csv(focus.COLUMNS, [rows], for_spreadsheets=False)
    )


@router.get("/exports/metrics")
def export_metrics(asked: Asked, format: Format = "csv") -> Response:
    """The answer of /metrics, with the same parameters, as a file."""
    query = asked.query("format")
    rows = asked.workspace().rows(query)
    columns = dict.fromkeys(query.group_by, str) | {
        name: _TYPES.get(METRICS[name].unit, float) for name in query.metrics
    }
    return download(f"metrics.{format}", sheets.MEDIA_TYPES[format], sheets.write(format, columns, [rows]))


@router.get("/exports/task")
def export_task(asked: Asked, id: str) -> Response:
    """One task's audit record: its calls, the arithmetic of each cost, and its outcome's history."""
    record = audit_record(asked.workspace(), id, asked.request.query_params)
    return download(f"task-{id}.json", "application/json", iter([to_json(record)]))


@router.get("/exports/{table}")
def export_rows(
    asked: Asked,
    table: Literal["calls", "tasks"],
    format: Format = "csv",
    search: str = "",
    outcome: str = "",
    task_id: str = "",
) -> Response:
    """Every call or task of a range, oldest first and streamed. Any dimension is also a filter."""
    query, store = asked.query("format", "search", "outcome", "task_id"), asked.workspace().store
    condition = listings.task_condition(store, search, outcome) if table == "tasks" else "true"
    condition += f" AND task_id = {literal(task_id)}" if task_id else ""

    def lots() -> Iterator[list[Row]]:
        for lot in listings.stored_rows(store, table, query, "*", condition):
            yield [present(row) for row in lot]

    columns = presented_columns(store, table)
    return download(f"{table}.{format}", sheets.MEDIA_TYPES[format], sheets.write(format, columns, lots()))
