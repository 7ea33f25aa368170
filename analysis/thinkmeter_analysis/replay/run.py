"""Run cases at each level, within a spending limit, keeping each result as it comes."""

import asyncio
import hashlib
import inspect
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

import thinkmeter
from thinkmeter.call import Call
from thinkmeter.context import current_scope, using
from thinkmeter.policies import Policy, PolicyError
from thinkmeter.policies.runner import Stopped, trouble_with
from thinkmeter.policies.spending import cost_usd, most_usd
from thinkmeter.pricing import PriceBook
from thinkmeter.scope import REPLAY, Scope
from thinkmeter_analysis.replay.cases import Case
from thinkmeter_schema.errors import Invalid


class Trial(msgspec.Struct):
    """A line of the results file. It holds no input and no answer."""

    setup: str
    case: str
    level: str
    cost_usd: Decimal = Decimal()
    """A call with no usage counts as the most that it could have cost."""
    scoring_cost_usd: Decimal = Decimal()
    seconds: float = 0
    score: float | None = None
    """None if the trial was stopped or broke, and must be run again."""
    failure: str | None = None
    is_cost_known: bool = True
    """False if `cost_usd` is only the most that it could be."""


def read_trials(path: Path, setup: str) -> list[Trial]:
    # A last line without its end was cut off in mid-write.
    *lines, last = path.read_bytes().split(b"\n") if path.exists() else [b""]
    lines += [] if last.startswith(b'{"setup"'[: len(last)]) else [last]
    try:
        trials = [msgspec.json.decode(line, type=Trial) for line in lines if line.strip()]
    except msgspec.DecodeError:
        raise Invalid(f"{path} is not a results file of a replay. Choose another with --results") from None
    if any(trial.setup != setup for trial in trials):
        raise Invalid(f"{path} has results of another function, scorer or policy. Choose another with --results")
    return trials


class _SpendingLimit:
    """Sets aside the most that each call can cost before it is sent, so that concurrent calls cannot overspend."""

    def __init__(self, left_usd: Decimal, prices: PriceBook) -> None:
        self.stopped_for: str | None = None
        self._left_usd, self._prices = left_usd, prices
        self._held: dict[int, Decimal] = {}
        self._lock = threading.Lock()

    def hold(self, call: Call) -> None:
        # A token is at least a byte, so this bounds a text prompt.
        most = most_usd(call, call.request_bytes, self._prices)
        with self._lock:
            if most is None:
                self.stopped_for = (
                    f"{call.request_model} has no price or the call has no cap, so the limit cannot be kept"
                )
            elif most > self._left_usd:
                self.stopped_for = self.stopped_for or "a further call could pass the spending limit"
            if self.stopped_for or most is None:
                raise Stopped
            self._held[id(call)] = most
            self._left_usd -= most

    def pay(self, call: Call) -> Decimal:
        known = cost_usd(call, self._prices)
        with self._lock:
            held = self._held.pop(id(call), Decimal())
            paid = held if known is None else known
            self._left_usd += held - paid
        return paid


@dataclass(frozen=True)
class Replay:
    function: Callable[[Case, Policy], Any]
    scorer: Callable[[Case, Any], Any]
    policy: Policy
    levels: Sequence[str]
    max_usd: Decimal
    prices: PriceBook
    results: Path
    concurrency: int = 4

    @property
    def setup(self) -> str:
        names = [f"{one.__module__}:{getattr(one, '__qualname__', '')}" for one in (self.function, self.scorer)]
        return hashlib.sha256(repr((names, self.policy.definition)).encode()).hexdigest()[:12]

    def run(self, cases: Mapping[str, Case], on_trial: Callable[[Trial], object]) -> tuple[list[Trial], str | None]:
        """Every trial so far, and why it stopped early if it did. The limit covers earlier runs of the same file."""
        trials = read_trials(self.results, self.setup)
        _drop_cut_line(self.results)
        done = {(trial.case, trial.level) for trial in trials if trial.score is not None}
        spent_usd = sum((trial.cost_usd + trial.scoring_cost_usd for trial in trials), Decimal())
        limit, lock = _SpendingLimit(self.max_usd - spent_usd, self.prices), threading.Lock()
        for trial in trials:
            on_trial(trial)

        def work(key: str, level: str) -> None:
            if not limit.stopped_for:
                trial = self._trial(key, cases[key], level, limit)
                with lock, self.results.open("ab") as file:
                    file.write(msgspec.json.encode(trial) + b"\n")
                    trials.append(trial)
                    on_trial(trial)

        with ThreadPoolExecutor(self.concurrency) as pool:
            # Case by case, so that a run that stops early still has pairs.
            jobs = [pool.submit(work, key, level) for key in cases for level in self.levels if (key, level) not in done]
            try:
                for job in jobs:
                    job.result()
            except BaseException:
                limit.stopped_for = "it was interrupted"
                raise
        return trials, limit.stopped_for

    def _trial(self, key: str, case: Case, level: str, limit: _SpendingLimit) -> Trial:
        trial, calls = Trial(self.setup, key, level), list[Call]()
        version = f"{self.policy.version}-replay-{level}-{self.setup[:4]}"
        policy = self.policy.changed(effort=level, enabled=True, budget_tokens=None, fallback=[], version=version)

        def after_call(call: Call) -> None:
            calls.append(call)
            trial.cost_usd += limit.pay(call)
            trial.is_cost_known &= cost_usd(call, self.prices) is not None

        def after_scoring_call(call: Call) -> None:
            trial.scoring_cost_usd += limit.pay(call)

        with thinkmeter.task(policy.task_type or policy.id, policy=policy, environment=REPLAY) as task:
            scope = replace(current_scope() or Scope({}), check_policy=None, before_call=limit.hold)
            began = time.perf_counter()
            try:
                with using(replace(scope, after_call=after_call)):
                    answer, error = _attempt(self.function, dict(case), policy)
                trial.seconds, trial.failure = time.perf_counter() - began, trouble_with(calls[-1]) if calls else None
                if isinstance(error, PolicyError) or not (calls or error):
                    raise Invalid(str(error or "The function made no model call that Thinkmeter could record"))
                if error is None:
                    with using(replace(scope, after_call=after_scoring_call)):
                        trial.score = _score(*_attempt(self.scorer, case, answer), trial)
                else:
                    # Raising over a cut-off answer is that level's failure. Anything else may pass, so it is run again.
                    trial.score, trial.failure = (
                        (0, trial.failure) if trial.failure else (None, f"error: {type(error).__name__}")
                    )
            except Stopped:
                trial.failure = "stopped"
            if trial.score is not None and trial.score <= 0:
                trial.failure = trial.failure or "wrong"
            if trial.failure:
                task.fail(trial.failure, score=trial.score)
            else:
                task.succeed(score=trial.score)
        return trial


def _drop_cut_line(path: Path) -> None:
    with path.open("a+b") as file:
        file.seek(0)
        file.truncate(file.read().rfind(b"\n") + 1)


def _attempt(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Exception | None]:
    try:
        value = function(*arguments)
        return asyncio.run(value) if inspect.iscoroutine(value) else value, None
    except Exception as error:
        return None, error


def _score(value: Any, error: Exception | None, trial: Trial) -> float | None:
    if error is not None:
        trial.failure = trial.failure or f"scorer error: {type(error).__name__}"
        return None if trial.failure.startswith("scorer") else 0
    if not isinstance(value, int | float | Decimal) or not math.isfinite(value):
        raise Invalid(f"The scorer must return a number, or true or false, not {type(value).__name__}")
    return float(value)
