"""Which task the running code is under. Where that is in doubt it is under none, which is the lesser fault.

The answer is kept in a context variable, but two things make that too little. A generator shares its consumer's
context, or gets a new one for each item, so a task that it opens is tied to its frame instead. And a context is
copied into threads and asyncio tasks that may outlive the task, so a copy holds only for a time.
"""

import inspect
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

from opentelemetry import context as otel
from opentelemetry import trace

from thinkmeter.baggage import trusted_callers_task
from thinkmeter.scope import Life, Scope

# An asyncio task is usually a piece of the work that made it, left to finish, so it keeps an ended task for this long.
LINGER_S = 600
_GENERATOR_FLAGS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
# The last is how pytest enters a fixture.
_ENTERING = ("__enter__", "__aenter__", "enter_context", "enter_async_context", "call_fixture_func")


@dataclass(slots=True, eq=False)
class Binding:
    """A scope, as one block, job or thread has it."""

    scope: Scope | None
    inside: "Binding | None" = None
    """The innermost binding that had its frame on the stack when this one was made."""
    outer: "Binding | None" = None
    is_borrowed: bool = False
    """It ends with the task."""
    is_left: bool = False
    """Its block has ended, so whoever still has it holds a copy of that block's context."""
    is_withdrawn: bool = False
    """Its block has ended where the context variable could not be put back."""
    frame: FrameType | None = None
    """It holds only while this frame, which is usually a generator's, is on the stack."""
    owner: object = None
    """The thread or asyncio task that entered its block."""

    def has_expired(self) -> bool:
        if self.scope is None:
            return False
        if self.is_borrowed:
            return self.scope.life.is_over()
        life = self.scope.life
        return (
            self.is_left
            and life.ended_s is not None
            and (life.left_a_worker or time.monotonic() - life.ended_s > LINGER_S)
        )


current: ContextVar[Binding | None] = ContextVar("thinkmeter_task", default=None)
_by_frame: dict[FrameType, list[Binding]] = {}
_IN_DOUBT = Binding(None)


def current_scope() -> Scope | None:
    binding = current.get()
    if not _by_frame and binding is not None and not (binding.is_left or binding.is_withdrawn or binding.is_borrowed):
        return binding.scope  # The usual case.
    binding = _innermost(_on_stack())
    return trusted_callers_task() if binding is None else binding.scope


def binding_for_copy() -> Binding | None:
    """What a copy of this context should hold, since it will not have this stack."""
    binding = _innermost(_on_stack())
    return Binding(binding.scope, is_left=True) if binding is not None and binding.frame else binding


def _innermost(on_stack: list[Binding]) -> Binding | None:
    binding = current.get()
    while binding is not None and (binding.frame or binding.is_withdrawn) and binding not in on_stack:
        # Anyone else has a copy of the context, which could have been made inside the block or outside it.
        binding = binding.outer if binding.owner == _thread_or_task() else _IN_DOUBT
    if on_stack and (binding is None or binding.inside is not on_stack[0]):
        return on_stack[0]
    return None if binding is None or binding.has_expired() else binding


def _on_stack() -> list[Binding]:
    """Those that are tied to a frame on this stack, innermost first."""
    found: list[Binding] = []
    frame = sys._getframe(1) if _by_frame else None
    # Above an asyncio task's own frame is whoever runs the loop, and the loop may hold anyone's work.
    task = frame and _asyncio_task()
    last = task and getattr(task.get_coro(), "cr_frame", None)
    while frame is not None:
        if frame in _by_frame:
            found += reversed(_by_frame[frame])
        frame = None if frame is last else frame.f_back
    return found


def _first_on_stack() -> Binding | None:
    return next(iter(_on_stack()), None)


def _asyncio_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    with suppress(RuntimeError, AttributeError):  # No loop is running, or asyncio is still being imported.
        return asyncio and asyncio.current_task()
    return None


def _thread_or_task() -> object:
    task = _asyncio_task()
    return weakref.ref(task) if task else threading.get_ident()


def _generator_that_enters() -> FrameType | None:
    """The generator whose `with` is being entered. One that serves as a context manager stands for its caller."""
    frame: FrameType | None = sys._getframe(1)
    generator = None
    while frame is not None:
        if frame.f_code.co_name in _ENTERING:
            generator = None
        elif frame.f_code.co_flags & _GENERATOR_FLAGS:
            generator = generator or frame
        else:
            break
        frame = frame.f_back
    return generator


class Block:
    """Puts a `with` block under a scope, wherever the block stands.

    Given a frame, the scope also holds in any other context that is entered below that frame.
    """

    def __init__(self, scope: Scope | None, frame: FrameType | None = None) -> None:
        self._binding = Binding(scope, frame=frame)

    def __enter__(self) -> None:
        binding, on_stack = self._binding, _on_stack()
        binding.inside, binding.outer = next(iter(on_stack), None), _innermost(on_stack)
        binding.frame, binding.owner = binding.frame or _generator_that_enters(), _thread_or_task()
        token = current.set(binding)
        if binding.frame is None:
            self._token = token
        else:
            # A token would keep the consumer's context alive, and through that perhaps the generator.
            _by_frame.setdefault(binding.frame, []).append(binding)

    def __exit__(self, *error: object) -> None:
        binding = self._binding
        if binding.frame is not None:
            _by_frame[binding.frame].remove(binding)
            if not _by_frame[binding.frame]:
                del _by_frame[binding.frame]
        elif _innermost(_on_stack()) is binding:
            with suppress(ValueError):  # It was entered in another context.
                current.reset(self._token)
                binding.is_left, binding.outer = True, None
                return
        binding.is_withdrawn, binding.frame = True, None
        if current.get() is binding:
            current.set(binding.outer)


class Work:
    """Code that runs under a scope in several turns, such as a stream. Each `with` is one turn.

    Between turns the scope is not current. A turn that raises is the last.
    """

    def __init__(self, scope: Scope | None, on_end: Callable[[BaseException | None], None]) -> None:
        self._binding = Binding(scope)
        self._on_end = on_end

    def __enter__(self) -> None:
        self._binding.inside = _first_on_stack()
        self._token = current.set(self._binding)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with suppress(ValueError):  # The garbage collector is closing a coroutine, in some other context.
            current.reset(self._token)
        if error is not None:
            self.end(None if isinstance(error, StopIteration | StopAsyncIteration) else error)

    def end(self, error: BaseException | None = None) -> None:
        if not self._binding.is_left:
            self._binding.is_left = True
            self._on_end(error)


def work_for(scope: Scope | None) -> Work:
    """Work that belongs to a task and may outlast it. Threads that it starts have the task until the work ends."""
    life = Life()
    return Work(scope and replace(scope, life=life), lambda error: life.end())


@contextmanager
def using(scope: Scope | None, frame: FrameType | None = None) -> Iterator[None]:
    """The same for one block."""
    life = Life()
    try:
        with Block(scope and replace(scope, life=life), frame):
            yield
    finally:
        life.end()


def borrow(scope: Scope) -> None:
    """Put the rest of this thread, greenlet or process under a task, until the task ends."""
    current.set(Binding(scope, _first_on_stack(), is_borrowed=True))


def drop_ended_task() -> None:
    """For an asyncio task that turns to new work. It may be waiting on behalf of another, so all copies drop it."""
    binding = current.get()
    if binding is not None and binding.is_left and binding.scope and binding.scope.life.is_over():
        binding.scope.life.left_a_worker = True


def parent_ids(scope: Scope | None) -> tuple[int, int]:
    """`(trace id, span id)` of whichever began last, the application's span or the task. Zeros if neither."""
    if not otel.get_current():
        return (scope.trace_id, scope.span_id) if scope else (0, 0)
    span = trace.get_current_span().get_span_context()
    if scope is not None and scope.span_id and span.span_id in (0, scope.outer_span_id):
        return scope.trace_id, scope.span_id
    return span.trace_id, span.span_id
