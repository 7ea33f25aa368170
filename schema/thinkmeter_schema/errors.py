"""Failures that are told to the user as they stand."""


class Invalid(ValueError):
    """The request, file or setting is at fault, and the message says how."""


class NotFound(LookupError):
    pass


class Unavailable(RuntimeError):
    """The store cannot do this now; trying again may work."""


class TooHeavy(Unavailable):
    """One statement passed its limit of memory or time. A smaller one may work."""
