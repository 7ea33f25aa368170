"""ClickHouse: the tables, how spans settle into calls and tasks, the metrics, and the one query."""
