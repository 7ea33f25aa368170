"""Single calls and tasks."""

import logging
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi import Query as Parameter
from pydantic import Field

from thinkmeter.files import Section
from thinkmeter_analysis.tasks.outcomes import set_outcome, task_once_delivered
from thinkmeter_analysis.tasks.why import CostExplanation, explain_cost
from thinkmeter_schema.errors import Invalid, Unavailable
from thinkmeter_schema.names import clean_name
from thinkmeter_schema.reads.calls import CALL_ORDERS, call_list
from thinkmeter_schema.reads.paging import Page
from thinkmeter_schema.reads.presenting import plain
from thinkmeter_schema.reads.search import SearchResult, find_by_id
from thinkmeter_schema.reads.sources import Wanted
from thinkmeter_schema.reads.task_detail import TaskContents, task_contents
from thinkmeter_schema.reads.task_lists import TASK_ORDERS, task_list
from thinkmeter_schema.reads.tasks import find_task
from thinkmeter_schema.rows import Call, Task
from thinkmeter_service.access.scoped_routes import scope_aware
from thinkmeter_service.api.common import CurrentService, QueryParameters, Who, as_json
from thinkmeter_service.api.schemas import Caveats, Problem, answers

logger = logging.getLogger(__name__)
router = APIRouter(tags=["Calls and tasks"])
_PAGING = ("limit", "cursor")
Cursor = Annotated[str | None, Parameter(description="The `next` of the page before.")]


class Candidates(msgspec.Struct):
    detail: str
    candidates: list[Task]


AMBIGUOUS = answers(Candidates, status=409, about="Several tasks have this id")


@dataclass
class _ListParameters:
    """How a list of calls or tasks is sorted and searched."""

    order: Annotated[
        str, Parameter(description=f"For calls: {', '.join(CALL_ORDERS)}. For tasks: {', '.join(TASK_ORDERS)}.")
    ] = ""
    direction: Annotated[
        Literal["up", "down", ""], Parameter(description="`down`, the default for an order, is highest first.")
    ] = ""
    search: Annotated[str, Parameter(description="Words of the task id or the names, in any letter case.")] = ""

    def wanted(self, usual_direction: str) -> Wanted:
        """`usual_direction` is by start, for a request that names no order and no direction."""
        direction = self.direction or ("down" if self.order else usual_direction)
        return Wanted(self.order or "started", direction == "down", self.search)


ListParameters = Annotated[_ListParameters, Depends()]
LIST_PARAMETERS = ("order", "direction", "search")
ReviewState = Annotated[str, Parameter(description="`needed`, which is the review queue, `done` or `none`.")]


@router.get("/calls", responses=answers(Page[Call], Caveats))
@scope_aware
def calls(
    parameters: QueryParameters,
    listed: ListParameters,
    trace_id: str | None = None,
    task_id: str | None = None,
    limit: int = 100,
    cursor: Cursor = None,
) -> Response:
    """A page of calls, newest first. Any dimension is also a filter."""
    query = parameters.query("trace_id", "task_id", *LIST_PARAMETERS, *_PAGING)
    found = call_list(parameters.workspace().reader, query, trace_id=trace_id, task_id=task_id)
    return parameters.reply(found.page(replace(listed.wanted("down"), cursor=cursor, limit=limit)))


@router.get("/tasks", responses=answers(Page[Task], Caveats))
@scope_aware
def tasks(
    parameters: QueryParameters,
    listed: ListParameters,
    outcome: str = "",
    review: ReviewState = "",
    limit: int = 100,
    cursor: Cursor = None,
) -> Response:
    """A page of tasks, newest first. Any dimension is also a filter, which a task passes by any of its calls."""
    query = parameters.query("outcome", "review", *LIST_PARAMETERS, *_PAGING)
    found = task_list(parameters.workspace().reader, query, outcome=outcome, review=review)
    return parameters.reply(found.page(replace(listed.wanted("down"), cursor=cursor, limit=limit)))


class LateOutcome(Section):
    outcome: Literal["success", "failure", ""] = ""
    review: Literal["needed", "done", "none", ""] = ""
    score: float | None = Field(None, ge=-1e6, le=1e6)
    note: str = Field("", max_length=256)


class OutcomeRecorded(msgspec.Struct):
    is_repeat: bool
    """The same caller had already said this, so the history has no new entry."""


@router.post(
    "/tasks/{id:path}/outcome",
    responses=answers(OutcomeRecorded) | answers(Problem, status=409, about="Several tasks have this id"),
)
def outcome(service: CurrentService, who: Who, request: Request, id: str, given: LateOutcome) -> Response:
    """Set a task's outcome, review state or score. What is left out stays as it was, and the history is kept."""
    if not (given.outcome or given.review or given.score is not None):
        raise Invalid("Give outcome, review or score")
    try:
        found = task_once_delivered(service.reader, service.store.erased.in_text(id), request.query_params)
        is_new = set_outcome(
            service.store,
            service.reader,
            found,
            by=clean_name(who),
            outcome=given.outcome,
            review=given.review,
            score=given.score,
            note=clean_name(given.note),
        )
    except Unavailable as error:
        # An ingest token may call this route, and the store's own message can quote stored names.
        logger.warning("An outcome could not be set: %s", error)
        raise Unavailable("The outcome cannot be stored now. The service's log has the cause") from None
    return as_json(OutcomeRecorded(is_repeat=not is_new))


class Explained(msgspec.Struct):
    why: CostExplanation


@router.get("/tasks/{id:path}", responses=answers(Task, Explained, TaskContents, Caveats) | AMBIGUOUS)
@scope_aware
def task(parameters: QueryParameters, id: str, cursor: Cursor = None) -> Response:
    """One task and why it cost what it did, with up to 10,000 each of its calls, steps and outcome history.

    `next` leads to any more. Add `task_type`, `tenant` or `environment` if several tasks have this id.
    """
    reader = parameters.workspace().reader
    found = find_task(reader, id, parameters.request.query_params)
    why = Explained(explain_cost(reader, found))
    return parameters.reply(plain(found) | plain(why) | plain(task_contents(reader, found, cursor)))


@router.get("/search", responses=answers(Caveats, SearchResult))
@scope_aware
def search_ids(
    parameters: QueryParameters,
    q: Annotated[str, Parameter(description="A task id or part of one, or a whole trace, span or response id.")],
) -> Response:
    """Up to 100 tasks, or calls that have no task, of any age. Letter case and spaces do not matter."""
    return parameters.reply(find_by_id(parameters.workspace().reader, q))
