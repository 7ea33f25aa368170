"""A task that is changed step by step, from its neighbours alone, equals the task made from all its calls at once."""

from hypothesis import given, settings
from hypothesis import strategies as st

from thinkmeter_schema.rows import Call
from thinkmeter_schema.settle.tasks import Identity, TaskChange, changed_task, may_end_earlier

TASK = Identity("1", "review", "acme", "")
calls = st.builds(
    lambda started_us, length_us, **rest: Call(started_us=started_us, ended_us=started_us + length_us, **rest),
    started_us=st.integers(0, 30),
    length_us=st.sampled_from([0, 1, 2, 25]),
    finish=st.sampled_from(["completed", "completed", "timeout", "incomplete"]),
    attempt=st.sampled_from([1, 1, 2]),
    cost_pico=st.none() | st.integers(0, 10**18),
    model=st.sampled_from("abc"),
)
# For each of 12 calls that changes in a step: what it becomes, or None if it leaves.
steps = st.lists(st.dictionaries(st.integers(0, 11), st.none() | calls, min_size=1, max_size=5), max_size=12)


def in_order(some):
    return sorted(some, key=lambda call: (call.started_us, call.span_id))


def fewest_neighbours(staying, stored, change):
    chosen = staying[:1] + staying[-1:]
    for changed in change.removed + change.added:
        before = [call for call in staying if in_order([changed, call])[0] is call]
        chosen += before[-1:] + staying[len(before) : len(before) + 1]
    if staying and may_end_earlier(stored, change):
        chosen.append(max(staying, key=lambda call: call.ended_us))
    return list({call.span_id: call for call in chosen}.values())


@settings(max_examples=150)
@given(steps)
def test_any_changes_give_the_task_of_the_calls_that_are_left(steps):
    present, stored = {}, None
    for step in steps:
        change = TaskChange(removed=[present.pop(number) for number in step if number in present])
        staying = in_order(present.values())
        for number, call in step.items():
            if call is not None:
                call.span_id, call.cost_source = number, "" if call.cost_pico is None else "list"
                change.added.append(present.setdefault(number, call))
        stored = changed_task(TASK, stored, change, fewest_neighbours(staying, stored, change))
        if not (left := in_order(present.values())):
            assert stored is None
            continue
        costs = [call.cost_pico for call in left if call.cost_pico is not None]
        retries = [
            call.cost_pico or 0
            for before, call in zip([None, *left], left, strict=False)
            if call.attempt > 1 or (before and before.finish != "completed" and before.ended_us <= call.started_us)
        ]
        assert (stored.calls, stored.unknown_usage_calls) == (len(left), len(left) - len(costs))
        assert (stored.cost_pico, stored.retry_cost_pico) == (sum(costs) if costs else None, sum(retries))
        assert (stored.started_us, stored.model) == (left[0].started_us, left[0].model)
        assert stored.ended_us == max(call.ended_us for call in left)
