"""asyncio and anyio copy the context by themselves. These hooks put right the cases where a copy would mislead."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import wrapt

from thinkmeter.context import binding_for_copy, current, drop_ended_task


def hook_asyncio(asyncio: Any) -> None:
    wrapt.wrap_function_wrapper(asyncio.BaseEventLoop, "create_task", _create_task)
    wrapt.wrap_function_wrapper(asyncio.Queue, "get_nowait", _take_new_work)


def hook_uvloop(uvloop: Any) -> None:
    wrapt.wrap_function_wrapper(uvloop.Loop, "create_task", _create_task)


def hook_anyio_streams(memory: Any) -> None:
    wrapt.wrap_function_wrapper(memory, "MemoryObjectReceiveStream.receive", _receive_new_work)


def hook_anyio_threads(to_thread: Any) -> None:
    wrapt.wrap_function_wrapper(to_thread, "run_sync", _run_in_thread)


def _create_task(create: Callable[..., Any], loop: object, args: Any, kwargs: Any) -> Any:
    ours, binding = current.get(), binding_for_copy()
    if binding is ours:
        return create(*args, **kwargs)
    given = kwargs.get("context")
    if given is not None and given.get(current) is ours:
        with suppress(RuntimeError):  # It is not a copy, but the context that is running.
            given.run(current.set, binding)
    token = current.set(binding)
    try:
        return create(*args, **kwargs)
    finally:
        current.reset(token)


def _take_new_work(take: Callable[..., Any], queue: object, args: Any, kwargs: Any) -> Any:
    """An asyncio task that outlives its task and takes from a queue is a worker, and the item may be anyone's."""
    drop_ended_task()
    return take(*args, **kwargs)


async def _receive_new_work(receive: Callable[..., Awaitable[Any]], stream: object, args: Any, kwargs: Any) -> Any:
    item = await receive(*args, **kwargs)
    drop_ended_task()
    return item


async def _run_in_thread(run_sync: Callable[..., Awaitable[Any]], _: object, args: Any, kwargs: Any) -> Any:
    """FastAPI runs each half of a sync dependency in a context that it then drops, so we bring the task back."""
    if not args:
        return await run_sync(*args, **kwargs)
    before = after = binding_for_copy()

    def run(*arguments: Any) -> Any:
        nonlocal after
        current.set(before)
        result = args[0](*arguments)
        after = current.get()
        return result

    result = await run_sync(run, *args[1:], **kwargs)
    if after is not before and not (after and after.frame):
        current.set(after)
    return result
