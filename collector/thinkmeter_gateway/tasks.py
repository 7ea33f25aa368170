"""A request's part in its task. The gateway keeps nothing of a task between requests, so any replica can take any."""

from collections.abc import Mapping
from typing import Annotated, Literal
from urllib.parse import quote

import msgspec

from thinkmeter.call import Call
from thinkmeter.delivery.record import new_trace_id
from thinkmeter.gateway_marks import FOR_THE_TASK, INSTRUMENTATION
from thinkmeter.policies import Policy
from thinkmeter.scope import Scope
from thinkmeter.tasks import policy_labels, send_outcome
from thinkmeter.vocabulary import NAME_OF
from thinkmeter_gateway.labels import Labels
from thinkmeter_gateway.rejections import Rejection

TASK_TYPE, TASK_ID = NAME_OF["task_type"], NAME_OF["task_id"]
_DEFAULT_TYPE = "request"


class TaskPart:
    def __init__(self, labels: Labels) -> None:
        self.labels, self.stamp = labels, dict(labels.stamp)
        self.policy: Policy | None = None
        self._trace_id = labels.trace_id or new_trace_id()
        self._outcome = labels.outcome
        if TASK_TYPE in self.stamp or TASK_ID in self.stamp or labels.outcome:
            self.stamp.setdefault(TASK_TYPE, _DEFAULT_TYPE)
            if TASK_ID not in self.stamp:
                # Nothing else can join this task, so it ends here.
                self.stamp[TASK_ID], self._outcome = f"{new_trace_id():032x}", labels.outcome or "success"

    def follow(self, policy: Policy) -> None:
        self.policy = policy
        self.stamp |= policy_labels(policy)

    def scope(self) -> Scope:
        check_policy = self.policy.check if self.policy else None
        return Scope(
            self.stamp, self._trace_id, self.labels.parent_id, check_policy=check_policy, after_call=self._after_call
        )

    def headers_for_library(self) -> dict[str, str]:
        """An application that runs the library reports its task itself."""
        values = {"tenant": self.stamp.get(NAME_OF["tenant"]), "review": self._review()}
        return {header: quote(value) for header, name in FOR_THE_TASK.items() if (value := values[name])}

    def _review(self) -> str | None:
        return "needed" if self.policy and self.policy.require_human_review else None

    def refused(self) -> None:
        if self._outcome and TASK_ID in self.labels.stamp:
            self._report("failure")

    def _after_call(self, call: Call) -> None:
        """The header was written before the answer came, so `success` holds only if the call went well."""
        outcome = self._outcome
        if outcome == "success" and call.finish == "pending":
            outcome = None
        elif outcome == "success" and (call.finish != "completed" or call.has_output is False):
            outcome = "failure"
        if outcome or self._review():
            self._report(outcome)

    def _report(self, outcome: str | None) -> None:
        definition = self.policy.definition if self.policy else None
        result = {"outcome": outcome, "review": self._review(), "policy_definition": definition}
        _send(self.stamp, result, self._trace_id, self.labels.parent_id)


class _LateOutcome(msgspec.Struct, forbid_unknown_fields=True):
    outcome: Literal["success", "failure", ""] | None = None
    review: Literal["needed", "done", "none", ""] | None = None
    score: Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)] | None = None
    note: Annotated[str, msgspec.Meta(max_length=256)] | None = None


def set_late_outcome(task_id: str, labels: Labels, body: bytes) -> None:
    """It goes through the spool like the task's calls, so it cannot be lost, or come too soon. Raises a Rejection."""
    try:
        given = msgspec.json.decode(body, type=_LateOutcome)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Rejection(400, "bad_outcome", f"the outcome cannot be read ({error})") from None
    if not (given.outcome or given.review or given.score is not None):
        raise Rejection(400, "bad_outcome", "give outcome, review or score")
    if TASK_TYPE not in labels.stamp:
        raise Rejection(400, "bad_outcome", "send Thinkmeter-Task-Type, and any Thinkmeter-Tenant, as with the calls")
    result = {"outcome": given.outcome, "review": given.review, "score": given.score, "outcome_note": given.note}
    _send(labels.stamp | {TASK_ID: task_id}, result, new_trace_id(), 0)


def _send(stamp: Mapping[str, str], result: Mapping[str, object], trace_id: int, parent_id: int) -> None:
    """An outcome makes no task by itself. So none is left empty where the application's own report names another."""
    send_outcome(stamp, {NAME_OF[name]: value for name, value in result.items()}, trace_id, parent_id, INSTRUMENTATION)
