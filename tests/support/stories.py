"""Traces of many shapes, and the calls and tasks that any part of them must give.

The calculation knows which reports belong together because it made them. It shares no code with the product.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from tests.support.spans import Span, call, span

BEST, WORSE = "opentelemetry.instrumentation.genai.openai", "opentelemetry.instrumentation.openai.v1"
TENANTS, USERS = ("acme", "globex"), ("alice", "robert")


@dataclass(eq=False)
class Part:
    """One span, and what it means."""

    wire: Span
    kind: str
    parent: "Part | None" = None
    task: tuple | None = None
    """Its stamp: the task's id, type and tenant."""
    user: str = ""
    outcome: str = ""
    same_call: object = None
    model: str = ""
    output: int | None = None
    finish: str = ""
    attempt: int = 1
    rate: int | None = None
    """USD per million input tokens when it was first stored or last repriced. Output costs five times that."""

    @property
    def start(self):
        return round(self.wire.at * 1e6)

    @property
    def end(self):
        return self.start + round(self.wire.seconds * 1e6)

    @property
    def ids(self):
        return self.wire.trace_id.hex(), self.wire.span_id.hex()


def prices(rate, models):
    return [{"provider": "openai", "model": model, "input_mtok": rate, "output_mtok": 5 * rate} for model in models]


@dataclass(eq=False)
class _SameCall:
    operation: str


@dataclass
class _Story:
    draw: object
    at: float
    task: tuple
    parts: list = field(default_factory=list)

    def wire_fields(self, parent, stamped, **given):
        trace_id = parent.wire.trace_id if parent else self.draw.randbytes(16)
        ids = {"trace_id": trace_id, "span_id": self.draw.randbytes(8), "parent": parent and parent.wire}
        stamp = dict(zip(("task_id", "task_type", "tenant"), self.task, strict=True)) if stamped else {}
        return ids | stamp | given

    def holder(self, kind, parent):
        draw, stamped = self.draw, kind in ("task", "outcome")
        user = draw.choice(("", *USERS)) if kind == "task" else ""
        outcome = draw.choice(["success", "failure"] + [""] * 2 * (kind == "task")) if stamped else ""
        timing = {"at": self.at - draw.choice([0, 1, 70]), "seconds": draw.choice([5, 200, 5000]) + draw.random()}
        given = self.wire_fields(parent, stamped, name=f"{kind}-{draw.randrange(3)}", user=user or None, **timing)
        given |= {"outcome": outcome or None, "operation": "invoke_agent" if kind == "agent" else None}
        given |= {"kind": kind if stamped else None}
        self.parts.append(Part(span(**given), kind, parent, self.task if stamped else None, user, outcome))
        return self.parts[-1]

    def report(self, same_call, parent, stamped, finish, model, attempt=1, **given):
        output = None if finish in ("timeout", "pending") else self.draw.randint(1, 9000)
        user = self.draw.choice(("", *USERS)) if stamped else ""
        given |= {"request_model": model, "output_tokens": output, "user": user or None, "attempt": attempt}
        given |= {"input_tokens": None if output is None else 1000, "finish_word": [finish]}
        given = self.wire_fields(parent, stamped, operation=same_call.operation, **given)
        parent_wire = given.pop("parent")
        wire = call(**given)
        wire.parent = parent_wire
        stamp = self.task if stamped else None
        self.parts.append(Part(wire, "call", parent, stamp, user, "", same_call, model, output, finish, attempt))
        return self.parts[-1]

    def one_call(self, holders, timing, response_id, styles, stamped_share=0.5):
        draw, style = self.draw, self.draw.choice(styles)
        same_call = _SameCall(draw.choice(["chat", "chat", "transcription"]))
        parent, stamped = draw.choice(holders), draw.random() < stamped_share
        model = draw.choice(["house", "house", "newcomer"])
        finish = draw.choice(["stop", "stop", "length"] + ["timeout"] * (style == "alone"))
        if style == "job":
            job = {"job": response_id, "flags": "background", "scope": BEST}
            self.report(same_call, parent, stamped, "pending", model, **timing, **job)
            fetched = {"at": timing["at"] + draw.choice([20, 900]), "seconds": 0.5, "kind": "result"}
            self.report(same_call, None, False, finish, model, **fetched, **job)
            return
        parent = None if style == "other trace" else parent
        named = {"response_id": None if style == "inside" and draw.random() < 0.5 else response_id}
        attempt = draw.choice([1, 1, 1, 2])
        best = self.report(same_call, parent, stamped, finish, model, attempt, scope=BEST, **timing, **named)
        if style != "alone":
            near = {"at": timing["at"] + draw.choice([0, 0.01]), "seconds": timing["seconds"] + draw.choice([-0.1, 1])}
            parent = best if style == "inside" else parent
            self.report(same_call, parent, draw.random() < 0.3, finish, model, scope=WORSE, **near, **named)


def story(draw, at, task_id):
    """A trace with a tree of task, agent and plain spans, and calls that are reported in every way that we know."""
    tenant = draw.choice(TENANTS)
    made = _Story(draw, at, (f"{task_id}-{draw.choice((tenant, 'plain'))}", "review", tenant))
    holders = [made.holder(draw.choice(["task", "task", "link", "agent"]), None)]
    for _ in range(draw.randint(0, 4)):
        holders.append(made.holder(draw.choice(["link", "link", "agent", "task"]), draw.choice(holders)))
    for _ in range(draw.choice([0, 0, 1, 2])):
        made.holder("outcome", None)
    manner = draw.choice(["mixed", "mixed", "mock server", "our library"])
    for number in range(draw.randint(1, 7)):
        timing = {"at": at + draw.choice([0, 0, 3, 30, 61, 200, 4000]), "seconds": draw.choice([1, 1, 2, 90, 9000])}
        if manner == "our library":
            made.one_call(holders, timing, draw.randbytes(8).hex(), ["alone"] * 9 + ["inside"], stamped_share=1)
        elif manner == "mock server":
            made.one_call(holders, {"at": at + 25 * number, "seconds": 20}, "mock", ["alone", "beside"])
        else:
            styles = ["alone", "alone", "inside", "beside", "other trace", "job"]
            made.one_call(holders, timing, draw.randbytes(8).hex(), styles)
    return made.parts


@dataclass
class ExpectedCall:
    best: Part
    billed: Part
    end: int
    task: tuple | None
    user: str
    owner: Part | None

    @property
    def cost(self):
        if self.billed.output is None or self.billed.rate is None:
            return None
        return Decimal(self.billed.rate * (1000 + 5 * self.billed.output)) / 10**6

    @property
    def is_text(self):
        return self.best.same_call.operation == "chat"

    @property
    def went_wrong(self):
        return self.billed.finish in ("length", "timeout")


def expected_calls(delivered):
    reports, present = defaultdict(list), set(delivered)
    for part in delivered:
        if part.kind == "call":
            reports[part.same_call].append(part)
    calls = []
    for group in reports.values():
        group.sort(key=lambda part: (part.wire.scope != BEST, part.finish != "pending"))
        best = billed = group[0]
        if best.finish == "pending":
            billed, group = group[-1], [best]
        stamped = next((part for part in group if part.task), None)
        owner = None if stamped else next(filter(None, (_owner(part, present) for part in group)), None)
        giver = stamped or owner
        task = giver and (giver.task or _inferred_task(giver))
        user = next((part.user for part in (stamped, *group, owner) if part and part.user), "")
        calls.append(ExpectedCall(best, billed, max(best.end, billed.end), task, user, owner))
    return calls


def _owner(part, present):
    agent, above = None, part.parent
    while above in present:
        if above.task:
            return above
        agent, above = above if above.kind == "agent" else agent, above.parent
    root = part
    while root.parent:
        root = root.parent
    return agent or (root if root in present and root.kind != "call" else None)


def _inferred_task(owner):
    trace_id, span_id = owner.ids
    return f"{trace_id}-{span_id}" if owner.kind == "agent" else trace_id, owner.wire.name, ""


def expected_tasks(delivered, calls):
    """By task: start, end, user, model, outcome, calls, cost and the cost of retries."""
    spans, own_calls = defaultdict(list), defaultdict(list)
    for part in delivered:
        if part.kind in ("task", "outcome"):
            spans[part.task].append(part)
    for one in sorted(calls, key=lambda one: (one.best.start, one.best.wire.span_id)):
        if one.task:
            own_calls[one.task].append(one)
            if one.owner and not one.owner.task:
                spans[one.task] = [one.owner]
    tasks = {}
    for task in {*spans, *own_calls}:
        described, made = sorted(spans[task], key=lambda part: part.end), own_calls[task]
        work = [part for part in described if part.kind != "outcome"]
        if not work and not made:
            continue
        for_text = [one for one in made if one.is_text]
        main = next(iter(for_text or made), None)
        set_outcomes = [part.outcome for part in described if part.outcome]
        ended_well = "failure" if any(one.went_wrong for one in (*made[-1:], *for_text[-1:])) else "success"
        costs = [one.cost for one in made if one.cost is not None]
        retries = [
            one.cost
            for before, one in zip([None, *made], made, strict=False)
            if one.best.attempt > 1
            or (before and before.went_wrong and before.end <= one.best.start and before.is_text == one.is_text)
        ]
        tasks[task] = {
            "start": min([part.start for part in work] + [one.best.start for one in made]),
            "end": max([part.end for part in work] + [one.end for one in made]),
            "user": (work[-1].user if work else "") or (main.user if main else ""),
            "model": main.best.model if main else "",
            "outcome": set_outcomes[-1] if set_outcomes else ended_well if work else "",
            "calls": len(made),
            "cost": sum(costs) if costs or not made else None,
            "retry_cost": sum(filter(None, retries)) or (None if None in retries else 0),
        }
    return tasks
