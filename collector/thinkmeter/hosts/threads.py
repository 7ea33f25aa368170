"""Threads and greenlets have the task that they were started under, until it ends."""

import contextvars
from collections.abc import Callable
from types import MethodType
from typing import Any

import wrapt

from thinkmeter import context
from thinkmeter.faults import contained


def hook_threading(threading: Any) -> None:
    wrapt.wrap_function_wrapper(threading, "Thread.start", _start_thread)


def _start_thread(start: Callable[..., None], thread: Any, args: Any, kwargs: Any) -> None:
    with contained:
        if scope := context.current_scope():
            run = thread.run

            def run_under_task(thread: Any) -> None:
                vars(thread).pop("run", None)
                context.borrow(scope)
                run()

            # A method, because other libraries that wrap `run`, such as Sentry's, expect one.
            thread.run = MethodType(run_under_task, thread)
    start(*args, **kwargs)


def hook_gevent(gevent: Any) -> None:
    gevent.Greenlet.add_spawn_callback(_start_greenlet)


def _start_greenlet(greenlet: Any) -> None:
    with contained:
        if greenlet.gr_context is None and (scope := context.current_scope()):
            greenlet.gr_context = contextvars.Context()
            greenlet.gr_context.run(context.borrow, scope)
