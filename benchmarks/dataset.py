"""Thirty days of generated calls: 20 task types, 12 models, 5 levels, 1,000 tenants and 100,000 users.

The rows go straight into `spans`, and the real settler makes everything else from them.
"""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.common import HOME
from thinkmeter_schema.settle import Settler
from thinkmeter_schema.store.connection import Store
from thinkmeter_schema.store.migrate import migrate
from thinkmeter_schema.times import from_microseconds, microseconds

DAYS = 30
LEVELS = ["minimal", "low", "medium", "high", "xhigh"]
MODELS = [
    *(("openai", model) for model in ("gpt-5.5", "gpt-5.4", "gpt-5.4-mini", "gpt-5.4-nano", "gpt-5.2", "o3")),
    *(("anthropic", f"claude-{model}") for model in ("opus-4-7", "sonnet-4-6", "haiku-4-5")),
    *(("gcp.gemini", f"gemini-{model}") for model in ("3.5-flash", "2.5-pro", "2.5-flash")),
]
_TASKS_PER_BATCH = 2000
_TASKS_PER_INSERT = 500_000


@dataclass(frozen=True)
class Dataset:
    path: Path
    calls: int
    end: datetime

    @property
    def start(self) -> datetime:
        return self.end - timedelta(DAYS)

    @property
    def period(self) -> dict[str, str]:
        return {"from": self.start.isoformat(), "to": self.end.isoformat()}

    def selects(self) -> list[str]:
        """The spans, in pieces. A task has two calls and a span of its own."""
        tasks = self.calls // 2
        return [
            self._spans(first, min(_TASKS_PER_INSERT, tasks - first)) for first in range(0, tasks, _TASKS_PER_INSERT)
        ]

    def _spans(self, first_task: int, tasks: int) -> str:
        def uniform(of: str, salt: int) -> str:
            return f"((cityHash64({of}, {salt}) % 1000003 + 0.5) / 1000003)"

        def bell(of: str, salt: int) -> str:
            return f"(sqrt(-2 * log({uniform(of, salt)})) * cos(6.2832 * {uniform(of, salt + 50)}))"

        def of_call(value: str, otherwise: str = "''") -> str:
            return f"if(is_call, {value}, {otherwise})"

        # No task starts in a day's last minute, so that a baseline without a join can give the same daily figures.
        step_days = DAYS / (self.calls // 2)
        return f"""
        WITH intDiv(number, 3) AS task, number % 3 AS place, place < 2 AS is_call,
            cityHash64(task, 1) % 20 AS kind, cityHash64(task, 2) % 100000 AS person,
            cityHash64(number, 3) % 12 + 1 AS which, cityHash64(number, 4) % 5 + 1 AS depth,
            {uniform("number", 5)} AS luck, is_call AND luck >= 0.015 AS answered,
            toUInt32(exp(4.5 + depth * 0.6 + 0.7 * {bell("number", 6)})) + 1 AS generated,
            toUInt32(exp(7.5 + 0.8 * {bell("number", 7)})) AS prompt, luck > 0.99 AS is_empty,
            if(is_empty, generated, toUInt32(generated * {uniform("number", 8)})) AS thought,
            if(cityHash64(number, 9) % 2, intDiv(prompt, 256) * 128, 0) AS cached,
            task * {step_days} AS days,
            {microseconds(self.start)} + toInt64(days * 86340e6) + toInt64(days) * 60000000 AS began,
            toInt64(which * 250000) AS rate
        SELECT 1 + intDiv(task, {_TASKS_PER_BATCH}) AS batch, reinterpretAsUUID(sipHash128(task)) AS trace_id,
            cityHash64(number, 10) AS span_id, {of_call("cityHash64(task * 3 + 2, 10)", "0")} AS parent_id,
            {of_call("'call'", "'task'")} AS role, began + if(place = 1, 30000000, 0) AS started_us,
            started_us + {of_call(f"300000 + toInt64(generated * 12000 * exp(0.2 * {bell('number', 11)}))", "90000000")}
                AS ended_us,
            concat('service-', toString(kind % 4)) AS service, 'production' AS environment,
            'thinkmeter' AS instrumentation, concat('case-', toString(task)) AS task_id,
            concat('type-', leftPad(toString(kind), 2, '0')) AS task_type,
            if(task * 2 > {self.calls // 2} AND kind % 4 = 0, '4', '3') AS policy_version,
            concat('tenant-', toString(person % 1000)) AS tenant, concat('team-', toString(kind % 5)) AS team,
            concat('user-', toString(person)) AS user,
            {of_call("''", f"if({uniform('task', 12)} < 0.93, 'success', 'failure')")} AS outcome,
            {of_call("'chat'")} AS operation, {of_call(f"{[provider for provider, _ in MODELS]}[which]")} AS provider,
            {of_call(f"{[model for _, model in MODELS]}[which]")} AS model, model AS request_model,
            if(answered, concat('resp_', lower(hex(cityHash64(number, 13)))), '') AS response_id,
            {of_call(f"{LEVELS}[depth]")} AS effort, {of_call("16000", "NULL")} AS max_output_tokens,
            {of_call("toBool(answered AND NOT is_empty)", "NULL")} AS has_output, 1 AS attempt,
            multiIf(NOT is_call, '', luck < 0.01, 'error', luck < 0.015, 'timeout', luck > 0.97, 'incomplete',
                'completed') AS finish, if(finish = 'incomplete', 'max_tokens', '') AS incomplete_reason,
            if(answered AND kind % 2 = 0, intDiv((ended_us - started_us) * thought, generated), NULL) AS first_token_us,
            if(answered, prompt, NULL) AS input_tokens, if(answered, cached, NULL) AS cache_read_tokens,
            if(answered, 0, NULL) AS cache_write_tokens, if(answered, generated, NULL) AS output_tokens,
            if(answered, thought, NULL) AS reasoning_tokens,
            answered * (prompt - cached) * rate AS input_cost_pico,
            answered * cached * intDiv(rate, 10) AS cache_cost_pico, 9 * cache_cost_pico AS cache_savings_pico,
            answered * thought * rate * 5 AS reasoning_cost_pico,
            answered * (generated - thought) * rate * 5 AS visible_cost_pico,
            input_cost_pico + cache_cost_pico + reasoning_cost_pico + visible_cost_pico AS list_cost_pico,
            if(answered OR finish = 'error', list_cost_pico, NULL) AS cost_pico,
            if(answered, 'list', '') AS cost_source
        FROM numbers({first_task * 3}, {tasks * 3})"""


def dataset(calls: int) -> Dataset:
    """Built once, in a process of its own because a process can hold only one embedded store."""
    path = HOME / f"calls-{calls}"
    if not (path / "built.json").exists():
        subprocess.run([sys.executable, "-m", "benchmarks.dataset", str(calls)], check=True)
    return Dataset(path, calls, datetime.fromisoformat(json.loads((path / "built.json").read_text())["end"]))


def _build(calls: int) -> None:
    """An interrupted build goes on where it was. A piece that it repeats is only a resend."""
    store = Store(path=HOME / f"calls-{calls}")
    migrate(store)
    stored, first_us = store.rows("SELECT count(), min(started_us) FROM spans")[0]
    end = from_microseconds(first_us) + timedelta(DAYS) if stored else datetime.now(UTC)
    made = Dataset(HOME / f"calls-{calls}", calls, end.replace(hour=0, minute=0, second=0, microsecond=0))
    settler, began, selects = Settler(store), time.monotonic(), made.selects()
    for done, select in list(enumerate(selects, 1))[stored // (3 * _TASKS_PER_INSERT) :]:
        columns = ", ".join(name for name, *_ in store.rows(f"DESCRIBE ({select})"))
        store.run(f"INSERT INTO spans ({columns}) {select} SETTINGS max_memory_usage = 0")
        settler.catch_up()
        print(f"Built {done} of {len(selects)} pieces in {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)
    settler.catch_up()
    # A store that has run for a month has long since merged its rollups.
    for table in ("call_totals", "task_totals", "distributions"):
        store.run(f"OPTIMIZE TABLE {table} FINAL")
    sizes = store.rows("SELECT table, sum(bytes_on_disk) FROM system.parts WHERE active GROUP BY table")
    (made.path / "built.json").write_text(json.dumps({"end": made.end.isoformat(), "bytes": dict(sizes)}))


if __name__ == "__main__":
    _build(int(sys.argv[1]))
