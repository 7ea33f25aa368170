"""Backups, retention, erasure and rebuilding."""
