"""Databases that pass from one test to the next. Emptying one takes a tenth as long as migrating a new one."""

from tests.support.clickhouse_server import new_database
from thinkmeter_schema.store.connection import literal


class SpareDatabases:
    def __init__(self, store):
        """`store` is any that stays open on the engine."""
        self._store, self._spare, self._definitions_when_new = store, [], {}

    def take(self):
        return self._spare.pop() if self._spare else new_database()

    def note_migrated(self, database):
        if database not in self._definitions_when_new:
            self._definitions_when_new[database] = self._definitions(database)

    def give_back(self, database):
        """Nothing may still be writing to it. One whose tables the test has changed is not used again."""
        if self._definitions(database) != self._definitions_when_new.get(database):
            return
        filled = f"SELECT DISTINCT table FROM system.parts WHERE database = {literal(database)} AND active"
        for (table,) in self._store.rows(f"{filled} AND table != 'migrations'"):
            self._store.run(f"TRUNCATE TABLE {database}.{table}")
        self._spare.append(database)

    def _definitions(self, database):
        tables = f"SELECT create_table_query FROM system.tables WHERE database = {literal(database)} ORDER BY name"
        return self._store.rows(tables), self._store.rows(f"SELECT number FROM {database}.migrations ORDER BY number")
