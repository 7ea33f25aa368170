"""Turn stored spans into calls, tasks and rollups."""

from thinkmeter_schema.settle.settler import Settler

__all__ = ["Settler"]
