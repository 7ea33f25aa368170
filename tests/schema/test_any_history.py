"""Whatever happens to a store, and wherever that is cut off, its figures equal an independent calculation."""

import os
import random
from datetime import UTC, datetime
from itertools import count

import pytest
from hypothesis import Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from tests.support import stories
from tests.support.history import NEVER, History
from thinkmeter_schema.settle import affected, rounds, surroundings
from thinkmeter_schema.upkeep import erasure, retention

OCTOBER = datetime(2026, 10, 1, tzinfo=UTC).timestamp()
ZONES = ("UTC", "Asia/Kolkata", "America/New_York")
# Around the start of October in each zone, where days and months are cut and where the horizon will be.
STARTS = [OCTOBER + hours * 3600 + seconds for hours in (-50, -5.5, 0, 4, 30, 31) for seconds in (-45, 200)]
HISTORIES = int(os.environ.get("THINKMETER_TEST_HISTORIES", 2))
a_write = st.one_of(st.just(NEVER), st.integers(0, 12), st.integers(0, 60))


@pytest.fixture(autouse=True)
def _no_other_replicas(monkeypatch):
    for module in (erasure, retention):
        monkeypatch.setattr(module, "REPLICAS_NOTICE_S", 0)


def use_small_budgets(monkeypatch, round_spans, budget_rows, small_trace_spans, heirs):
    monkeypatch.setattr(rounds, "ROUND_SPANS", round_spans)
    monkeypatch.setattr(rounds, "RELATED_ROUND_SPANS", round_spans)
    monkeypatch.setattr(rounds, "ROUND_BUDGET_ROWS", budget_rows)
    monkeypatch.setattr(surroundings, "SMALL_TRACE_SPANS", small_trace_spans)
    monkeypatch.setattr(affected, "MAX_HEIRS", heirs)


def send_some(history, draw, stories_begun=2):
    """Parts of new and earlier stories in any order, so that parents come late, and some that were sent before."""
    for _ in range(stories_begun):
        # Task ids are used again. After an expiry they are new, as a task whose spans have all gone is forgotten.
        task_id = f"{'new' if history.horizon_us else 'old'}{draw.randrange(3)}"
        at = draw.choice([at for at in STARTS if (at - 70) * 1e6 >= history.horizon_us])
        history.waiting += stories.story(draw, at, task_id)
    parts = draw.sample(history.waiting, (2 * len(history.waiting) + 2) // 3)
    history.send(parts + draw.sample(history.delivered, min(3, len(history.delivered))))


@pytest.mark.on_server
@pytest.mark.timeout(120 * HISTORIES)
def test_any_history_gives_the_figures_of_an_independent_calculation(open_store, monkeypatch, engine):
    class Machine(RuleBasedStateMachine):
        history = None

        @initialize(
            seed=st.integers(),
            round_spans=st.sampled_from([12, 30, 1000]),
            budget_rows=st.sampled_from([40, 1000]),
            small_trace_spans=st.sampled_from([0, 5, 12]),
            heirs=st.sampled_from([1, 3]),
        )
        def begin(self, seed, **budgets):
            use_small_budgets(monkeypatch, **budgets)
            self.history, self.draw = History(open_store), random.Random(seed)
            send_some(self.history, self.draw, 3)

        def go_on(self, write):
            """More spans follow each event, so that what it left behind is put to use."""
            self.history.check()
            send_some(self.history, self.draw, self.draw.randrange(2))
            self.history.settle(write)

        @rule(first=a_write, second=a_write)
        def ingest(self, first, second):
            for write in (first, second):
                send_some(self.history, self.draw, 1)
                self.history.settle(write)
            self.history.check()

        @rule(write=a_write)
        def reprice(self, write):
            self.history.reprice(write)
            self.go_on(write)

        @rule(write=a_write)
        def restore_an_earlier_backup(self, write):
            if self.history.saved:
                self.history.restore(write)
            self.history.back_up()
            self.go_on(write)

        @rule(write=a_write)
        def move_to_an_empty_store(self, write):
            self.history.move_to_an_empty_store(write)
            self.go_on(write)

        @rule(name=st.sampled_from(stories.TENANTS + stories.USERS), write=a_write)
        def erase(self, name, write):
            self.history.erase("tenant" if name in stories.TENANTS else "user", name, write)
            self.go_on(write)

        @rule(write=a_write)
        def expire(self, write):
            self.history.expire(write)
            self.go_on(write)

        @precondition(lambda self: not self.history.horizon_us)
        @rule(zone=st.sampled_from(ZONES), write=a_write, changes_back=st.booleans())
        def change_zone(self, zone, write, changes_back):
            before = self.history.zone.key
            self.history.change_zone(zone, write)
            if changes_back:
                self.history.change_zone(before)
            self.go_on(write)

        @rule(write=a_write)
        def rebuild(self, write):
            self.history.rebuild(write)
            self.go_on(write)

        def teardown(self):
            if self.history:
                note(f"The store was {self.history.database}")
                try:
                    self.history.check()
                finally:
                    self.history.close()

    examples = HISTORIES if engine == "embedded" else max(1, HISTORIES // 3)
    run_state_machine_as_test(
        Machine, settings=settings(max_examples=examples, stateful_step_count=10, phases=[Phase.generate])
    )


@pytest.mark.embedded_only
def test_a_round_can_be_cut_off_at_every_write(open_store, monkeypatch):
    use_small_budgets(monkeypatch, round_spans=1000, budget_rows=1000, small_trace_spans=5, heirs=1)
    history, draw = History(open_store), random.Random(1)
    try:
        for write in count():
            send_some(history, draw, 1)
            crashed = history.settle(write)
            history.check()
            if not crashed:
                break
        assert write > 10
    finally:
        history.close()
