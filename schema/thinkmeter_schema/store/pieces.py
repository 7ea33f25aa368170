"""Go through a large table in pieces that fit in memory."""

from collections.abc import Iterator

from thinkmeter_schema.store.connection import Session

PIECE_ROWS = 100_000


def in_pieces(session: Session, table: str, column: str, condition: str = "true") -> Iterator[str]:
    """Conditions that together select the rows that are there now. `column` is the first of the table's order."""
    sizes = session.rows(f"SELECT {column}, count() FROM {table} WHERE {condition} GROUP BY {column} ORDER BY {column}")
    first, rows = None, 0
    for position, (value, size) in enumerate(sizes, 1):
        first, rows = value if first is None else first, rows + size
        if rows >= PIECE_ROWS or position == len(sizes):
            shares = rows // (2 * PIECE_ROWS) + 1
            for share in range(shares):
                yield f"{column} BETWEEN {first} AND {value} AND cityHash64(trace_id, span_id) % {shares} = {share}"
            first, rows = None, 0
