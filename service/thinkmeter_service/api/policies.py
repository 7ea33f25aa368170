"""Policy versions, and how they compare."""

import msgspec
from fastapi import APIRouter, Response

from thinkmeter_analysis.policies.comparison import PolicyVersion, estimates, policy_versions
from thinkmeter_service.api.common import QueryParameters
from thinkmeter_service.api.schemas import Caveats, Rows, answers

router = APIRouter(tags=["Policies and advice"])


class Interval(msgspec.Struct):
    """A value with its 95% interval and sample size. `high` is null if too few values lie beyond it."""

    value: float
    low: float
    high: float | None
    size: int


@router.get("/policies", responses=answers(Rows[PolicyVersion], Caveats))
def policies(parameters: QueryParameters) -> Response:
    """Each policy version used, and how it differs from the last. `conflict` marks a version with two contents."""
    return parameters.reply(Rows(policy_versions(parameters.workspace())))


@router.get("/comparison", responses=answers(Rows[dict[str, str | Interval | None]], Caveats))
def comparison(parameters: QueryParameters, group_by: str = "") -> Response:
    """Success, score, cut-offs, latency and cost by group, each with its 95% interval and sample size."""
    query = parameters.query()
    rows = [
        dict(zip(query.group_by, key, strict=True))
        | {name: one and Interval(**one._asdict()) for name, one in found.items()}
        for key, found in estimates(parameters.workspace(query), query).items()
    ]
    return parameters.reply(Rows(rows))
