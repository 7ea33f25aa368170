"""Celery: a message carries the task that sent it, and the worker runs the job under that task."""

from typing import Any

from thinkmeter import baggage
from thinkmeter.context import current_scope, work_for
from thinkmeter.faults import contained
from thinkmeter.hosts.stopping import before_exit

_HEADER = "thinkmeter_task"
# billiard.pool.EX_RECYCLE: the child has done its share of jobs, and another takes its place.
_RECYCLED = 0x9B


def hook(signals: Any) -> None:
    signals.before_task_publish.connect(_add_header)
    signals.task_prerun.connect(_begin_job)
    signals.task_postrun.connect(_end_job)
    signals.worker_process_shutdown.connect(_end_child)


def _add_header(headers: dict[str, Any] | None = None, **_: object) -> None:
    with contained:
        if headers is not None and (scope := current_scope()):
            headers[_HEADER] = baggage.write_header(scope)


def _begin_job(task: Any, **_: object) -> None:
    with contained:
        request = task.request
        # An eager job runs in its caller's context.
        if not request.is_eager:
            request.thinkmeter_work = work_for(baggage.read_header(request.get(_HEADER)))
            request.thinkmeter_work.__enter__()


def _end_job(task: Any, **_: object) -> None:
    with contained:
        if work := vars(task.request).pop("thinkmeter_work", None):
            work.__exit__(None, None, None)
            work.end()


def _end_child(exitcode: object = None, **_: object) -> None:
    before_exit(is_replaced=exitcode == _RECYCLED)
