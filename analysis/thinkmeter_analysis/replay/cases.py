"""Read cases from JSONL or CSV."""

import csv
import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median_high
from typing import Any

from thinkmeter_analysis.tabular.tables import SEPARATORS, TableError, column_name, read_csv
from thinkmeter_schema.errors import Invalid

Case = dict[str, Any]
# Below the csv module's limit for one cell, so that a quote left open by a wrong separator cannot pass it.
_TOP_BYTES = 100_000


def read_cases(path: Path) -> dict[str, Case]:
    """By a key made from each case's content, so that a resumed run knows which cases have changed."""
    try:
        content = path.read_bytes()
        is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
        cases = list(_json_lines(content) if is_json else _csv_rows(content))
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}") from None
    except TableError as error:
        raise Invalid(f"{path}: {error}") from None
    if not cases:
        raise Invalid(f"{path} has no cases")
    seen: Counter[str] = Counter()
    keyed = {}
    for case in cases:
        digest = hashlib.sha256(json.dumps(case, sort_keys=True).encode()).hexdigest()[:12]
        seen[digest] += 1
        keyed[f"{digest}-{seen[digest]}"] = case
    return keyed


def _json_lines(content: bytes) -> Iterator[Case]:
    for number, line in enumerate(content.splitlines(), 1):
        try:
            if line.removeprefix(b"\xef\xbb\xbf").strip():
                yield {**json.loads(line)}
        except (ValueError, TypeError, RecursionError):
            raise TableError(f"Line {number} is not a JSON object in UTF-8") from None


def _csv_rows(content: bytes) -> Iterator[Case]:
    header = list(map(column_name, _header(content[:_TOP_BYTES].decode("utf-8-sig", "replace"))))
    table = read_csv(content, lambda columns: columns == header)
    for _, cells in table.rows if table else ():
        yield {name: value for name, value in cells.items() if name}


def _header(top: str) -> list[str]:
    """The columns are the user's own, so it is told by shape: a title above it is narrower, or fills only one cell."""
    lines = [line for line in top.splitlines(keepends=True) if line.strip(f"{SEPARATORS} \r\n")]
    readings = [list(csv.reader(lines, delimiter=separator, skipinitialspace=True)) for separator in SEPARATORS]
    rows = max(readings, key=lambda rows: sum(len(row) > 1 for row in rows)) or [[]]
    width = median_high(map(len, rows))
    header = next((row for row in rows if len(row) >= width and sum(map(bool, row)) >= min(2, width)), [])
    # A sentence is a case whose comma was left unquoted, and the row above it was no title.
    return rows[0] if any(cell.endswith((".", "?", "!")) for cell in header) else header
