"""Apply the numbered files in `migrations/`.

Every statement must be safe to repeat. That is what lets replicas start together and a killed start resume.
"""

import re
from importlib.resources import files

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.store.connection import Store

_LOG = """CREATE TABLE IF NOT EXISTS migrations (number UInt32, name String, applied_at DateTime DEFAULT now())
ENGINE = ReplacingMergeTree ORDER BY number"""
# Off by default in ClickHouse, which would let a power cut take acknowledged rows, or a merge of them.
_DURABLE = "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1"
# A compact part is one file to sync instead of two for each column. Merged-away parts are synced and not worth keeping.
_SMALL_PARTS = "min_bytes_for_wide_part = 134217728, old_parts_lifetime = 0"
_NAMED_TABLE = r"^(?:CREATE TABLE IF NOT EXISTS|CREATE OR REPLACE VIEW|DROP TABLE IF EXISTS|ALTER TABLE) \w+"


def migrations() -> dict[int, tuple[str, list[str]]]:
    found = {}
    for file in sorted(files("thinkmeter_schema").joinpath("migrations").iterdir(), key=lambda file: file.name):
        sql = re.sub(r"--.*", "", file.read_text(encoding="utf-8"))
        found[int(file.name[:4])] = file.name, [statement.strip() for statement in sql.split(";") if statement.strip()]
    return found


def for_store(statement: str, on_cluster: str) -> str:
    """The statement with our table settings and, on a cluster, replicated engines."""
    if "MergeTree" in statement:
        statement += f"{',' if 'SETTINGS' in statement else ' SETTINGS'} {_DURABLE}, {_SMALL_PARTS}"
    if on_cluster:
        statement = re.sub(_NAMED_TABLE, lambda named: named[0] + on_cluster, statement)
        statement = re.sub(r"ENGINE = (\w*MergeTree)", r"ENGINE = Replicated\1", statement)
    return statement


def migrate(store: Store) -> None:
    store.run(for_store(_LOG, store.on_cluster))
    known = migrations()
    applied = {number for (number,) in store.rows("SELECT number FROM migrations")}
    if applied - known.keys():
        raise Invalid(
            f"This store has format {max(applied)}, written by a newer Thinkmeter; this one reads up to {max(known)}. "
            "Upgrade Thinkmeter"
        )
    for number, (name, statements) in known.items():
        if number not in applied:
            for statement in statements:
                store.run(for_store(statement, store.on_cluster))
            store.insert("migrations", ("number", "name"), [(number, name)])
