"""Policies, the advisor and the doctor."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Response
from fastapi import Query as Parameter

from thinkmeter_analysis.advice.advisor import DEFAULT_TARGET, advise
from thinkmeter_analysis.advice.doctor import diagnose
from thinkmeter_analysis.policies.comparison import estimates, policy_versions
from thinkmeter_schema.errors import Invalid, NotFound
from thinkmeter_schema.reads.listings import MAX_PAGE_ROWS, list_calls
from thinkmeter_schema.times import midnight
from thinkmeter_service.api.common import Asked

router = APIRouter(tags=["Policies and advice"])


@router.get("/policies")
def policies(asked: Asked) -> Response:
    """Each policy version used, and how it differs from the last. `conflict` marks a version with two contents."""
    return asked.reply({"rows": policy_versions(asked.workspace())})


@router.get("/comparison")
def comparison(asked: Asked, group_by: str = "") -> Response:
    """Success, score, cut-offs, latency and cost by group, each with its 95% interval and sample size."""
    query = asked.query()
    rows = [
        dict(zip(query.group_by, key, strict=True)) | {name: one and one._asdict() for name, one in found.items()}
        for key, found in estimates(asked.workspace(), query).items()
    ]
    return asked.reply({"rows": rows})


@router.get("/advice")
def advice(
    asked: Asked, target: Annotated[float, Parameter(description="The share that may be cut off.")] = DEFAULT_TARGET
) -> Response:
    """Caps, timeouts and levels for each task type, model and level. Without a range, from the last 30 days."""
    query, workspace = asked.query("target"), asked.workspace()
    if not (asked.start or asked.end or {"day", "month"} & asked.request.query_params.keys()):
        zone = workspace.store.zone
        today = datetime.now(UTC).astimezone(zone).date()
        query = query.between(midnight(today - timedelta(29), zone), midnight(today + timedelta(1), zone))
    return asked.reply(advise(workspace, query, target))


@router.get("/doctor")
def doctor(
    asked: Asked, task_id: str | None = None, trace_id: str | None = None, span_id: str | None = None
) -> Response:
    """The doctor's findings on the stored calls of a task or a trace."""
    if not (task_id or trace_id):
        raise Invalid("Give task_id or trace_id")
    query = asked.query("task_id", "trace_id", "span_id")
    calls = list_calls(asked.workspace().store, query, task_id=task_id, trace_id=trace_id, limit=MAX_PAGE_ROWS).rows
    if not (calls := [call for call in calls if span_id in (None, call["span_id"])]):
        raise NotFound("No such call is stored")
    return asked.reply(
        {"rows": [{"span_id": call["span_id"]} | vars(finding) for call in calls[::-1] for finding in diagnose(call)]}
    )
