"""Spending limits, which the service decides and each process enforces. `docs/architecture.md` tells how."""

import os
from collections.abc import Generator, Mapping, Sequence
from typing import Any

from thinkmeter.call import Call
from thinkmeter.delivery.sender import ServiceSender
from thinkmeter.delivery.shipper import Destination
from thinkmeter.errors import Refused
from thinkmeter.faults import contained
from thinkmeter.knobs import Settings
from thinkmeter.limits import admission
from thinkmeter.limits.keeper import Keeper
from thinkmeter.scope import Scope

_keeper: Keeper | None = None


def start(destinations: Sequence[Destination]) -> None:
    global _keeper
    service = next((one for one in destinations if isinstance(one.sender, ServiceSender)), None)
    if _keeper is None or _keeper.destination != service:
        give_back()
        if _keeper is not None:
            _keeper.stop()
        _keeper = None
        with contained:
            _keeper = Keeper(service).started() if service else None


def _own_keeper() -> Keeper | None:
    """A forked child needs allowances of its own. Servers that fork in C run no hook to tell us sooner."""
    if _keeper is not None and _keeper.pid != os.getpid():
        return _keeper.for_child()
    return _keeper


def may_apply() -> bool:
    """All that a call pays where no budget limits any."""
    keeper = _own_keeper()
    return keeper is not None and keeper.may_have_rules()


def admit(
    call: Call, scope: Scope | None, settings: Settings, body: Any, told_to_gateway: Mapping[str, str]
) -> Generator[float, None, admission.Admission | None]:
    """Yields how long to sleep, until the call may be sent. Raises BudgetExceeded, and nothing else."""
    refusal = None
    with contained:
        try:
            if keeper := _own_keeper():
                return (yield from admission.admit(keeper, call, scope, settings, body, told_to_gateway))
        except Refused as raised:
            refusal = raised
    if refusal is not None:
        raise refusal
    return None


def steps_down(scope: Scope) -> bool:
    """Whether a budget of this task has reached its `step_down_at`. Each yes is counted."""
    with contained:
        if (keeper := _own_keeper()) and keeper.may_have_rules():
            return admission.steps_down(keeper, scope)
    return False


def give_back() -> None:
    """At exit, so that other processes need not wait for this one's allowances to expire."""
    if _keeper is not None and (keeper := _keeper.of_this_process()):
        with contained:
            keeper.give_back()
