"""Which task the running code is under. Where that is in doubt it is under none, which is the lesser fault.

The answer is kept in a context variable, but two things make that too little. A generator shares its consumer's
context, or gets a new one for each item, so a task that it opens is tied to its frame as well. And a context is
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
    """That of the generator that was running when this one was made."""
    outer: "Binding | None" = None
    is_borrowed: bool = False
    """It ends with the task."""
    is_left: bool = False
    """Its block has ended, so whoever still has it holds a copy of that block's context."""
    is_withdrawn: bool = False
    """Its block has ended where the context variable could not be put back."""
    generator: FrameType | None = None
    consumer: object = None
    """The thread or asyncio task that first ran the generator."""
    has_rival: bool = False
    """Another generator with a task was waiting in the same context, so a copy could come from either."""

    def is_hidden(self, running: "list[Binding]") -> bool:
        if self.generator is None or self in running:
            return self.is_withdrawn
        return self.has_rival or self.consumer == _thread_or_task()

    def has_expired(self) -> bool:
        if self.scope is None:
            return False
        if self.is_borrowed:
            return self.scope.life.is_over()
        ended_s = self.scope.life.ended_s
        return self.is_left and ended_s is not None and time.monotonic() - ended_s > LINGER_S


current: ContextVar[Binding | None] = ContextVar("thinkmeter_task", default=None)
_in_generators: dict[FrameType, list[Binding]] = {}


def current_scope() -> Scope | None:
    binding = _innermost(_running_generators())
    return trusted_callers_task() if binding is None else binding.scope


def _innermost(running: list[Binding]) -> Binding | None:
    binding = current.get()
    while binding is not None and binding.is_hidden(running):
        binding = binding.outer
    if running and (binding is None or binding.inside is not running[0]):
        return running[0]
    return None if binding is None or binding.has_expired() else binding


def _running_generators() -> list[Binding]:
    """The open tasks of the generators that are on the stack, innermost first."""
    running: list[Binding] = []
    frame = sys._getframe(1) if _in_generators else None
    while frame is not None:
        if frame in _in_generators:
            running += reversed(_in_generators[frame])
        frame = frame.f_back
    return running


def _running_generator() -> Binding | None:
    return next(iter(_running_generators()), None)


def _thread_or_task() -> object:
    asyncio = sys.modules.get("asyncio")
    with suppress(RuntimeError):  # No loop is running.
        if asyncio and (task := asyncio.current_task()):
            return weakref.ref(task)
    return threading.get_ident()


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
    """Puts a `with` block under a scope, wherever the block stands."""

    def __init__(self, scope: Scope | None) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        running, before = _running_generators(), current.get()
        binding = self._binding = Binding(self._scope, running[0] if running else None, _innermost(running))
        token = current.set(binding)
        binding.generator = _generator_that_enters()
        if binding.generator is None:
            self._token = token
            return
        binding.consumer = _thread_or_task()
        binding.has_rival = before is not None and before.generator is not None and before.is_hidden(running)
        _in_generators.setdefault(binding.generator, []).append(binding)

    def __exit__(self, *error: object) -> None:
        binding = self._binding
        if binding.generator is not None:
            _in_generators[binding.generator].remove(binding)
            if not _in_generators[binding.generator]:
                del _in_generators[binding.generator]
            binding.generator = None
        elif _innermost(_running_generators()) is binding:
            with suppress(ValueError):  # It was entered in another context.
                current.reset(self._token)
                binding.is_left, binding.outer = True, None
                return
        binding.is_withdrawn = True


class Work:
    """Code that runs under a scope in several turns, such as a stream. Each `with` is one turn.

    Between turns the scope is not current. A turn that raises is the last.
    """

    def __init__(self, scope: Scope | None, on_end: Callable[[BaseException | None], None]) -> None:
        self._first = Binding(scope)
        self._latest: Binding | None = self._first
        self._on_end = on_end

    def __enter__(self) -> None:
        self._first.inside = _running_generator()
        self._token = current.set(self._latest)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._latest = current.get()
        with suppress(ValueError):  # The garbage collector is closing a coroutine, in some other context.
            current.reset(self._token)
        if error is not None:
            self.end(None if isinstance(error, StopIteration | StopAsyncIteration) else error)

    def end(self, error: BaseException | None = None) -> None:
        if not self._first.is_left:
            self._first.is_left = True
            self._on_end(error)


def work_for(scope: Scope | None) -> Work:
    """Work that belongs to a task and may outlast it. Threads that it starts have the task until the work ends."""
    life = Life()
    return Work(scope and replace(scope, life=life), lambda error: life.end())


@contextmanager
def using(scope: Scope | None) -> Iterator[None]:
    """The same for one block."""
    life = Life()
    try:
        with Block(scope and replace(scope, life=life)):
            yield
    finally:
        life.end()


def borrow(scope: Scope) -> None:
    """Put the rest of this thread, greenlet or process under a task, until the task ends."""
    current.set(Binding(scope, _running_generator(), is_borrowed=True))


def drop_ended_task() -> None:
    """For an asyncio task that turns to new work."""
    binding = current.get()
    if binding is not None and binding.is_left and binding.scope and binding.scope.life.is_over():
        current.set(None)


def parent_ids(scope: Scope | None) -> tuple[int, int]:
    """`(trace id, span id)` of whichever began last, the application's span or the task. Zeros if neither."""
    span = trace.get_current_span().get_span_context()
    if scope is not None and scope.span_id and span.span_id in (0, scope.outer_span_id):
        return scope.trace_id, scope.span_id
    return span.trace_id, span.span_id
