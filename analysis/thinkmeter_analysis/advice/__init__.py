"""What to change: caps, timeouts and levels from real traffic, and why one call's reasoning looks wrong."""
