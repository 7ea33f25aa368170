"""Threads, greenlets and asyncio tasks have the task that they were started under, but not for ever."""

import contextvars
from collections.abc import Awaitable, Callable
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

            def run_under_task() -> None:
                del thread.run
                context.borrow(scope)
                run()

            thread.run = run_under_task
    start(*args, **kwargs)


def hook_gevent(gevent: Any) -> None:
    gevent.Greenlet.add_spawn_callback(_start_greenlet)


def _start_greenlet(greenlet: Any) -> None:
    with contained:
        if greenlet.gr_context is None and (scope := context.current_scope()):
            greenlet.gr_context = contextvars.Context()
            greenlet.gr_context.run(context.borrow, scope)


def hook_asyncio_queue(queues: Any) -> None:
    """An asyncio task that outlives its task and takes from a queue is a worker, and the item may be anyone's."""
    wrapt.wrap_function_wrapper(queues, "Queue.get_nowait", _take_new_work)


def _take_new_work(take: Callable[..., Any], queue: object, args: Any, kwargs: Any) -> Any:
    context.drop_ended_task()
    return take(*args, **kwargs)


def hook_anyio(to_thread: Any) -> None:
    """FastAPI runs each half of a sync dependency, and each turn of a generator, in a context that it then drops."""
    wrapt.wrap_function_wrapper(to_thread, "run_sync", _bring_task_back)


async def _bring_task_back(run_sync: Callable[..., Awaitable[Any]], _: object, args: Any, kwargs: Any) -> Any:
    if not args:
        return await run_sync(*args, **kwargs)
    binding = context.current.get()

    def run(*arguments: Any) -> Any:
        nonlocal binding
        result = args[0](*arguments)
        binding = context.current.get()
        return result

    result = await run_sync(run, *args[1:], **kwargs)
    context.current.set(binding)
    return result
