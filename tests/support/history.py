"""A store that things happen to, beside a plain record of what it must then hold."""

import io
from collections import Counter, defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

from tests.support import stories
from tests.support.crashes import crash_at
from tests.support.spans import request_body
from thinkmeter_schema.query.query import Query
from thinkmeter_schema.upkeep import backup
from thinkmeter_schema.upkeep.erasure import erase
from thinkmeter_schema.upkeep.rebuild import rebuild
from thinkmeter_schema.upkeep.retention import expire
from thinkmeter_service.config import Config
from thinkmeter_service.service import Service

NEVER = 10**9
_TOTALS = ("calls", "cost_usd", "tasks", "successful_tasks", "retry_cost_usd")


class History:
    def __init__(self, open_store):
        self._open_store = open_store
        self.database, self.zone, self.rate, self.models = None, ZoneInfo("UTC"), 2, ["house"]
        self.waiting, self.delivered, self.stand_ins = [], [], {}
        self.horizon_us, self.expired_totals, self.saved = 0, {}, None
        self.service = None
        self.restart()

    def restart(self):
        self.close()
        config = Config.model_validate({"prices": stories.prices(self.rate, self.models), "timezone": self.zone.key})
        self.service = Service(self._open_store(self.database, zone=self.zone), config)
        self.store, self.settler, self.database = self.service.store, self.service.settler, self.service.store.database

    def close(self):
        if self.service:
            self.service.close()

    def attempt(self, write, work):
        """Whether it crashed."""
        with crash_at(write) as crashed:
            work()
        if crashed:
            self.restart()
        return bool(crashed)

    def send(self, parts):
        receipt = self.service.ingest.accept(request_body([part.wire for part in parts]))
        receipt.stored.result()
        assert receipt.rejected_spans == sum(part.start < self.horizon_us for part in parts)
        for part in parts:
            if part in self.waiting:
                self.waiting.remove(part)
                self.delivered.append(part)
                part.rate = self.rate if part.model in self.models else None

    def settle(self, write=NEVER):
        return self.attempt(write, lambda: self.settler.catch_up())

    def reprice(self, write=NEVER):
        self.rate, self.models = self.rate + 1, ["house", "newcomer"]
        self.restart()
        reprice = self.service.repricing.preview(
            datetime(2026, 9, 1, tzinfo=UTC), datetime(2026, 11, 1, tzinfo=UTC), ""
        )
        self.service.repricing.advance()
        self.service.repricing.apply(reprice.id, "")
        crashed = self.attempt(write, lambda: self.service.repricing.advance())
        self.service.repricing.advance()
        for call in stories.expected_calls(self.delivered):
            call.billed.rate = self.rate
        return crashed

    def back_up(self):
        self.saved = b"".join(backup.back_up(self.store))

    def restore(self, write=NEVER):
        def restore():
            backup.restore(self.store, self.settler, io.BytesIO(self.saved))

        if crashed := self.attempt(write, restore):
            restore()
        return crashed

    def move_to_an_empty_store(self, write=NEVER):
        self.back_up()
        self.database = None
        self.restart()
        return self.restore(write)

    def erase(self, dimension, name, write=NEVER):
        crashed = self.attempt(write, lambda: erase(self.store, self.settler, dimension, name, ""))
        self.service.finish_erasure()
        if erased := self.store.erased.find(dimension, name):
            assert self.stand_ins.setdefault(name, erased.stand_in) == erased.stand_in
        return crashed

    def expire(self, write=NEVER):
        def expire_september():
            expire(self.store, self.settler, 1, datetime(2026, 11, 15, tzinfo=UTC))

        self.settle()
        if crashed := self.attempt(write, expire_september):
            expire_september()
        if self.store.detail_since and not self.horizon_us:
            self.expired_totals = {key: sums for key, sums in self._totals().items() if key[0] < "2026-10"}
            self.horizon_us, self.saved = round(datetime(2026, 10, 1, tzinfo=self.zone).timestamp() * 1e6), None
            self._forget_what_cannot_be_placed()
        return crashed

    def _forget_what_cannot_be_placed(self):
        """A late span can be placed only if its trace, or its task, was seen to go on past the horizon."""
        both_sides = defaultdict(set)
        for part in self.delivered:
            if part.kind != "outcome":
                both_sides[part.wire.trace_id].add(part.start < self.horizon_us)
        old = [part for part in (*self.delivered, *self.waiting) if part.start < self.horizon_us]
        old_traces = {part.wire.trace_id for part in old}
        old_calls, old_tasks = (
            {part.same_call for part in old if part.same_call},
            {part.task for part in old if part.task},
        )
        going_on = {task for task, row in self._tasks().items() if row["start"] < self.horizon_us <= row["end"]}
        self.waiting = [
            part
            for part in self.waiting
            if part.start >= self.horizon_us
            and part.same_call not in old_calls
            and (part.wire.trace_id not in old_traces or (part.kind == "call" and part.task in going_on))
            and (part.task not in old_tasks or part.task in going_on)
            and (part.task or part.wire.trace_id not in old_traces)
        ]

    def change_zone(self, zone, write=NEVER):
        self.zone = ZoneInfo(zone)
        self.restart()
        return self.settle(write)

    def rebuild(self, write=NEVER):
        return self.attempt(write, lambda: (rebuild(self.store, self.settler, ""), self.settler.catch_up()))

    def _tasks(self):
        return stories.expected_tasks(self.delivered, stories.expected_calls(self.delivered))

    def _totals(self):
        """By day and tenant, for what has not expired."""
        totals = defaultdict(Counter)

        def add(start_us, task, **sums):
            if start_us >= self.horizon_us:
                day = f"{datetime.fromtimestamp(start_us / 1e6, self.zone):%Y-%m-%d}"
                totals[day, task[2] if task else ""].update(sums)

        for call in stories.expected_calls(self.delivered):
            add(call.best.start, call.task, calls=1, cost_usd=call.cost or 0)
        for task, row in self._tasks().items():
            add(
                row["start"],
                task,
                tasks=1,
                successful_tasks=row["outcome"] == "success",
                retry_cost_usd=row["retry_cost"] or 0,
            )
        return totals

    def _renamed(self, text):
        for name, stand_in in self.stand_ins.items():
            text = text.replace(name, stand_in)
        return text

    def check(self):
        self.settler.catch_up()
        progress = self.settler.progress()
        assert (progress.pending_spans, progress.set_aside_spans) == (0, 0)
        calls = [
            (*call.best.ids, *map(self._renamed, (*(call.task or ("", "", "")), call.user)), call.cost)
            for call in stories.expected_calls(self.delivered)
            if call.best.start >= self.horizon_us
        ]
        stored = self.store.rows(
            "SELECT trace_id, span_id, task_id, task_type, tenant, user, toString(cost_usd) FROM calls"
        )
        assert Counter((*(text or "" for text in row[:-1]), _money(row[-1])) for row in stored) == Counter(calls)
        tasks = [
            (
                *map(self._renamed, (*task, row["user"], row["outcome"], row["model"])),
                row["start"],
                row["end"],
                row["calls"],
                row["cost"],
                row["retry_cost"],
            )
            for task, row in self._tasks().items()
            if row["start"] >= self.horizon_us
        ]
        stored = self.store.rows(
            """SELECT task_id, task_type, tenant, user, outcome, model, toUnixTimestamp64Micro(started_at),
                toUnixTimestamp64Micro(ended_at), calls, toString(cost_usd), toString(retry_cost_usd) FROM tasks"""
        )
        found = [(*(text or "" for text in row[:6]), *row[6:9], *map(_money, row[9:])) for row in stored]
        assert Counter(found) == Counter(tasks)
        totals = {**self._totals(), **self.expired_totals}
        rows = self.service.workspace.rows(Query(_TOTALS, ("day", "tenant")))
        assert {(row["day"], row["tenant"] or ""): [row[name] or 0 for name in _TOTALS] for row in rows} == {
            (day, self._renamed(tenant)): [sums[name] for name in _TOTALS] for (day, tenant), sums in totals.items()
        }


def _money(text):
    return None if text is None else Decimal(text)
