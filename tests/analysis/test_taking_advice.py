"""Paste the advisor's lines, run the same traffic through the real runner, and find what the card promised."""

import asyncio
import json
from collections import Counter
from dataclasses import dataclass, field

import httpx2
import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import thinkmeter
from tests.support.needs import DAY_S, advised, needs
from tests.support.providers import Script, response
from tests.support.spans import NOON, TEST_PRICES, call, task
from thinkmeter import Policies, Policy
from thinkmeter.pricing import PriceBook
from thinkmeter.pricing.contract import ContractPrice

TASKS = 250
STEPS = {"read": 0.2, "draft": 1, "check": 0.2}
"""How many tokens each step needs, against the usual."""
ODD_NAME = 'a "b"\\ # [[policy]] 租户 \U0001f600'
PRICES = PriceBook([ContractPrice.model_validate(TEST_PRICES[0])])


@pytest.fixture(autouse=True)
def _instrumented(tmp_path):
    thinkmeter.instrument(exporter=InMemorySpanExporter(), spool_dir=tmp_path)


@dataclass
class Day:
    """A day of tasks under a policy. The model makes 100 tokens a second, on a clock that only it moves."""

    policy: Policy
    steps: dict
    is_reported: bool = True
    cut_offs_have_text: bool = True
    now_s: float = 0
    cost_usd: float = 0
    failures: list = field(default_factory=list)
    cut_off: dict = field(default_factory=dict)
    spans: list = field(default_factory=list)

    def __post_init__(self):
        with asyncio.Runner() as runner:
            runner.get_loop().time = lambda: self.now_s
            runner.run(self._run())

    async def _run(self):
        self._client = httpx2.AsyncClient(transport=Script(self._answer))
        policy = self.policy
        named = {"policy": policy.id, "policy_version": policy.version, "policy_definition": policy.definition}
        named = named if self.is_reported else {}
        for place, self._need in enumerate(needs(TASKS)):
            self.now_s, self._attempt = place * DAY_S / TASKS, 0
            self._task = task(f"{policy.version}-{place}", policy.task_type, at=NOON + self.now_s, **named)
            result = await policy.run_async(self._work, prices=PRICES)
            self._task.seconds = NOON + self.now_s - self._task.at
            self._task.attributes["thinkmeter.task.outcome"] = "success" if result.ok else "failure"
            self.spans.append(self._task)
            self.failures.append(result.failure)

    async def _work(self, attempt):
        self._attempt += 1
        for step in self.steps:
            self._step = step
            body = attempt.params("openai.responses", model="house-model")
            answer = await self._client.post("https://api.openai.com/v1/responses", json=body)
            for _ in range(2):
                await asyncio.sleep(0)  # The loop sees the new time, and then acts on a deadline.
            if answer.json()["status"] != "completed":
                return

    def _answer(self, request):
        asked, need = json.loads(request.content), round(self._need * self.steps[self._step])
        tokens = min(need, asked.get("max_output_tokens", need))
        self.spans.append(
            call(
                parent=self._task,
                step=self._step,
                at=NOON + self.now_s,
                seconds=tokens / 100,
                attempt=self._attempt,
                effort=asked["reasoning"]["effort"],
                max_output_tokens=asked.get("max_output_tokens"),
                output_tokens=tokens,
                finish_word=["length" if tokens < need else "stop"],
            )
        )
        self.now_s += tokens / 100
        self.cost_usd += (1000 * 2 + tokens * 10) / 1e6
        if self._attempt == 1:
            self.cut_off[self._step] = self.cut_off.get(self._step, 0) + (tokens < need) / TASKS
        text = "ok" if tokens == need or self.cut_offs_have_text else ""
        return response(text, status="incomplete" if tokens < need else "completed", tokens=(1000, tokens, 0))


def pasted(advice, folder):
    (folder / "policies.toml").write_text(advice["policy_lines"], encoding="utf-8")
    return Policies.load(folder / "policies.toml").resolve(advice["task_type"])


def test_a_cap_for_a_task_of_three_steps_comes_with_the_time_and_money_that_it_needs(service, tmp_path):
    tight = {"max_generated_tokens": 1000, "timeout_ms": 25_000, "max_cost_usd": "0.03"}
    policy = Policy(id=ODD_NAME, version="2", task_type=ODD_NAME, effort="high", **tight)
    beside = Policy(id=ODD_NAME, version="1", task_type=ODD_NAME, effort="high", max_generated_tokens=9000)
    before = Day(policy, STEPS)
    service.send(*before.spans, *Day(beside, {"draft": 1}).spans)
    (advice,) = advised(service, ODD_NAME, target=0.05)["advice"]
    assert (advice["step"], advice["policy_version"], before.cut_off["draft"]) == ("draft", "2", pytest.approx(0.496))

    after = Day(pasted(advice, tmp_path), STEPS)
    assert after.policy.version == "3"
    assert set(after.failures) == {None, "incomplete"}
    assert after.cut_off["draft"] == pytest.approx(advice["expected_cut_off_rate"], abs=0.005)
    assert 0.04 <= after.cut_off["draft"] <= 0.05


def test_the_promised_saving_is_found_where_a_fallback_pays_for_each_cut_off(service, tmp_path):
    fallback = [{"on": ["incomplete"], "max_generated_tokens": 9000}]
    policy = Policy(
        id="p", version="1", task_type="retried", effort="low", max_generated_tokens=1000, fallback=fallback
    )
    before = Day(policy, {"": 1})
    service.send(*before.spans)
    (advice,) = advised(service, "retried", target=0.03)["advice"]

    after = Day(pasted(advice, tmp_path), {"": 1})
    assert after.policy.fallback == policy.fallback
    assert set(after.failures) == {None}
    assert after.cut_off[""] == pytest.approx(advice["expected_cut_off_rate"], abs=0.005)
    assert float(advice["monthly_change_usd"]) == pytest.approx(30 * (after.cost_usd - before.cost_usd), rel=0.05)


def test_no_retry_is_counted_on_where_the_fallback_does_not_run(service, tmp_path):
    fallback = [{"on": ["incomplete"], "max_generated_tokens": 9000}]
    policy = Policy(id="p", version="1", task_type="mute", effort="low", max_generated_tokens=1000, fallback=fallback)
    before = Day(policy, {"": 1}, cut_offs_have_text=False)
    assert Counter(before.failures) == {None: TASKS / 2, "empty": TASKS / 2}
    service.send(*before.spans, *Day(policy.changed(version="2", max_generated_tokens=8000), {"": 1}).spans)
    (advice,) = advised(service, "mute", target=0.03)["advice"]

    after = Day(pasted(advice, tmp_path), {"": 1}, cut_offs_have_text=False)
    assert after.failures.count("empty") / TASKS == pytest.approx(advice["expected_cut_off_rate"], abs=0.005)
    assert float(advice["monthly_bill_change_usd"]) == pytest.approx(30 * (after.cost_usd - before.cost_usd), rel=0.05)


def test_a_deadline_that_suits_one_call_of_three_is_raised(service, tmp_path):
    steps = dict.fromkeys(STEPS, 1)
    policy = Policy(id="t", version="1", task_type="late", effort="low", max_generated_tokens=9000, timeout_ms=60_000)
    before = Day(policy, steps)
    service.send(*before.spans)
    (advice,) = advised(service, "late")["advice"]
    assert (advice["kind"], before.failures.count("timeout")) == ("raise_timeout", sum(n >= 2000 for n in needs(TASKS)))
    after = Day(pasted(advice, tmp_path), steps)
    assert after.failures.count("timeout") == sum(need >= 4000 for need in needs(TASKS)) == 3


def test_a_first_policy_lets_healthy_tasks_of_three_calls_finish(service, tmp_path):
    steps = dict.fromkeys(STEPS, 1)
    before = Day(Policy(id="x", version="0", task_type="plain", effort="medium"), steps, is_reported=False)
    service.send(*before.spans)
    (advice,) = advised(service, "plain")["advice"]

    after = Day(pasted(advice, tmp_path), steps)
    assert (advice["kind"], after.policy.effort) == ("set_cap", "medium")
    assert 1 < after.policy.timeout_ms / (3 * 10 * sorted(needs(TASKS))[-3]) < 1.5
    assert Counter(after.failures) == {None: 245, "incomplete": 5}
    assert after.cut_off["read"] == pytest.approx(advice["expected_cut_off_rate"]) == 0.02
