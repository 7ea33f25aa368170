"""One task: its audit record and its outcome."""
