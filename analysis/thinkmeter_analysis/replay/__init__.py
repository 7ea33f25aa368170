"""Run the user's own function over fixed cases at several levels, to measure what more thinking buys."""
