"""Call the user's function under a policy: one deadline, one spending limit, and the fallback steps."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from thinkmeter import delivery, limits
from thinkmeter.call import Call
from thinkmeter.context import current_scope, using
from thinkmeter.errors import PolicyError, Refused
from thinkmeter.policies.rules import Rules
from thinkmeter.policies.spending import bound_usd, cost_usd, total_usd
from thinkmeter.scope import Scope
from thinkmeter.tasks import Task
from thinkmeter.vocabulary import NAME_OF

if TYPE_CHECKING:
    from thinkmeter.pricing import PriceBook

Value = TypeVar("Value")
PolicyType = TypeVar("PolicyType", bound=Rules)
# While a step for timeouts remains, an attempt gets this share of the time left, so that the step has some too.
SHARE_OF_TIME_LEFT = 0.6
# The SDK's own timeout comes a little before ours, so that the call is recorded as timed out and not as cancelled.
SDK_SHARE = 0.95


@dataclass
class Result(Generic[Value]):
    value: Value | None = None
    """What the last attempt that returned gave. Unless `ok`, it is cut off or empty."""
    failure: str | None = None
    """`timeout`, `incomplete`, `empty` or `max_cost`."""
    needs_review: bool = False
    attempts: int = 0
    task_id: str = ""
    calls: list[Call] = field(default_factory=list, repr=False)
    prices: "PriceBook | None" = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        return self.failure is None

    @property
    def cost_usd(self) -> Decimal | None:
        """None if a call's cost is unknown."""
        return total_usd([cost_usd(call, self.prices) for call in self.calls])


class Stopped(BaseException):
    """Raised in place of sending a call. Not an Exception, so that an SDK does not take it for a reason to retry."""


def within_budget(policy: PolicyType) -> PolicyType:
    """The policy, or its step down if a budget of the current task calls for that."""
    if policy.step_down is None:
        return policy
    scope = current_scope() or Scope({NAME_OF["task_type"]: policy.type_of_its_tasks})
    return policy.stepped_down() if limits.steps_down(scope) else policy


async def within_budget_async(policy: PolicyType) -> PolicyType:
    """The same, on a thread if it may have to wait for the service."""
    return await asyncio.to_thread(within_budget, policy) if policy.step_down and limits.may_apply() else policy


def trouble_with(call: Call) -> str | None:
    finish = call.finish
    if finish in ("completed", "incomplete") and call.has_output is False:
        return "empty"
    return finish if finish in ("timeout", "incomplete") else None


def _request(call: Call) -> tuple[object, ...]:
    return call.request_model, call.effort, call.thinking_level, call.budget_tokens, call.max_output_tokens


class _Attempt(Generic[PolicyType]):
    def __init__(self, run: "_Run[PolicyType, Any]", policy: PolicyType, limit_s: float | None) -> None:
        self.policy = policy.changed(timeout_ms=max(1, int(limit_s * SDK_SHARE * 1000))) if limit_s else policy
        self.limit_s = limit_s
        self.on_timeout: Callable[[], object] = lambda: None
        self.calls: list[Call] = []
        self.stopped_for: str | None = None
        self._run, self._number = run, run.result.attempts

    def watched(self) -> AbstractContextManager[None]:
        return using(replace(self._run.scope, before_call=self._before_call, after_call=self._after_call))

    def _before_call(self, call: Call) -> None:
        run = self._run
        if not self.stopped_for and _request(call) in run.failed_requests:
            self.stopped_for = "repeat"
        limit = run.policy.max_cost_usd
        if not self.stopped_for and limit is not None and run.result.calls:
            bound = bound_usd(run.result.calls, run.result.prices, call)
            self.stopped_for = "max_cost" if bound is None or bound > limit else None
        if self.stopped_for:
            raise Stopped
        call.attempt += self._number
        if run.scope.before_call:
            run.scope.before_call(call)

    def _after_call(self, call: Call) -> None:
        # An attempt is judged by its answers, and not by the embeddings or images around them.
        if call.generates_text or call.finish == "timeout":
            self.calls.append(call)
        self._run.result.calls.append(call)
        if self._run.scope.after_call:
            self._run.scope.after_call(call)
        if call.finish == "timeout":
            # Otherwise the SDK would wait and send the same request again.
            self.stopped_for = self.stopped_for or "timeout"
            self.on_timeout()


class _Run(Generic[PolicyType, Value]):
    """The decisions, which the sync and the async runner share."""

    def __init__(self, policy: PolicyType, prices: "PriceBook | None", task: Task) -> None:
        if not delivery.is_started():
            raise PolicyError("Call thinkmeter.instrument() first: the runner judges attempts by the calls it records")
        # A step down was decided before, once, so that an attempt's parameters are those that the runner counts on.
        self.policy, self._task = policy.changed(step_down=None) if policy.step_down else policy, task
        self.scope = current_scope() or Scope({})
        self.result: Result[Value] = Result(task_id=task.id, prices=prices, needs_review=policy.require_human_review)
        self.failed_requests: set[tuple[object, ...]] = set()
        self._deadline = time.monotonic() + policy.timeout_ms / 1000 if policy.timeout_ms else None

    def attempts(self) -> Iterator[_Attempt[PolicyType]]:
        result, policy, steps = self.result, self.policy, list(self.policy.fallback)
        while True:
            left_s = None if self._deadline is None else self._deadline - time.monotonic()
            if (left_s is None or left_s > 0) and result.failure != "max_cost":
                may_retry = any("timeout" in step.on and not step.human_review for step in steps)
                yield _Attempt(self, policy, left_s * SHARE_OF_TIME_LEFT if left_s and may_retry else left_s)
            if result.ok:
                self._task.succeed()
                return
            while steps and result.failure not in steps[0].on and result.failure != "max_cost":
                steps.pop(0)
            if not steps or steps[0].human_review:
                break
            policy = policy.changed(**steps.pop(0).changes)
        self._task.fail(result.failure)
        if steps:
            result.needs_review = True
            self._task.needs_review()

    def conclude(self, attempt: _Attempt[PolicyType], returned: list[Value], error: BaseException | None) -> None:
        """With neither a value nor an error, the attempt ran out of time."""
        result = self.result
        if attempt.stopped_for == "repeat" and not attempt.calls:
            return
        trouble = trouble_with(attempt.calls[-1]) if attempt.calls else None
        if attempt.stopped_for == "max_cost":
            trouble = "max_cost"
        elif attempt.stopped_for == "repeat":
            trouble = result.failure
        elif attempt.stopped_for or not (returned or error):
            trouble = attempt.stopped_for = "timeout"
        # An SDK raises over a cut-off structured answer. Any other exception is the application's own business.
        is_its_own = trouble is None or isinstance(error, Refused) or not isinstance(error, Exception | Stopped)
        if error is not None and is_its_own:
            raise error
        result.failure = trouble
        result.attempts += bool(attempt.calls) or trouble != "max_cost"
        result.value = returned[0] if returned else result.value
        if trouble and attempt.calls:
            self.failed_requests.add(_request(attempt.calls[-1]))


def _task_for(policy: Rules, given: dict[str, Any]) -> Task:
    return Task(given.pop("task_type", None) or policy.type_of_its_tasks, policy=policy, **given)


def run(
    policy: PolicyType, function: Callable[[PolicyType], Value], prices: "PriceBook | None", task: dict[str, Any]
) -> Result[Value]:
    with _task_for(policy, task) as running:
        state: _Run[PolicyType, Value] = _Run(within_budget(policy), prices, running)
        for attempt in state.attempts():
            state.conclude(attempt, *_call(attempt, function))
        return state.result


def _call(
    attempt: _Attempt[PolicyType], function: Callable[[PolicyType], Value]
) -> tuple[list[Value], BaseException | None]:
    returned: list[Value] = []
    raised: list[BaseException] = []
    over = threading.Event()

    def work() -> None:
        try:
            with attempt.watched():
                returned.append(function(attempt.policy))
        except BaseException as error:
            raised.append(error)
        over.set()

    if attempt.limit_s is None:
        work()
    else:
        # Python cannot interrupt a blocked call, so a deadline takes a thread to walk away from.
        attempt.on_timeout = over.set
        threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
        over.wait(attempt.limit_s)
    return returned[:], raised[0] if raised else None


async def run_async(
    policy: PolicyType,
    function: Callable[[PolicyType], Awaitable[Value]],
    prices: "PriceBook | None",
    task: dict[str, Any],
) -> Result[Value]:
    with _task_for(policy, task) as running:
        state: _Run[PolicyType, Value] = _Run(await within_budget_async(policy), prices, running)
        for attempt in state.attempts():
            state.conclude(attempt, *await _call_async(attempt, function))
        return state.result


async def _call_async(
    attempt: _Attempt[PolicyType], function: Callable[[PolicyType], Awaitable[Value]]
) -> tuple[list[Value], BaseException | None]:
    loop, deadline = asyncio.get_running_loop(), asyncio.timeout(attempt.limit_s)

    def expire() -> None:
        with suppress(RuntimeError):  # The attempt has ended in the meantime.
            deadline.reschedule(loop.time())

    attempt.on_timeout = lambda: loop.call_soon_threadsafe(expire)
    try:
        async with deadline:
            with attempt.watched():
                return [await function(attempt.policy)], None
    except (Exception, Stopped) as error:
        return [], None if deadline.expired() else error
