"""One small reader for each wire API."""
