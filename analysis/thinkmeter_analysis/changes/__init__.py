"""Whether latency, errors or timeouts changed, and which calls account for it."""
