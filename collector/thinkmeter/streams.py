"""Keep a task going through what a function returns unfinished: a generator, a coroutine or a streaming response."""

import inspect
import sys
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable
from typing import Any

from thinkmeter.context import Work
from thinkmeter.faults import contained


def finish_later(result: Any, work: Work) -> Any:
    """What to return in place of `result`. The work ends now, unless part of it is still to be run."""
    with contained:
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            return _stream_under(result, work)
        if inspect.iscoroutine(result):
            return _ended_if_dropped(_await_under(result, work), work)
        if body := streamed_body(result):
            setattr(result, body, _stream_under(getattr(result, body), work))
            return result
    work.end()
    return result


def streamed_body(result: Any) -> str | None:
    """The name of the attribute that holds it, if this is a response with a body that is yet to be made."""
    if is_a(result, "starlette.responses", "Response") and hasattr(result, "body_iterator"):
        return "body_iterator"
    if is_a(result, "werkzeug.wrappers", "Response") and inspect.isgenerator(result.response):
        return "response"
    if is_a(result, "django.http", "StreamingHttpResponse") and not hasattr(result, "file_to_stream"):
        return "streaming_content"
    return None


def is_a(value: object, module: str, class_name: str) -> bool:
    """Without importing a module that the application does not use."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def _stream_under(items: Iterable[Any] | AsyncIterable[Any], work: Work) -> Any:
    if isinstance(items, AsyncIterable):
        asynchronous = items if isinstance(items, AsyncGenerator) else _as_async_generator(items)
        return _ended_if_dropped(async_generators_under(lambda: (asynchronous, work))(), work)
    generator = items if isinstance(items, Generator) else _as_generator(items)
    return _ended_if_dropped(generator_under(generator, work), work)


def _ended_if_dropped(unfinished: Any, work: Work) -> Any:
    """One that is never started runs none of its code."""
    weakref.finalize(unfinished, work.end)
    return unfinished


async def _await_under(awaitable: Awaitable[Any], work: Work) -> Any:
    with work:
        result = await awaitable
    return finish_later(result, work)


def _as_generator(items: Iterable[Any]) -> Generator[Any, Any, Any]:
    yield from items


async def _as_async_generator(items: AsyncIterable[Any]) -> AsyncGenerator[Any, Any]:
    try:
        async for item in items:
            yield item
    finally:
        if hasattr(items, "aclose"):
            await items.aclose()


def generator_under(items: Generator[Any, Any, Any], work: Work) -> Generator[Any, Any, Any]:
    resume: Callable[[Any], Any] = items.send
    value = None
    while True:
        try:
            with work:
                item = resume(value)
        except StopIteration as stop:
            return stop.value
        try:
            resume, value = items.send, (yield item)
        except BaseException as thrown:
            resume, value = items.throw, thrown


def async_generators_under(begin: Callable[..., tuple[AsyncGenerator[Any, Any], Work]]) -> Callable[..., Any]:
    """An async generator function that passes on what `begin` gives. There is no `yield from` to share it by."""

    async def passing_on(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        items, work = begin(*args, **kwargs)
        resume: Callable[[Any], Awaitable[Any]] = items.asend
        value = None
        while True:
            try:
                with work:
                    item = await resume(value)
            except StopAsyncIteration:
                return
            try:
                resume, value = items.asend, (yield item)
            except GeneratorExit:
                with work:
                    await items.aclose()
                    raise
            except BaseException as thrown:
                resume, value = items.athrow, thrown

    return passing_on
