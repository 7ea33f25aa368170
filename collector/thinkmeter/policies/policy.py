"""One reasoning policy, as an application uses it."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from thinkmeter.errors import PolicyError
from thinkmeter.policies import runner
from thinkmeter.policies.params import APIS, params_for
from thinkmeter.policies.rules import Rules

if TYPE_CHECKING:
    from thinkmeter.pricing import PriceBook

Value = TypeVar("Value")


class Policy(Rules):
    def params(self, api: str, *, model: str | None = None) -> dict[str, Any]:
        """Keyword arguments for the SDK's create or generate_content, `model` among them. Add only the input."""
        if api not in APIS:
            raise PolicyError(f"api must be one of {', '.join(APIS)}, not {api!r}")
        policy = runner.within_budget(self)
        if (model := policy.model or model) is None:
            raise PolicyError(f"Policy {self.id!r}: model: pass one to params(), or set it in the policy")
        return {"model": model} | params_for(policy, api, model)

    def run(
        self, function: Callable[["Policy"], Value], *, prices: "PriceBook | None" = None, **task: Any
    ) -> runner.Result[Value]:
        """Call `function(attempt)` in a task, following the fallback steps. `task` is as for `thinkmeter.task`.

        The task's type is the one that the policy was resolved for, unless you pass `task_type`.
        """
        return runner.run(self, function, prices, task)

    async def run_async(
        self, function: Callable[["Policy"], Awaitable[Value]], *, prices: "PriceBook | None" = None, **task: Any
    ) -> runner.Result[Value]:
        return await runner.run_async(self, function, prices, task)
