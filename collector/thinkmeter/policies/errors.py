"""The only exceptions that the library raises on purpose."""


class PolicyError(ValueError):
    """A policy cannot be loaded, found or expressed for a model. The message names the field."""


class PolicyViolation(RuntimeError):
    """A call went round a policy that has `on_violation = "refuse"`, and was not sent."""
