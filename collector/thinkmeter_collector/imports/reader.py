"""The command's half of an import: a file to batches of calls, with no content in them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from thinkmeter_analysis.tabular.cells import DateOrder, Separator
from thinkmeter_analysis.tabular.streams import Row, Stream, Wanted, key_of, open_stream
from thinkmeter_analysis.tabular.tables import TableError
from thinkmeter_collector.imports import observations, plain, spend_logs
from thinkmeter_collector.imports.cells import Cells, Refused, Skipped
from thinkmeter_collector.imports.format import Format, ids_from
from thinkmeter_collector.imports.rows import CALL_FIELDS, Refusal
from thinkmeter_collector.limits import MAX_IMPORTED_ROWS
from thinkmeter_collector.normalise import gather
from thinkmeter_collector.sources import AttributeMapping, Rules, splits_of
from thinkmeter_collector.wire import Fields
from thinkmeter_schema.times import DAY_US

# The first that fits applies.
_FORMATS = (spend_logs.FORMAT, observations.FORMAT, plain.FORMAT)
BATCH_ROWS = 20_000
# Calls that are close in time are stored and counted twice as quickly, so those of a file in no order wait by month.
_MOST_WAITING_ROWS, _MONTH_US = 160_000, 30 * DAY_US
_encode = msgspec.json.Encoder().encode
_IDENTITY = ("started_us", "model", "input_tokens", "output_tokens", "tenant", "user", "task_id")
_UNKNOWN_FORMAT = (
    "No header or JSON row was found with the columns of LiteLLM's spend logs, Langfuse's observations or the plain "
    "format. That needs started_at, model, input_tokens and output_tokens"
)


@dataclass(frozen=True)
class Options:
    rules: Rules
    local_zone: tzinfo
    zone: tzinfo | None = None
    date_order: DateOrder | None = None
    decimal: Separator | None = None


@dataclass
class Batch:
    calls: list[msgspec.Raw] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    share_read: float = 1


def _format_of(columns: Collection[str]) -> Format | None:
    return next((form for form in _FORMATS if not form.lacks(form.marks, columns)), None)


def _open(path: Path, wanted: Wanted) -> AbstractContextManager[Stream]:
    return open_stream(path, lambda columns: _format_of(columns) is not None, wanted, MAX_IMPORTED_ROWS)


class Outline(NamedTuple):
    format: Format
    columns: list[str]
    has_header: bool


def look_at(path: Path) -> Outline:
    """Raises TableError."""
    with _open(path, {}) as stream:
        if (form := _format_of(stream.columns)) is None:
            raise TableError(_UNKNOWN_FORMAT)
        return Outline(form, stream.columns, stream.has_header)


def check_columns(outline: Outline, rules: Rules) -> list[str]:
    """Raises TableError if one is missing. Returns those of a plain file that are not read, which may be misspelt."""
    given = {*outline.columns, *(field for field, _ in rules)}
    if outline.has_header and (missing := outline.format.lacks(outline.format.needs, given)):
        raise TableError(f"The file reads as {outline.format.title}, and has no column {' or '.join(missing)}")
    read = _wanted(outline.format, rules)
    return [name for name in outline.columns if key_of(name) not in read] if outline.format.name == "plain" else []


def _mapped_columns(rules: Rules) -> list[str]:
    return [column for _, name in rules for column, _ in splits_of(name)]


def _wanted(form: Format, rules: Rules) -> dict[str, str]:
    return {key_of(column): column for column in _mapped_columns(rules)} | form.columns


def read_batches(path: Path, form: Format, options: Options) -> Iterator[Batch]:
    """If the rest of the file cannot be read, raises TableError after the batches of the rows before it."""
    batch, failure = Batch(), None
    waiting: dict[int, list[msgspec.Raw]] = defaultdict(list)
    try:
        with _open(path, _wanted(form, options.rules)) as stream:
            read_row = _row_reader(path, form, options, stream.separator)
            for count, (number, row) in enumerate(stream.rows, 1):
                if count > MAX_IMPORTED_ROWS:
                    raise TableError(f"The file has more than {MAX_IMPORTED_ROWS:,} rows. Split it")
                try:
                    fields = read_row(row)
                    fields["row"] = number
                    waiting[fields["started_us"] // _MONTH_US].append(msgspec.Raw(_encode(fields)))
                except Refused as refused:
                    batch.refused.append(Refusal(number, str(refused)))
                except Skipped as skipped:
                    batch.skipped[str(skipped)] += 1
                if count % BATCH_ROWS == 0:
                    batch.calls, batch.share_read = _ready(waiting), stream.share_read(number)
                    yield batch
                    batch = Batch()
    except TableError as error:
        failure = error
    rest = [call for month in sorted(waiting) for call in waiting[month]]
    for start in range(0, len(rest) or 1, BATCH_ROWS):
        batch.calls = rest[start : start + BATCH_ROWS]
        yield batch
        batch = Batch()
    if failure:
        raise failure


def _row_reader(path: Path, form: Format, options: Options, separator: str) -> Callable[[Row | str], Fields]:
    """It raises Refused or Skipped."""
    mapping, wanted = AttributeMapping(options.rules, False), _wanted(form, options.rules)
    mapped = {column: wanted[key_of(column)] for column in _mapped_columns(options.rules)}
    alike_rows = Counter[int]()

    def whole_column(name: str) -> Iterator[Any]:
        # The first reading reports a fault in the file when it gets there.
        with suppress(TableError), _open(path, {key: name for key in wanted if wanted[key] == name}) as again:
            yield from (row[name] for _, row in again.rows if isinstance(row, dict) and row)

    zone = options.zone or (UTC if form.is_in_utc else options.local_zone)
    cells = Cells(whole_column, separator, zone, options.date_order, options.decimal)

    def read(row: Row | str) -> Fields:
        if isinstance(row, str):
            raise Refused(f"it {row}")
        cells.row = row
        fields = {name: value for name, value in form.read(cells).items() if value is not None and value != ""}
        if mapped:
            fields |= mapping.of_values({column: row.get(name) for column, name in mapped.items()})
        return _finished(fields, alike_rows)

    return read


def _ready(waiting: dict[int, list[msgspec.Raw]]) -> list[msgspec.Raw]:
    """Takes out each month that nearly fills a batch, and the next fullest while too many calls wait."""
    calls, left = [], sum(map(len, waiting.values()))
    for month in sorted(waiting, key=lambda month: -len(waiting[month])):
        if len(waiting[month]) >= BATCH_ROWS * 3 // 4 or left > _MOST_WAITING_ROWS:
            left -= len(waiting[month])
            calls += waiting.pop(month)
        if len(calls) >= BATCH_ROWS:
            break
    return calls


def _finished(fields: Fields, alike_rows: Counter[int]) -> Fields:
    if "fault" in fields:
        raise Refused(fields["fault"])
    if not fields.keys() <= CALL_FIELDS:
        gather(fields)
        fields = {name: value for name, value in fields.items() if name in CALL_FIELDS}
    if "trace_id" not in fields:
        # Rows that are alike in all this are different calls, told apart by their order.
        facts = [fields.get(name) for name in _IDENTITY]
        alike_rows[key := hash(tuple(facts))] += 1
        fields |= ids_from(*facts, alike_rows[key])
    return fields
