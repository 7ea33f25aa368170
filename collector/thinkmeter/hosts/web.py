"""Web servers and frameworks, with or without our middleware."""

from collections.abc import Awaitable, Callable
from typing import Any

import wrapt

from thinkmeter import context
from thinkmeter.faults import contained
from thinkmeter.streams import finish_later, streamed_body


def hook_response(class_name: str, module: Any) -> None:
    """In `with task(): return StreamingResponse(...)`, the body runs after the block."""
    wrapt.wrap_function_wrapper(module, f"{class_name}.__init__", _make_response)


def _make_response(make: Callable[..., None], response: Any, args: Any, kwargs: Any) -> None:
    make(*args, **kwargs)
    with contained:
        if streamed_body(response) and (scope := context.current_scope()):
            finish_later(response, context.work_for(scope))


def hook_uvicorn_protocol(protocol: Any) -> None:
    """On a connection that is kept open, a request can start with a copy of the context of the one before."""
    wrapt.wrap_function_wrapper(protocol, "RequestResponseCycle.run_asgi", _run_request)


async def _run_request(run: Callable[..., Awaitable[None]], cycle: object, args: Any, kwargs: Any) -> None:
    context.current.set(None)
    await run(*args, **kwargs)
