"""How the library and the service know the work of `thinkmeter gateway`."""

INSTRUMENTATION = "thinkmeter.gateway"
PASSED_HEADER = "thinkmeter-passed"
"""On the answer to a request that the gateway sent on. Its value is the upstream's name."""
FOR_THE_TASK = {"thinkmeter-tenant": "tenant", "thinkmeter-review": "review"}
"""Headers of an answer, percent-encoded, and the field of the application's task that each sets."""
BUDGET_HEADERS = {name: f"thinkmeter-{name.replace('_', '-')}" for name in ("task_type", "tenant", "team", "user")}
"""The headers of a request by which the gateway finds its budgets."""
REFUSAL_HEADER = "thinkmeter-refusal"
"""On the answer to a request that the gateway did not send on. Its value is the reason."""
REFUSAL_WORDS = "The Thinkmeter gateway refused this request"
"""In the message of such an answer, which is all that another instrumentation keeps of it."""
