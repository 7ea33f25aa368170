"""Read cases from JSONL or CSV."""

import csv
import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from thinkmeter.tables import SEPARATORS, TableError, column_name, read_csv
from thinkmeter_schema.errors import Invalid

Case = dict[str, Any]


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
    """The header is the first row with a column named id or input, or else the first row."""
    table = read_csv(content, lambda columns: bool({"id", "input"} & set(columns)))
    if table is None:
        first = next((line for line in content.decode("utf-8-sig").splitlines() if line.strip(f"{SEPARATORS} ")), "")
        header = max((next(csv.reader([first], delimiter=separator), []) for separator in SEPARATORS), key=len)
        table = read_csv(content, lambda columns: columns == list(map(column_name, header)))
    for _, cells in table.rows if table else ():
        yield {name: value for name, value in cells.items() if name}
