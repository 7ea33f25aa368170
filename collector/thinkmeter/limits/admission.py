"""Whether a call may be sent: it reserves its worst case in each of its accounts, waits, or is refused."""

import time
from collections.abc import Generator, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

from thinkmeter.call import Call
from thinkmeter.errors import BudgetExceeded
from thinkmeter.knobs import Settings
from thinkmeter.limits.holdings import Allowance, Holding
from thinkmeter.limits.keeper import REPORT_S, Keeper
from thinkmeter.limits.messages import in_words, scope_of
from thinkmeter.limits.quotes import Size, size_of
from thinkmeter.limits.rulebook import Terms
from thinkmeter.pricing.cost import to_usd
from thinkmeter.scope import Scope

HELD_WAIT_S = 3
"""For calls in progress, here or elsewhere, to give back what they did not use."""
RESTART_WAIT_S = 10
"""From when the service stopped answering. A shorter absence lets no call past a limit."""
_STEP_DOWN_WAIT_S = 2
_PICO_IN_MICRO, _MOST_MICRO = 10**6, 10**9
Reason = Literal["spent", "held", "away"]


def _pauses_s() -> Iterator[float]:
    """A waiting call polls, which works alike on a thread, a greenlet and an event loop."""
    pause_s = 0.002
    while True:
        yield pause_s
        pause_s = min(pause_s * 1.2, 0.05)


def admit(
    keeper: Keeper, call: Call, scope: Scope | None, settings: Settings, body: Any, told_to_gateway: Mapping[str, str]
) -> Generator[float, None, "Admission | None"]:
    pauses_s = _pauses_s()
    while keeper.awaits_first_answer():
        yield next(pauses_s)
    now_s = time.time()
    all_terms = keeper.rulebook.terms_for(scope.stamp if scope else {}, now_s) if keeper.rulebook else []
    if told_to_gateway:
        # The gateway reserves in the accounts that it is told of. Twice would refuse calls too soon.
        all_terms = [terms for terms in all_terms if not set(terms.account.labels) <= told_to_gateway.items()]
    if not (refusing := [terms for terms in all_terms if terms.refuses]):
        return None
    admission = Admission(keeper, call, size_of(call, settings, body), refusing, now_s)
    try:
        while not admission.try_to_reserve():
            yield next(pauses_s)
    finally:
        admission.stop_waiting()
    return admission


class Admission:
    def __init__(self, keeper: Keeper, call: Call, size: Size, terms: list[Terms], now_s: float) -> None:
        self._keeper, self._call, self._size, self._terms, self._began_s = keeper, call, size, terms, now_s
        self._asked_s: float | None = None
        self._waits_in: set[Holding] = set()
        self._reservations: list[tuple[Holding, Allowance, bool]] = []
        self._worst_pico: int | None = None
        self._reserved_pico = 0

    def try_to_reserve(self) -> bool:
        """Raises BudgetExceeded."""
        keeper, model, now_s = self._keeper, self._size.model, time.time()
        with keeper:
            holdings = [keeper.holding(terms.account, now_s) for terms in self._terms]
            is_quoted = model in keeper.quotes.by_model
            self._worst_pico = keeper.quotes.worst_pico(self._size)
            amount_pico = self._amount_pico(holdings, now_s) if is_quoted else 0
            short = [
                (terms, holding)
                for terms, holding in zip(self._terms, holdings, strict=True)
                if not (is_quoted and self._has_room(holding, amount_pico, now_s))
            ]
            must_wait = [self._must_wait(terms, holding, amount_pico, now_s) for terms, holding in short]
            if any(must_wait):
                self._wait(holdings, amount_pico, now_s)
                return False
            self._reserve(holdings, amount_pico, [holding for _, holding in short], now_s)
            return True

    def _amount_pico(self, holdings: list[Holding], now_s: float) -> int:
        """What to reserve. In place of a guess at its answer or its price, a call may have all that is left."""
        size = self._size
        amount_pico = size.guessed_pico if self._worst_pico is None else self._worst_pico
        amount_pico += max(holding.surprise_pico(size.model, now_s) for holding in holdings)
        micro = _in_micro(amount_pico)
        if self._worst_pico is None or not size.is_capped:
            least_micro = max(1, _in_micro(self._keeper.quotes.worst_pico(size._replace(output_tokens=0)) or 0))
            for holding in holdings:
                if (left_pico := holding.left_pico) is not None:
                    micro = min(micro, max(least_micro, left_pico // _PICO_IN_MICRO))
        return micro * _PICO_IN_MICRO

    def _has_room(self, holding: Holding, amount_pico: int, now_s: float) -> bool:
        if holding.answer is None:
            return False
        left_pico = holding.left_pico
        # Without a limit, the budget has just been removed. A call without a price reserves nothing.
        return left_pico is None or (left_pico > 0 and holding.usable_pico(now_s) >= amount_pico)

    def _must_wait(self, terms: Terms, holding: Holding, amount_pico: int, now_s: float) -> bool:
        """False if the call goes through without an allowance. Raises BudgetExceeded."""
        keeper, left_pico = self._keeper, holding.left_pico
        is_spent = left_pico is not None and left_pico < max(1, amount_pico)
        if keeper.away_since_s is not None:
            if is_spent:
                raise self._refusal(terms, holding, "spent", amount_pico)
            if now_s - keeper.away_since_s < RESTART_WAIT_S:
                self._asked_s = None
                return True
            if terms.refuses_while_away:
                raise self._refusal(terms, holding, "away", amount_pico)
            return False
        if is_spent and holding.answered_s > self._began_s - REPORT_S - 1:
            raise self._refusal(terms, holding, "spent", amount_pico)
        if self._asked_s is not None and holding.answered_s > self._asked_s + HELD_WAIT_S:
            raise self._refusal(terms, holding, "held", amount_pico)
        # Every request ends in an answer or a timeout, unless our own thread has failed.
        return now_s - self._began_s < 3 * RESTART_WAIT_S

    def _wait(self, holdings: list[Holding], amount_pico: int, now_s: float) -> None:
        keeper, is_news = self._keeper, False
        if self._size.model not in keeper.quotes.by_model:
            keeper.quotes.want(self._size.model)
        for holding in holdings:
            is_news |= holding.waiting_pico.get(self) != amount_pico
            holding.waiting_pico[self], holding.used_s = amount_pico, now_s
            self._waits_in.add(holding)
        self._asked_s = self._asked_s or now_s
        if is_news:
            keeper.wake()

    def stop_waiting(self) -> None:
        if self._waits_in:
            self._keeper.finishing.append(self._leave_queues)

    def _leave_queues(self) -> None:
        while self._waits_in:
            del self._waits_in.pop().waiting_pico[self]

    def _reserve(self, holdings: list[Holding], amount_pico: int, short: list[Holding], now_s: float) -> None:
        self._leave_queues()
        self._reserved_pico = amount_pico
        self._reservations = [(one, one.reserve(amount_pico, now_s), one not in short) for one in holdings]
        self._call.allowances = ",".join(allowance.id for _, allowance, _ in self._reservations)
        # A guess at the price only keeps other calls back. It never counts as cost.
        self._call.reserved_micro_usd = 0 if self._worst_pico is None else amount_pico // _PICO_IN_MICRO
        if any(holding.is_running_low() for holding in holdings):
            self._keeper.wake()

    def finish(self) -> None:
        """The call has ended. It takes no lock."""
        self._keeper.finishing.append(self._charge)

    def _charge(self) -> None:
        keeper, model = self._keeper, self._size.model
        if keeper.quotes.note_answer(self._call, model) and keeper.away_since_s is None:
            keeper.after_next_answer.append(self._charge)
            for holding, _, _ in self._reservations:
                holding.has_news = True
            keeper.wake()
            return
        cost_pico = (self._call.reserved_micro_usd or 0) * _PICO_IN_MICRO
        try:
            cost_pico = keeper.quotes.cost_pico(self._call, model, cost_pico)
        finally:
            for holding, allowance, was_granted in self._reservations:
                holding.finish(allowance, self._reserved_pico, cost_pico, was_granted=was_granted)
                if self._worst_pico is not None and cost_pico > max(self._reserved_pico, self._worst_pico):
                    holding.note_surprise(model, cost_pico - self._worst_pico, time.time())

    def _refusal(self, terms: Terms, holding: Holding, reason: Reason, amount_pico: int) -> BudgetExceeded:
        holding.refuse(time.time(), is_spent=reason == "spent")
        account, limit_pico = terms.account, holding.answer.limit_pico if holding.answer else None
        budget = f"The {'daily' if account.period == 'day' else 'monthly'} budget for {in_words(account.labels)}"
        left = f"{budget} has {_usd(max(0, holding.left_pico or 0))} left of {_usd(limit_pico or 0)}"
        cause = self._keeper.away_because
        cost = f"{'' if self._size.is_capped else 'over '}{_usd(amount_pico)}"
        messages = {
            "spent": f"{left}, and this call could cost {cost}" if amount_pico > _PICO_IN_MICRO else left,
            "held": f"{left}, but calls in progress may need that",
            "away": f"{budget} refuses calls while the Thinkmeter service cannot be reached ({cause})",
        }
        refusal = BudgetExceeded(messages[reason])
        refusal.reason, refusal.scope, refusal.period = reason, scope_of(account.labels), account.period
        refusal.resets_at = datetime.fromtimestamp(terms.ends_s, UTC)
        refusal.limit_usd = None if limit_pico is None else to_usd(limit_pico)
        return refusal


def _in_micro(amount_pico: int) -> int:
    """Rounded up."""
    return min(-(-amount_pico // _PICO_IN_MICRO), _MOST_MICRO)


def _usd(amount_pico: int) -> str:
    decimals = 2 if amount_pico % 10**10 == 0 or amount_pico >= 10**12 else 4 if amount_pico >= 10**8 else 6
    return f"${to_usd(amount_pico):,.{decimals}f}"


def steps_down(keeper: Keeper, scope: Scope) -> bool:
    """It waits only for an account that is new to this process."""
    began_s, pauses_s = time.time(), _pauses_s()
    while keeper.awaits_first_answer():
        time.sleep(next(pauses_s))
    all_terms = keeper.rulebook.terms_for(scope.stamp, began_s) if keeper.rulebook else []
    while True:
        with keeper:
            holdings = [keeper.holding(terms.account, began_s) for terms in all_terms]
            for holding in holdings:
                holding.used_s = began_s
                if holding.answer and holding.answer.steps_down:
                    holding.step_down()
                    return True
            is_known = all(holding.answer for holding in holdings)
        if is_known or keeper.away_since_s is not None or time.time() - began_s > _STEP_DOWN_WAIT_S:
            return False
        keeper.wake()
        time.sleep(next(pauses_s))
