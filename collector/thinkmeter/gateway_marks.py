"""How the library and the service know the work of `thinkmeter gateway`."""

INSTRUMENTATION = "thinkmeter.gateway"
PASSED_HEADER = "thinkmeter-passed"
"""On the answer to a request that the gateway sent on. Its value is the upstream's name."""
REFUSAL_HEADER = "thinkmeter-refusal"
"""On the answer to a request that the gateway did not send on. Its value is the reason."""
REFUSAL_WORDS = "The Thinkmeter gateway did not send this request"
"""In the message of such an answer, which is all that another instrumentation keeps of it."""
