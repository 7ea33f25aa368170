"""What our user on a ClickHouse server must be allowed to do. `docs/operations.md` gives the same as SQL."""

_ON_THE_DATABASE = (
    "SELECT",
    "INSERT",
    "CREATE DATABASE",
    "CREATE TABLE",
    "CREATE VIEW",
    "ALTER TABLE",
    "DROP TABLE",
    "DROP VIEW",
    "TRUNCATE",
    "OPTIMIZE",
    "SYSTEM CLEANUP",
)
_ENGINES = (
    "MergeTree",
    "ReplacingMergeTree",
    "SummingMergeTree",
    "AggregatingMergeTree",
    "VersionedCollapsingMergeTree",
)


def needed_grants(database: str, *, on_cluster: bool) -> list[str]:
    grants = [f"{privilege} ON {database}.*" for privilege in _ON_THE_DATABASE]
    grants += ["SELECT ON system.parts"]
    grants += ["CREATE ARBITRARY TEMPORARY TABLE ON *.*", "TABLE ENGINE ON Memory"]
    if on_cluster:
        grants += ["CLUSTER ON *.*", f"SYSTEM SYNC REPLICA ON {database}.*"]
    return grants + [f"TABLE ENGINE ON {'Replicated' if on_cluster else ''}{engine}" for engine in _ENGINES]
