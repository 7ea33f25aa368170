"""Statistics that know nothing of calls or tasks."""
