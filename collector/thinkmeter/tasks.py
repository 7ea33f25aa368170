"""Business tasks, the steps inside them, and their outcomes."""

import functools
import inspect
import math
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import AbstractContextManager, suppress
from copy import copy
from typing import Any, Literal, Protocol, Self, TypeVar, cast, get_args

from opentelemetry import trace

from thinkmeter import baggage, delivery, processor
from thinkmeter.call import Call
from thinkmeter.context import Block, Work, current_scope, parent_ids, using
from thinkmeter.delivery import application
from thinkmeter.delivery.record import Record, as_text, new_span_id, new_trace_id
from thinkmeter.faults import contained, warn
from thinkmeter.scope import REPLAY, Life, Scope
from thinkmeter.streams import async_generators_under, finish_later, generator_under
from thinkmeter.vocabulary import NAME_OF, TAG_PREFIX

Function = TypeVar("Function", bound=Callable[..., Any])
Outcome = Literal["success", "failure"]
Review = Literal["needed", "done", "none"]
_TENANT, _ENVIRONMENT, _POLICY = NAME_OF["tenant"], NAME_OF["environment"], NAME_OF["policy"]
CANARY_BUCKET_TAG = "canary_bucket"


class TaskPolicy(Protocol):
    """What a task needs of a `Policy`."""

    @property
    def id(self) -> str: ...
    @property
    def version(self) -> str: ...
    @property
    def definition(self) -> str: ...
    @property
    def require_human_review(self) -> bool: ...
    @property
    def canary_bucket(self) -> int | None: ...
    def check(self, call: Call) -> None: ...


def _named(**fields: object) -> dict[str, str]:
    texts = {NAME_OF[field]: as_text(value) for field, value in fields.items() if value is not None}
    return {name: text for name, text in texts.items() if text}


def policy_labels(policy: TaskPolicy) -> dict[str, str]:
    labels = _named(policy=policy.id, policy_version=policy.version)
    if policy.canary_bucket is not None:
        labels[TAG_PREFIX + CANARY_BUCKET_TAG] = str(policy.canary_bucket)
    return labels


def _as_score(score: Any) -> float | None:
    """A score that is no number is left out, so that the rest of the task is stored."""
    if score is None:
        return None
    with suppress(Exception):
        if math.isfinite(number := float(score)):
            return number
    warn("Thinkmeter left out a score of type %s, which is not a finite number", type(score).__name__)
    return None


class Task:
    """One piece of business work. Use it as a context manager or a decorator.

    Inside another task it is a step of that one, unless it names another tenant or environment.
    """

    def __init__(
        self,
        task_type: str,
        *,
        id: object = None,
        tenant: object = None,
        team: object = None,
        user: object = None,
        policy: str | TaskPolicy | None = None,
        policy_version: object = None,
        tags: Mapping[str, object] | None = None,
        environment: str | None = None,
    ) -> None:
        if inspect.isfunction(task_type):
            raise TypeError('A task needs a type: write @task("name"), not @task')
        self.type = as_text(task_type)
        self.id = "" if id is None else as_text(id)
        self._policy = None if isinstance(policy, str) else policy
        self._owner = _named(tenant=tenant, environment=environment)
        self._labels = _named(team=team, user=user)
        self._labels.update({TAG_PREFIX + as_text(name): as_text(value) for name, value in (tags or {}).items()})
        self._labels.update(
            policy_labels(self._policy) if self._policy else _named(policy=policy, policy_version=policy_version)
        )
        self._given_id = self.id
        self._result: dict[str, object] = {}
        self._record: Record | None = None

    @property
    def has_outcome(self) -> bool:
        return NAME_OF["outcome"] in self._result

    def succeed(self, *, score: float | None = None) -> None:
        self._set(outcome="success", outcome_note=None, score=_as_score(score))

    def fail(self, reason: str | None = None, *, score: float | None = None) -> None:
        """`reason` is stored: make it a label of your own, not the model's text."""
        self._set(outcome="failure", outcome_note=None if reason is None else as_text(reason), score=_as_score(score))

    def needs_review(self) -> None:
        self._set(review="needed")

    def _set(self, **fields: object) -> None:
        result = {NAME_OF[field]: value for field, value in fields.items()}
        self._result.update(result)
        if self._record is not None and self._record.ended_ns and not self._is_step:
            send_outcome({**self._scope.stamp, **self._scope.from_gateway}, result)

    def _is_step_of(self, outer: Scope) -> bool:
        theirs = {_ENVIRONMENT: application.resource()[application.ENVIRONMENT], **outer.stamp}
        # Production code that is being replayed still names its customers.
        return theirs[_ENVIRONMENT] == REPLAY or all(theirs.get(name) == value for name, value in self._owner.items())

    def _stamp(self, outer: Scope | None) -> dict[str, str]:
        if outer is not None and self._is_step:
            stamp = {**outer.stamp, **_named(step=self.type)}
            if _POLICY in self._labels:
                stamp.pop(NAME_OF["policy_version"], None)
                stamp.pop(TAG_PREFIX + CANARY_BUCKET_TAG, None)
            return stamp | self._labels
        # The outer task's user, team and tags could be another customer's.
        inherited = {name: outer.stamp[name] for name in (_TENANT, _ENVIRONMENT) if outer and name in outer.stamp}
        identity = _named(task_type=self.type, task_id=self._given_id or f"{new_trace_id():032x}")
        return inherited | self._owner | identity | self._labels

    def _begin(self, outer: Scope | None) -> Scope:
        with contained:
            processor.attach_to_application()
        trace_id, parent_id = parent_ids(outer)
        self._is_step = outer is not None and self._is_step_of(outer)
        # The task of another service has no span here, and its end cannot be seen.
        self._shares_life = self._is_step and outer is not None and outer.span_id != 0
        stamp = self._stamp(outer)
        self.id = stamp[NAME_OF["task_id"]]
        self._result = {}
        self._record = Record(trace_id or new_trace_id(), new_span_id(), parent_id, self.type, time.time_ns())
        check_policy: Callable[[Call], None] | None = self._policy.check if self._policy else None
        if outer and self._is_step and _POLICY not in self._labels:
            check_policy = outer.check_policy
        self._scope = Scope(
            stamp,
            self._record.trace_id,
            self._record.span_id,
            outer_span_id=trace.get_current_span().get_span_context().span_id,
            life=outer.life if outer and self._shares_life else Life(),
            check_policy=check_policy,
            before_call=outer.before_call if outer else None,
            after_call=outer.after_call if outer else None,
            from_gateway=outer.from_gateway if outer and self._is_step else {},
        )
        if self._policy and self._policy.require_human_review:
            self.needs_review()
        return self._scope

    def _end(self, error: BaseException | None) -> None:
        if (record := self._record) is None:
            return
        record.ended_ns = time.time_ns()
        with contained:
            kind = "step" if self._is_step else "task"
            attributes = record.attributes = {**self._scope.stamp, **self._scope.from_gateway, **self._result}
            attributes[NAME_OF["kind"]] = kind
            if self._policy:
                attributes[NAME_OF["policy_definition"]] = self._policy.definition
            clean_exit = isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code)
            if error is not None and not clean_exit:
                record.failed = True
                attributes[NAME_OF["error_type"]] = type(error).__name__
            delivery.send(record)
            if not self._shares_life:
                self._scope.life.end()

    def __enter__(self) -> Self:
        self._block: Block | None = None
        with contained:
            block = Block(self._begin(current_scope()))
            block.__enter__()
            self._block = block
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with contained:
            if self._block is not None:
                self._block.__exit__()
        self._end(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def as_work(self, outer: Scope | None) -> Work:
        """Begin the task without making it current. It ends when the work does."""
        with contained:
            return Work(self._begin(outer), self._end)
        return Work(None, lambda error: None)

    def __call__(self, function: Function) -> Function:
        """Run each call of `function` as a task of its own, which lasts to the end of any stream that it returns."""

        def begin() -> Work:
            return copy(self).as_work(current_scope())

        def plain(*args: Any, **kwargs: Any) -> Any:
            work = begin()
            with work:
                result = function(*args, **kwargs)
            return finish_later(result, work)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            work = begin()
            with work:
                result = await function(*args, **kwargs)
            return finish_later(result, work)

        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from generator_under(function(*args, **kwargs), begin()))

        # Frameworks look at what kind of function they are given, so the wrapper is of the same kind.
        wrapper: Callable[..., Any] = plain
        if inspect.iscoroutinefunction(function):
            wrapper = coroutine
        elif inspect.isgeneratorfunction(function):
            wrapper = generator
        elif inspect.isasyncgenfunction(function):
            wrapper = async_generators_under(lambda *args, **kwargs: (function(*args, **kwargs), begin()))
        return cast(Function, functools.wraps(function)(wrapper))


task = Task


def task_headers() -> dict[str, str]:
    """Headers that carry the current task, with its tenant and user, to another of your services."""
    scope = current_scope()
    return {"baggage": baggage.write_header(scope)} if scope else {}


def continue_task(headers: Mapping[str, str | bytes] | None) -> AbstractContextManager[None]:
    """Put the calls in this block under the task that the `baggage` header names. The caller is believed."""
    scope = None
    with contained:
        scope = baggage.read_header(baggage.header_in((headers or {}).items()))
    return using(scope)


def set_outcome(
    task_type: str,
    *,
    id: object,
    tenant: object = None,
    environment: str | None = None,
    outcome: Outcome | None = None,
    review: Review | None = None,
    score: float | None = None,
    note: str | None = None,
) -> None:
    """Set a task's outcome, review state or quality score after it has ended. Name the task as `task()` did."""
    if outcome not in (None, *get_args(Outcome)) or review not in (None, *get_args(Review)):
        raise ValueError(f"outcome must be one of {get_args(Outcome)} and review one of {get_args(Review)}")
    send_outcome(
        _named(task_type=task_type, task_id=id, tenant=tenant, environment=environment),
        {**_named(outcome=outcome, review=review, outcome_note=note), NAME_OF["score"]: _as_score(score)},
    )


def send_outcome(
    stamp: Mapping[str, str],
    result: Mapping[str, object],
    trace_id: int = 0,
    parent_id: int = 0,
    instrumentation: str = "thinkmeter",
) -> None:
    now_ns = time.time_ns()
    attributes = {**stamp, **result, NAME_OF["kind"]: "outcome"}
    ids = trace_id or new_trace_id(), new_span_id(), parent_id
    delivery.send(Record(*ids, "outcome", now_ns, now_ns, attributes, instrumentation=instrumentation))
