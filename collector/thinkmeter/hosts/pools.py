"""Pools of threads and processes. Each job takes its task along, and the workers themselves have none."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import wrapt

from thinkmeter.context import Block, current_scope, work_for
from thinkmeter.scope import Scope


@dataclass(frozen=True)
class _Job:
    """A class, so that it can be pickled."""

    function: Callable[..., Any]
    scope: Scope

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        work = work_for(self.scope)
        with work:
            result = self.function(*args, **kwargs)
        work.end()
        return result


def _submit(submit: Callable[..., Any], pool: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current_scope()
    if scope is not None and args:
        args = (_Job(args[0], scope), *args[1:])
    elif scope is not None and "func" in kwargs:
        kwargs = kwargs | {"func": _Job(kwargs["func"], scope)}
    # An executor starts its workers as jobs come.
    return _outside_any_task(submit, pool, args, kwargs)


def _outside_any_task(start: Callable[..., Any], pool: object, args: Any, kwargs: Any) -> Any:
    if current_scope() is None:
        return start(*args, **kwargs)
    with Block(None):
        return start(*args, **kwargs)


def hook_thread_executor(module: Any) -> None:
    wrapt.wrap_function_wrapper(module, "ThreadPoolExecutor.submit", _submit)


def hook_process_executor(module: Any) -> None:
    wrapt.wrap_function_wrapper(module, "ProcessPoolExecutor.submit", _submit)


def hook_gevent_pool(module: Any) -> None:
    wrapt.wrap_function_wrapper(module, "ThreadPool.spawn", _submit)


def hook_pool(module: Any) -> None:
    """ThreadPool is a subclass."""
    wrapt.wrap_function_wrapper(module, "Pool.__init__", _outside_any_task)
    for method in ("apply_async", "_map_async", "imap", "imap_unordered"):
        wrapt.wrap_function_wrapper(module, f"Pool.{method}", _submit)
