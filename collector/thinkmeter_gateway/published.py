"""The published policy for a request's task."""

import asyncio
from contextlib import suppress

from thinkmeter.context import using
from thinkmeter.delivery.shipper import Destination
from thinkmeter.faults import warn
from thinkmeter.policies import Policies, Policy, PolicyError
from thinkmeter.policies.follower import follower_of
from thinkmeter.policies.runner import within_budget_async
from thinkmeter_gateway.rejections import Rejection
from thinkmeter_gateway.tasks import TASK_ID, TASK_TYPE, TaskPart


class Published:
    """It begins to follow the service when a request first asks for a policy."""

    def __init__(self, destination: Destination) -> None:
        self._follower = follower_of(destination)
        self._starting: asyncio.Future[None] | None = None
        self._policies: Policies | None = None

    async def policy_for(self, task: TaskPart) -> Policy | None:
        """None if there is none, and the request then goes as it is. Raises a Rejection."""
        if TASK_TYPE not in task.labels.stamp:
            raise Rejection(400, "bad_header", "Thinkmeter-Policy needs Thinkmeter-Task-Type")
        task_type = task.stamp[TASK_TYPE]
        if self._policies is None:
            self._starting = self._starting or asyncio.ensure_future(asyncio.to_thread(self._follower.start))
            await asyncio.shield(self._starting)
            if self._follower.file is None:
                return None
            self._policies = Policies.from_service()
        # By default the task's id is the key, so that all its calls get one version of a canary.
        choice = {"key": task.stamp[TASK_ID]} | task.labels.for_policy
        with suppress(PolicyError):
            return self._policies.resolve(task_type, **choice)
        warn("No published policy matches a request of the task type %r, so it was sent as it is", task_type)
        return None


async def stepped_down_if_due(policy: Policy, task: TaskPart) -> Policy:
    with using(task.scope()):
        return await within_budget_async(policy)
