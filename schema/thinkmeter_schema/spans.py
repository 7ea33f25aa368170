"""A row of the `spans` table: what is kept of one reported span."""

from collections.abc import Iterable

import msgspec

from thinkmeter.pricing import Cost


class Span(msgspec.Struct, array_like=True, gc=False):
    """Text that is unknown is empty, and a number that is unknown is None.

    `role` is one of:
    call     a report of a request to a model
    result   the fetched result of background or batch work
    task     a span that carries our task attributes and may be the task's own
    step     a nested task
    agent    an agent or workflow span of another instrumentation
    other    kept only as a link between a call and its ancestors
    outcome  an outcome, review state or score that was set after the task ended
    price    a new cost for the call with this trace and span id
    touch    no span at all: it only has its trace settled again
    """

    trace_id: str
    span_id: int
    parent_id: int
    role: str
    started_us: int
    ended_us: int
    service: str = ""
    environment: str = ""
    instrumentation: str = ""
    name: str = ""
    failed: bool = False
    task_id: str = ""
    task_type: str = ""
    step: str = ""
    policy: str = ""
    policy_version: str = ""
    tenant: str = ""
    team: str = ""
    user: str = ""
    tags: str = ""
    outcome: str = ""
    outcome_note: str = ""
    review: str = ""
    score: float | None = None
    policy_definition: str = ""
    reliability: int = 0
    """Of the instrumentation's counts. Of two reports of one call, the higher gives the usage and cost."""
    operation: str = ""
    provider: str = ""
    account: str = ""
    request_model: str = ""
    model: str = ""
    response_id: str = ""
    job: str = ""
    unanchored: bool = False
    """Another report of this call could be in a different trace."""
    effort: str = ""
    thinking_level: str = ""
    served_effort: str = ""
    tier: str = ""
    budget_tokens: int | None = None
    max_output_tokens: int | None = None
    has_output: bool | None = None
    finish: str = ""
    incomplete_reason: str = ""
    error_type: str = ""
    http_status: int | None = None
    first_token_us: int | None = None
    attempt: int = 1
    violation: str = ""
    flags: str = ""
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    web_searches: int | None = None
    cost_pico: int | None = None
    input_cost_pico: int = 0
    cache_cost_pico: int = 0
    reasoning_cost_pico: int = 0
    visible_cost_pico: int = 0
    fee_cost_pico: int = 0
    cache_savings_pico: int = 0
    list_cost_pico: int = 0
    cost_source: str = ""
    rates: str = ""

    def set_cost(self, cost: Cost) -> None:
        (
            self.cost_pico,
            self.input_cost_pico,
            self.cache_cost_pico,
            self.reasoning_cost_pico,
            self.visible_cost_pico,
            self.fee_cost_pico,
            self.cache_savings_pico,
            self.list_cost_pico,
            self.cost_source,
            self.rates,
        ) = cost

    def cost(self) -> Cost:
        return Cost._make(getattr(self, field) for field in Cost._fields)


MAX_COST_PICO = 10**18
"""A million dollars for one call. Above it, the sums in a row could overflow."""
COLUMNS = Span.__struct_fields__
TASK_FIELDS = ("task_id", "task_type", "step", "policy", "policy_version", "tenant", "team", "user", "tags")
TOKEN_FIELDS = COLUMNS[COLUMNS.index("input_tokens") : COLUMNS.index("cost_pico")]
_ENCODER = msgspec.json.Encoder()


def encode_rows(rows: Iterable[object]) -> bytes:
    """Rows in ClickHouse's JSONCompactEachRow format."""
    return _ENCODER.encode_lines(rows)
