"""Business tasks, the steps inside them, and their outcomes."""

import contextvars
import functools
import inspect
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from copy import copy
from typing import Any, Literal, Protocol, Self, TypeVar, cast, get_args

from opentelemetry import context as otel
from opentelemetry import trace

from thinkmeter import delivery, processor
from thinkmeter.call import Call
from thinkmeter.context import Scope, current_scope, parent_ids, using, with_scope
from thinkmeter.delivery.record import Record, new_span_id, new_trace_id
from thinkmeter.faults import contained
from thinkmeter.vocabulary import NAME_OF, TAG_PREFIX

Function = TypeVar("Function", bound=Callable[..., Any])
Outcome = Literal["success", "failure"]
Review = Literal["needed", "done", "none"]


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
    def check(self, call: Call) -> None: ...


def _named(**fields: object) -> dict[str, str]:
    return {NAME_OF[field]: str(value) for field, value in fields.items() if value is not None and value != ""}


class Task:
    """One piece of business work. Use it as a context manager or a decorator; inside another task it is a step."""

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
        self.type = str(task_type)
        self.id = "" if id is None else str(id)
        self._policy = None if isinstance(policy, str) else policy
        self._identity = _named(task_type=task_type, tenant=tenant, environment=environment)
        self._labels = _named(
            team=team,
            user=user,
            policy=self._policy.id if self._policy else policy,
            policy_version=self._policy.version if self._policy else policy_version,
        )
        self._labels.update({TAG_PREFIX + str(name): str(value) for name, value in (tags or {}).items()})
        self._given_id = self.id
        self._result: dict[str, object] = {}
        self._record: Record | None = None

    def succeed(self, *, score: float | None = None) -> None:
        self._set(outcome="success", outcome_note=None, score=score)

    def fail(self, reason: str | None = None, *, score: float | None = None) -> None:
        """`reason` is stored: make it a label of your own, not the model's text."""
        self._set(outcome="failure", outcome_note=reason, score=score)

    def needs_review(self) -> None:
        self._set(review="needed")

    def _set(self, **fields: object) -> None:
        result = {NAME_OF[field]: value for field, value in fields.items()}
        self._result.update(result)
        if self._record is not None and self._record.ended_ns and not self._is_step:
            _send_outcome(self._scope.stamp, result)

    def _begin(self) -> Scope:
        processor.attach_to_application()
        outer = current_scope()
        trace_id, parent_id = parent_ids(outer)
        self._is_step = outer is not None
        if outer is None:
            stamp = self._identity | _named(task_id=self._given_id or f"{new_trace_id():032x}") | self._labels
        else:
            stamp = {**outer.stamp, **_named(step=self.type)}
            if NAME_OF["policy"] in self._labels:
                stamp.pop(NAME_OF["policy_version"], None)
            stamp |= self._labels
        self.id = stamp[NAME_OF["task_id"]]
        self._result = {}
        self._record = Record(trace_id or new_trace_id(), new_span_id(), parent_id, self.type, time.time_ns())
        inherits_policy = outer is not None and NAME_OF["policy"] not in self._labels
        self._scope = Scope(
            stamp,
            self._record.trace_id,
            self._record.span_id,
            outer_span_id=trace.get_current_span().get_span_context().span_id,
            before_call=self._policy.check
            if self._policy
            else outer.before_call
            if outer and inherits_policy
            else None,
            after_call=outer.after_call if outer else None,
        )
        if self._policy and self._policy.require_human_review:
            self.needs_review()
        return self._scope

    def _end(self, error: BaseException | None) -> None:
        if (record := self._record) is None:
            return
        record.ended_ns = time.time_ns()
        record.attributes = {**self._scope.stamp, **self._result, NAME_OF["kind"]: "step" if self._is_step else "task"}
        if self._policy:
            record.attributes[NAME_OF["policy_definition"]] = self._policy.definition
        clean_exit = isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code)
        if error is not None and not clean_exit:
            record.failed = True
            record.attributes[NAME_OF["error_type"]] = type(error).__name__
        delivery.send(record)

    def __enter__(self) -> Self:
        self._token: contextvars.Token[otel.Context] | None = None
        with contained:
            self._token = otel.attach(with_scope(self._begin()))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with contained:
            if self._token is not None:
                otel.detach(self._token)
            self._end(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: Function) -> Function:
        """Run each call of `function` as a task of its own."""

        def plain(*args: Any, **kwargs: Any) -> Any:
            with copy(self):
                return function(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with copy(self):
                return await function(*args, **kwargs)

        # A generator runs in its consumer's context, so the task is current only while the next item is being made.
        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            with copy(self)._running() as scope, closing(function(*args, **kwargs)) as items:
                sent = None
                while True:
                    try:
                        with using(scope):
                            item = items.send(sent)
                    except StopIteration as stop:
                        return stop.value
                    sent = yield item

        async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            with copy(self)._running() as scope:
                async with aclosing(function(*args, **kwargs)) as items:
                    sent = None
                    while True:
                        try:
                            with using(scope):
                                item = await items.asend(sent)
                        except StopAsyncIteration:
                            return
                        sent = yield item

        wrapper: Callable[..., Any] = plain
        if inspect.iscoroutinefunction(function):
            wrapper = coroutine
        elif inspect.isgeneratorfunction(function):
            wrapper = generator
        elif inspect.isasyncgenfunction(function):
            wrapper = async_generator
        return cast(Function, functools.wraps(function)(wrapper))

    @contextmanager
    def _running(self) -> Iterator[Scope]:
        try:
            yield self._begin()
        except BaseException as error:
            self._end(error)
            raise
        self._end(None)


task = Task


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
    _send_outcome(
        _named(task_type=task_type, task_id=id, tenant=tenant, environment=environment),
        {**_named(outcome=outcome, review=review, outcome_note=note), NAME_OF["score"]: score},
    )


def _send_outcome(stamp: Mapping[str, str], result: Mapping[str, object]) -> None:
    now_ns = time.time_ns()
    attributes = {**stamp, **result, NAME_OF["kind"]: "outcome"}
    delivery.send(Record(new_trace_id(), new_span_id(), 0, "outcome", now_ns, now_ns, attributes))
