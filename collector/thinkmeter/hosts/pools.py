"""Pools of threads and processes. Each job takes its task along, and the workers themselves have none."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import wrapt

from thinkmeter.context import Block, binding_for_copy, current, current_scope, using
from thinkmeter.scope import Scope
from thinkmeter.streams import is_a


@dataclass(frozen=True)
class _Job:
    """A class, so that it can be pickled."""

    function: Callable[..., Any]
    scope: Scope
    overrules_copies: bool
    """A job often runs in a copy of its sender's context, and under a generator's task that copy is not right."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with using(self.scope, sys._getframe() if self.overrules_copies else None):
            return self.function(*args, **kwargs)


def _submit(submit: Callable[..., Any], pool: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # Another interpreter cannot import this library, nor be given its objects.
    if (scope := current_scope()) and not is_a(pool, "concurrent.futures.interpreter", "InterpreterPoolExecutor"):
        overrules_copies = binding_for_copy() is not current.get()
        if args:
            args = (_Job(args[0], scope, overrules_copies), *args[1:])
        elif "func" in kwargs:
            kwargs = kwargs | {"func": _Job(kwargs["func"], scope, overrules_copies)}
    # An executor starts its workers as jobs come.
    return _outside_any_task(submit, pool, args, kwargs)


def _outside_any_task(start: Callable[..., Any], pool: object, args: Any, kwargs: Any) -> Any:
    if current_scope() is None:
        return start(*args, **kwargs)
    with Block(None):
        return start(*args, **kwargs)


def hook_submit(method: str, module: Any) -> None:
    wrapt.wrap_function_wrapper(module, method, _submit)


def hook_pool(module: Any) -> None:
    """ThreadPool is a subclass."""
    wrapt.wrap_function_wrapper(module, "Pool.__init__", _outside_any_task)
    for method in ("apply_async", "_map_async", "imap", "imap_unordered"):
        hook_submit(f"Pool.{method}", module)
