"""Connections, migrations, records and the lease."""
