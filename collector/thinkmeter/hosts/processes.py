"""A `multiprocessing` child records its calls as its parent does, under the task that started it while that lasts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import wrapt

from thinkmeter import context
from thinkmeter.faults import contained
from thinkmeter.scope import Scope


@dataclass
class _Run:
    """Stands in for a process's `run`. A class, so that it can be pickled."""

    process: Any
    own_run: Callable[[], None] | None
    """One that the application has set on the process, in place of its class's."""
    start_recording: Callable[[], None]
    scope: Scope | None = None

    def __call__(self) -> None:
        with contained:
            self.start_recording()
            if self.scope:
                context.borrow(self.scope)
        if self.own_run:
            self.own_run()
        else:
            type(self.process).run(self.process)


def hook_process(module: Any, how_to_record: Callable[[], Callable[[], None]]) -> None:
    def start_process(start: Callable[..., None], process: Any, args: Any, kwargs: Any) -> None:
        own_run = vars(process).get("run")
        with contained:
            run = process.run = _Run(process, own_run, how_to_record())
            if scope := context.current_scope():
                scope.life.show_to_children()
                run.scope = scope
        try:
            # A forked child starts with this context.
            with context.Block(None):
                start(*args, **kwargs)
        finally:
            vars(process).pop("run", None)
            if own_run:
                process.run = own_run

    wrapt.wrap_function_wrapper(module, "BaseProcess.start", start_process)
