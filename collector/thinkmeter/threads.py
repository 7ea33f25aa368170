"""Carry the current task into thread pools. The rest of the application's context is left as it would be."""

from collections.abc import Callable
from typing import Any

import wrapt

from thinkmeter.context import current_scope, using


def _carry_task(submit: Callable[..., Any], pool: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current_scope()
    if scope is None or not args:
        return submit(*args, **kwargs)

    def under_task(*job_args: Any, **job_kwargs: Any) -> Any:
        with using(scope):
            return args[0](*job_args, **job_kwargs)

    return submit(under_task, *args[1:], **kwargs)


def hook_executor(module: Any) -> None:
    wrapt.wrap_function_wrapper(module, "ThreadPoolExecutor.submit", _carry_task)


def hook_pool(module: Any) -> None:
    for method in ("apply_async", "_map_async", "imap", "imap_unordered"):
        wrapt.wrap_function_wrapper(module, f"ThreadPool.{method}", _carry_task)
