"""Synthetic traffic of a company that does not exist, with four faults planted in it.

- Version 4 of the invoice policy lowers the cap, and answers come back empty.
- For three hours one day, support replies are several times slower.
- One tenant's research agent starts to loop.
- Ticket triage runs half its tasks at high effort, which does no better than low.
"""

import math
import random
from collections import defaultdict
from dataclasses import dataclass

from thinkmeter.call import Call
from thinkmeter.delivery.record import Record
from thinkmeter.policies import Policy
from thinkmeter.vocabulary import NAME_OF, TAG_PREFIX

DAYS = 45
DAY_S = 86_400
BAD_POLICY_DAYS_AGO = 6
INCIDENT_DAYS_AGO, INCIDENT_S = 11, 3 * 3600
RUNAWAY_DAYS_AGO, RUNAWAY_TENANT = 4, "tenant-kestrel"
_TENANTS = [f"tenant-{bird}" for bird in ("heron", "plover", "kestrel", "avocet", "wren", "ibis", "tern")] + [
    "租户-朱鹮"
]
_THINKING = {"low": 1.0, "medium": 2.6, "high": 6.0}


@dataclass(frozen=True)
class _Work:
    task_type: str
    service: str
    team: str
    tasks_per_day: int
    provider: str
    model: str
    success_by_level: dict[str, float]
    steps: tuple[str, ...]
    input_tokens: int
    reasoning_tokens: int
    """The median at low effort."""
    visible_tokens: int
    cap: int
    tokens_per_s: int = 110


_WORK = (
    _Work(
        "support_reply",
        "helpdesk",
        "support",
        620,
        "openai",
        "gpt-5.4-mini",
        {"low": 0.95},
        ("classify", "draft", "check"),
        1800,
        110,
        130,
        2000,
        170,
    ),
    _Work(
        "invoice_extraction",
        "billing",
        "finance",
        640,
        "openai",
        "gpt-5.5",
        {"medium": 0.97},
        ("",),
        3000,
        330,
        240,
        4000,
    ),
    _Work(
        "ticket_triage",
        "helpdesk",
        "support",
        240,
        "gcp.gemini",
        "gemini-3.5-flash",
        {"low": 0.93, "high": 0.93},
        ("",),
        1200,
        300,
        50,
        12_000,
        200,
    ),
    _Work(
        "contract_risk_review",
        "contracts",
        "legal",
        50,
        "anthropic",
        "claude-sonnet-4-6",
        {"medium": 0.76, "high": 0.92},
        ("extract", "assess"),
        14_000,
        900,
        700,
        24_000,
        70,
    ),
    _Work(
        "research_agent",
        "research",
        "product",
        14,
        "anthropic",
        "claude-opus-4-7",
        {"high": 0.85},
        ("plan", "search", "search", "write"),
        20_000,
        500,
        600,
        32_000,
        60,
    ),
)


class Story:
    def __init__(self, now_s: float) -> None:
        self._now_s = now_s
        self.incident_s = int(now_s // DAY_S - INCIDENT_DAYS_AGO) * DAY_S + DAY_S // 2
        """When the incident begins: at noon UTC, the busiest time."""
        self._random = random.Random(7)
        self._tasks = 0
        self._definitions: dict[tuple[str, str], str] = {}

    def tasks_ending(self, start_s: float, end_s: float) -> dict[str, list[Record]]:
        """By service."""
        records: dict[str, list[Record]] = defaultdict(list)
        for work in _WORK:
            at_s = start_s
            while (at_s := at_s + self._random.expovariate(work.tasks_per_day * 1.25 / DAY_S)) < end_s:
                # Thinned to a daily rhythm.
                if self._random.random() < 0.8 + 0.2 * math.sin(math.tau * (at_s / DAY_S - 0.3)):
                    records[work.service] += self._task(work, at_s)
        return records

    def _task(self, work: _Work, ended_s: float) -> list[Record]:
        draw, days_ago = self._random, (self._now_s - ended_s) / DAY_S
        self._tasks += 1
        level = draw.choice(list(work.success_by_level))
        tenant, steps, cap = draw.choice(_TENANTS), work.steps, work.cap
        version = str(list(work.success_by_level).index(level) + 1)
        if work.task_type == "invoice_extraction":
            version, cap = ("4", 1200) if days_ago < BAD_POLICY_DAYS_AGO else ("3", cap)
        if work.task_type == "research_agent" and days_ago < RUNAWAY_DAYS_AGO and draw.random() < 0.6:
            tenant, steps = RUNAWAY_TENANT, ("plan", *["search"] * draw.randint(15, 40), "write")
        in_incident = 0 <= ended_s - self.incident_s < INCIDENT_S and work.task_type == "support_reply"
        stamp: dict[str, object] = {
            NAME_OF["task_id"]: f"{work.task_type.partition('_')[0]}-{self._tasks}",
            NAME_OF["task_type"]: work.task_type,
            NAME_OF["policy_version"]: version,
            NAME_OF["tenant"]: tenant,
            NAME_OF["team"]: work.team,
            NAME_OF["user"]: f"user-{draw.randrange(300)}",
            f"{TAG_PREFIX}plan": "pro" if _TENANTS.index(tenant) % 3 else "free",
        }
        trace_id, task_span_id = draw.getrandbits(128), draw.getrandbits(64)
        records, clock_ns, answered = [], 0, True
        for place, step in enumerate(steps):
            for attempt in (1, 2):
                call, latency_s = self._call(work, level, cap, place, 7 if in_incident else 1)
                call.attempt, started_ns, clock_ns = attempt, clock_ns, clock_ns + int(latency_s * 1e9)
                attributes = stamp | {NAME_OF["step"]: step or None}
                record = Record(trace_id, draw.getrandbits(64), task_span_id, "chat", started_ns, clock_ns, attributes)
                record.call, record.failed = call, call.error_type is not None
                records.append(record)
                if answered := call.finish_word == "stop":
                    break
        succeeded = answered and draw.random() < work.success_by_level[level]
        result = {
            NAME_OF["kind"]: "task",
            NAME_OF["outcome"]: "success" if succeeded else "failure",
            NAME_OF["review"]: "needed" if draw.random() < (0.02 if succeeded else 0.7) else None,
            NAME_OF["score"]: round(draw.uniform(0.7, 1) if succeeded else draw.uniform(0.1, 0.6), 2),
            NAME_OF["policy_definition"]: self._definition(work, version, level, cap),
        }
        records.append(Record(trace_id, task_span_id, 0, work.task_type, 0, clock_ns, stamp | result))
        offset_ns = int(ended_s * 1e9) - clock_ns
        for record in records:
            record.started_ns += offset_ns
            record.ended_ns += offset_ns
        return records

    def _definition(self, work: _Work, version: str, level: str, cap: int) -> str:
        key = work.task_type, version
        if key not in self._definitions:
            policy = Policy(
                id=work.task_type, version=version, task_type=work.task_type, effort=level, max_generated_tokens=cap
            )
            self._definitions[key] = policy.definition
        return self._definitions[key]

    def _call(self, work: _Work, level: str, cap: int, place: int, slowdown: float) -> tuple[Call, float]:
        draw = self._random
        call = Call(
            "chat", work.provider, work.model, work.model, max_output_tokens=cap, account=f"{work.provider}-main"
        )
        if work.provider == "gcp.gemini":
            call.thinking_level = level
        else:
            call.effort = level
        luck = draw.random()
        if luck < 0.004:
            call.error_type, call.http_status = "429", 429
            return call, 0.2
        if luck < 0.005:
            call.error_type = "ReadTimeout"
            return call, 20 if level == "low" else 120
        thinking = int(work.reasoning_tokens * _THINKING[level] * draw.lognormvariate(0, 0.5))
        visible = int(work.visible_tokens * draw.lognormvariate(0, 0.25)) + 1
        call.reasoning_tokens, call.output_tokens = min(thinking, cap), min(thinking + visible, cap)
        call.input_tokens = int(work.input_tokens * (1 + place / 10) * draw.lognormvariate(0, 0.3))
        call.cache_read_tokens, call.cache_write_tokens = call.input_tokens // 2 if place else 0, 0
        call.finish_word = "length" if thinking + visible > cap else "stop"
        call.has_output = thinking < cap
        pace_s = slowdown * draw.lognormvariate(0, 0.12) / work.tokens_per_s
        if call.has_output:
            call.first_token_s = round(0.4 + thinking * pace_s, 2)
        return call, 0.4 + call.output_tokens * pace_s
