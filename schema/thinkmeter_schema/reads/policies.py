"""The contents that policy versions were used with."""

import msgspec

from thinkmeter_schema.reader import Reader


class PolicyUse(msgspec.Struct):
    policy: str
    version: str
    definition: str
    first_us: int
    last_us: int


def policy_uses(reader: Reader) -> list[PolicyUse]:
    """Newest first."""
    sql = """
        SELECT id AS policy, version, definition, min(first_used_us) AS first_us, max(last_used_us) AS last_us
        FROM llm_reasoning_policy
        GROUP BY id, version, definition
        ORDER BY first_us DESC
        LIMIT 1000"""
    return reader.select(PolicyUse, sql)
