"""Metrics, calls and tasks."""

from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from fastapi import Query as Parameter
from pydantic import Field

from thinkmeter.files import Section
from thinkmeter_analysis.quality.gaps import data_quality
from thinkmeter_analysis.tasks.audit import set_outcome
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.query.dimensions import DIMENSIONS, TIME_DIMENSIONS
from thinkmeter_schema.query.metrics import METRICS
from thinkmeter_schema.reads import listings
from thinkmeter_service.api.common import Asked, Running, Who, as_json

router = APIRouter(tags=["Figures"])
_PAGING = ("order", "limit", "cursor")


@router.get("/metrics")
def metrics(
    asked: Asked,
    metrics: Annotated[str, Parameter(description=f"Comma-separated: {', '.join(METRICS)}.")] = "",
    group_by: Annotated[str, Parameter(description=f"{', '.join([*TIME_DIMENSIONS, *DIMENSIONS])}, tag.NAME.")] = "",
    order: Annotated[str, Parameter(description="One of the metrics, to sort by, highest first.")] = "",
    limit: Annotated[int | None, Parameter(ge=1)] = None,
) -> Response:
    """Metrics by group. Any dimension is also a filter, such as `tenant=acme`; repeat it for several values."""
    query = asked.query("order", "limit")
    if order and order not in query.metrics:
        raise Invalid("order must be one of the metrics asked for")
    rows = asked.workspace().rows(query)
    if order:
        rows.sort(key=lambda row: (row[order] is not None, row[order]), reverse=True)
    return asked.reply({"rows": rows[:limit]})


@router.get("/calls")
def calls(
    asked: Asked,
    trace_id: str | None = None,
    task_id: str | None = None,
    order: Annotated[str, Parameter(description="started, cost or latency; highest first.")] = "started",
    limit: int = 100,
    cursor: Annotated[str | None, Parameter(description="The `next` of the page before.")] = None,
) -> Response:
    """A page of calls, newest first. Any dimension is also a filter."""
    query = asked.query("trace_id", "task_id", *_PAGING)
    store = asked.workspace().store
    return asked.reply(
        listings.list_calls(store, query, trace_id=trace_id, task_id=task_id, order=order, limit=limit, cursor=cursor)
    )


@router.get("/tasks")
def tasks(
    asked: Asked,
    search: Annotated[str, Parameter(description="A task id, or part of one.")] = "",
    outcome: str = "",
    order: Annotated[
        str, Parameter(description="started, cost, wasted, calls or duration; highest first.")
    ] = "started",
    limit: int = 100,
    cursor: str | None = None,
) -> Response:
    """A page of tasks, newest first. Any dimension is also a filter."""
    query = asked.query("search", "outcome", *_PAGING)
    store = asked.workspace().store
    return asked.reply(
        listings.list_tasks(store, query, search=search, outcome=outcome, order=order, limit=limit, cursor=cursor)
    )


class LateOutcome(Section):
    outcome: Literal["success", "failure", ""] = ""
    review: Literal["needed", "done", "none", ""] = ""
    score: float | None = Field(None, ge=-1e6, le=1e6)
    note: str = Field("", max_length=256)


@router.post("/tasks/{id:path}/outcome")
def outcome(service: Running, who: Who, request: Request, id: str, given: LateOutcome) -> Response:
    """Set a task's outcome, review state or score. What is left out stays as it was, and the history is kept."""
    if not (given.outcome or given.review or given.score is not None):
        raise Invalid("Give outcome, review or score")
    service.settler.catch_up()
    set_outcome(service.workspace, id, request.query_params, who, given.outcome, given.review, given.score, given.note)
    return as_json({})


@router.get("/tasks/{id:path}", responses={409: {"description": "Several tasks have this id; see `candidates`."}})
def task(asked: Asked, id: str) -> Response:
    """One task with its calls, steps and outcome history. Add `task_type`, `tenant` or `environment` if needed."""
    return asked.reply(listings.task_with_calls(asked.workspace().store, id, asked.request.query_params))


@router.get("/quality")
def quality(asked: Asked) -> Response:
    """Coverage by service and instrumentation, each gap with what to change, and spans rejected or dropped."""
    return asked.reply(data_quality(asked.workspace(), asked.query()))
