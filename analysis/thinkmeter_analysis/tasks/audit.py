"""One task's audit record: all of its calls with their arithmetic, its steps and the history of its outcome."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import count, takewhile

import msgspec

from thinkmeter_analysis.tasks.costs import CostLine, cost_lines
from thinkmeter_analysis.tasks.why import CostExplanation, explain_cost
from thinkmeter_analysis.workspace import Workspace
from thinkmeter_schema.reads.paging import CHUNK_ROWS
from thinkmeter_schema.reads.presenting import present, to_json
from thinkmeter_schema.reads.sources import Wanted
from thinkmeter_schema.reads.task_calls import all_task_calls
from thinkmeter_schema.reads.task_detail import OutcomeEvent, Step, TaskHistory, task_steps
from thinkmeter_schema.rows import Call, Task


class AuditedCall(Call):
    """A call with the lines that add up to its cost."""

    cost_lines: list[CostLine] = []


class AuditRecord(msgspec.Struct):
    """What the record has beside the task's own fields. It is only ever written in pieces."""

    exported_at: datetime
    synthetic: bool
    why: CostExplanation
    calls: list[AuditedCall]
    steps: list[Step]
    history: list[OutcomeEvent]


def audit_record(workspace: Workspace, task: Task) -> Iterator[bytes]:
    """One JSON object, in pieces, so that a task of any size fits in memory."""
    reader = workspace.reader
    lists: dict[str, Iterable[Sequence[object]]] = {
        "calls": (list(map(_audited, chunk)) for chunk in all_task_calls(reader, task)),
        "steps": takewhile(len, (task_steps(reader, task, offset, CHUNK_ROWS) for offset in count(0, CHUNK_ROWS))),
        "history": TaskHistory(reader, task).chunks(Wanted()),
    }
    fields = {name: value for name, value in present(task).items() if name not in lists}
    fields["why"] = explain_cost(reader, task)
    yield to_json({"exported_at": datetime.now(UTC), "synthetic": workspace.is_demo} | fields).removesuffix(b"}")
    for name, chunks in lists.items():
        yield b',"%b":[' % name.encode()
        for number, chunk in enumerate(chunks):
            yield (b"," if number else b"") + b",".join(map(to_json, chunk))
        yield b"]"
    yield b"}"


def _audited(call: Call) -> AuditedCall:
    return AuditedCall(**msgspec.structs.asdict(call), cost_lines=cost_lines(call))
