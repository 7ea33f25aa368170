"""A task for each request to an ASGI or WSGI application, lasting to the end of the response's body."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

from thinkmeter import baggage
from thinkmeter.context import Work, work_for
from thinkmeter.faults import contained, warn
from thinkmeter.tasks import Task

Request = MutableMapping[str, Any]
"""An ASGI scope or a WSGI environ."""
_TASK_KEY = "thinkmeter.task"


class _Middleware:
    """`task_type`, and each other argument of `task()`, is a value or a function of the request.

    A request whose task type is None is no task.
    """

    def __init__(
        self, app: Callable[..., Any], task_type: str | Callable[[Any], Any] = "request", **labels: Any
    ) -> None:
        # So that a misspelt name fails now, and not at each request.
        inspect.signature(Task).bind(task_type, **labels)
        self._app, self._task_type, self._labels = app, task_type, labels


def _value_for(request: Request, name: str, source: Any) -> Any:
    with _forgiven(name):
        return source(request) if callable(source) else source
    return None


async def _awaited_value_for(request: Request, name: str, source: Any) -> Any:
    value = _value_for(request, name, source)
    with _forgiven(name):
        return await value if inspect.isawaitable(value) else value
    return None


@contextmanager
def _forgiven(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warn(f"The {name} function of Thinkmeter's middleware raised %s, so a request has none", type(error).__name__)


def _begin(request: Request, headers: Iterable[tuple[Any, Any]], task_type: Any, labels: dict[str, Any]) -> Work:
    callers_task = baggage.read_header(baggage.header_in(headers)) if baggage.SETTINGS.trusts_callers else None
    with contained:
        if task_type is not None:
            request[_TASK_KEY] = task = Task(task_type, **labels)
            return task.as_work(callers_task)
    return work_for(callers_task)


def _note_status(request: Request, status: int | str) -> None:
    with contained:
        task = request.get(_TASK_KEY)
        if task is not None and int(status) >= 400 and not task.has_outcome:
            task.fail(f"HTTP {status}")


class ASGIMiddleware(_Middleware):
    """The functions get the ASGI scope, and may be async."""

    async def __call__(self, scope: Request, receive: Any, send: Callable[[Any], Awaitable[None]]) -> None:
        if scope["type"] not in ("http", "websocket"):
            await self._app(scope, receive, send)
            return

        async def send_and_note(message: Any) -> None:
            if message.get("type") == "http.response.start":
                _note_status(scope, message.get("status"))
            await send(message)

        task_type = await _awaited_value_for(scope, "task_type", self._task_type)
        wanted = self._labels if task_type is not None else {}
        labels = {name: await _awaited_value_for(scope, name, source) for name, source in wanted.items()}
        work = _begin(scope, scope.get("headers", ()), task_type, labels)
        with work:
            await self._app(scope, receive, send_and_note)
        work.end()


class WSGIMiddleware(_Middleware):
    """The functions get the WSGI environ."""

    def __call__(self, environ: Request, start_response: Callable[..., Any]) -> Iterable[bytes]:
        def start_and_note(status: str, *args: Any, **kwargs: Any) -> Any:
            _note_status(environ, status[:3])
            return start_response(status, *args, **kwargs)

        task_type = _value_for(environ, "task_type", self._task_type)
        wanted = self._labels if task_type is not None else {}
        labels = {name: _value_for(environ, name, source) for name, source in wanted.items()}
        work = _begin(environ, [("baggage", environ.get("HTTP_BAGGAGE"))], task_type, labels)
        with work:
            body: Iterable[bytes] = self._app(environ, start_and_note)
        # These run no more of the application's code, and a server treats them better if it can see what they are.
        if type(body) in (list, tuple, environ.get("wsgi.file_wrapper")):
            work.end()
            return body
        return _Body(body, work)


class _Body:
    def __init__(self, body: Iterable[bytes], work: Work) -> None:
        self._body, self._work = body, work
        self._chunks: Iterator[bytes] | None = None

    def __iter__(self) -> "_Body":
        return self

    def __next__(self) -> bytes:
        with self._work:
            if self._chunks is None:
                self._chunks = iter(self._body)
            return next(self._chunks)

    def close(self) -> None:
        with self._work:
            if hasattr(self._body, "close"):
                self._body.close()
        self._work.end()
