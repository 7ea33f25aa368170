"""The Query value, with its metrics and dimensions."""
