"""Moved to `thinkmeter.call`."""

from thinkmeter.call import Call

__all__ = ["Call"]
