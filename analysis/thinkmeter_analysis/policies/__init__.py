"""Policy versions and levels, compared."""
