"""Send the calls of files to the service, and tell the user how it went."""

import gc
import hashlib
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from decimal import Decimal
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import typer
from xxhash import xxh3_64

from thinkmeter_analysis.tabular.cells import DateOrder, Separator
from thinkmeter_analysis.tabular.tables import TableError
from thinkmeter_collector.imports.reader import Batch, Options, check_columns, look_at, read_batches
from thinkmeter_collector.imports.rows import BatchOutcome
from thinkmeter_service.cli.common import Client, fail, follow

_BATCHES_ON_THEIR_WAY = 2
_ROWS_NAMED_FOR_A_CAUSE = 10
_PROGRESS_EVERY_S = 2


@dataclass(frozen=True)
class Choices:
    dry_run: bool
    service: str
    zone: tzinfo | None
    date_order: DateOrder | None
    decimal: Separator | None


@dataclass
class _Totals:
    rows: int = 0
    calls: int = 0
    cost_usd: Decimal = Decimal()
    calls_without_cost: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    refused: Counter[str] = field(default_factory=Counter)
    refused_rows: dict[str, list[int]] = field(default_factory=dict)

    def add(self, batch: Batch, outcome: BatchOutcome) -> None:
        self.rows += len(batch.calls) + len(batch.refused) + batch.skipped.total()
        self.calls += outcome.calls
        self.cost_usd += outcome.cost_usd
        self.calls_without_cost += outcome.calls_without_cost
        self.skipped += batch.skipped + Counter({"answers from a gateway's cache": outcome.cache_hits})
        for refusal in (*batch.refused, *outcome.refused):
            self.refused[refusal.cause] += 1
            if self.refused[refusal.cause] <= _ROWS_NAMED_FOR_A_CAUSE:
                self.refused_rows.setdefault(refusal.cause, []).append(refusal.row)


def import_files(client: Client, paths: list[Path], choices: Choices) -> None:
    """Every file is tried. The exit status is 1 if a file or a row was refused."""
    # Rows hold no cycles, so looking for them often is wasted.
    gc.set_threshold(200_000)
    are_whole, stored_rows, stored_at = True, 0, None
    calls_before = 0 if choices.dry_run else _stored_calls(client)
    for path in paths:
        totals = _Totals()
        try:
            stored_at = _import_file(client, path, choices, totals) or stored_at
        except KeyboardInterrupt:
            fail(f"{path}: stopped. Import it again to finish, or take back what is stored with --list and --undo")
        except (TableError, OSError) as error:
            typer.echo(f"Error: {path}: {error.strerror if isinstance(error, OSError) else error}", err=True)
            if totals.calls and not choices.dry_run:
                typer.echo(
                    f"{totals.calls:,} calls before that are stored. Mend the file and import it again", err=True
                )
            are_whole = False
        for cause, count in totals.refused.items():
            rows = ", ".join(map(str, totals.refused_rows[cause]))
            more = f" and {count - _ROWS_NAMED_FOR_A_CAUSE:,} more" if count > _ROWS_NAMED_FOR_A_CAUSE else ""
            typer.echo(f"Error: {path}: row{'s' * (count > 1)} {rows}{more}: {cause}", err=True)
        are_whole, stored_rows = are_whole and not totals.refused, stored_rows + totals.calls
    if stored_at and stored_rows:
        follow(client, stored_rows, stored_at)
        calls = _stored_calls(client)
        typer.echo(f"The store has {calls:,} calls, {calls - calls_before:,} more than before")
    if not are_whole:
        raise typer.Exit(1)


def _stored_calls(client: Client) -> int:
    (total,) = client.get("metrics", {"metrics": "calls"})["rows"]
    return int(total["calls"])


def _import_file(client: Client, path: Path, choices: Choices, totals: _Totals) -> datetime | None:
    """When all of it was stored, if any was."""
    outline = look_at(path)
    with path.open("rb") as file:
        import_id = hashlib.file_digest(file, xxh3_64).hexdigest()[:12]
    source = {"format": outline.format.name, "service": choices.service or outline.format.name}
    beginning = source | {"id": import_id, "name": path.name.encode(errors="replace").decode()}
    plan = client.post("imports", json=beginning | {"dry_run": True})
    if plan["is_imported"]:
        typer.echo(f"{path}: imported before, as {import_id}. To read it in another way, --undo that first")
        return None
    rules = tuple((field, column) for field, column in plan["rules"])
    if unread := check_columns(outline, rules):
        typer.echo(f"{path}: columns that are not read: {', '.join(unread)}", err=True)
    if not choices.dry_run:
        client.post("imports", json=beginning)
    options = Options(rules, ZoneInfo(plan["timezone"]), choices.zone, choices.date_order, choices.decimal)
    batches = read_batches(path, outline.format, options)
    shown_at = time.monotonic()
    for batch, outcome in _send(client, source | {"import_id": import_id}, batches, choices.dry_run):
        totals.add(batch, outcome)
        if time.monotonic() - shown_at > _PROGRESS_EVERY_S:
            typer.echo(f"Read {totals.rows:,} rows ({batch.share_read:.0%})", err=True)
            shown_at = time.monotonic()
    typer.echo(f"{path}: {totals.rows:,} rows of {outline.format.title}")
    _show(totals, "Would import" if choices.dry_run else "Imported")
    if choices.dry_run:
        return None
    ended = client.post(f"imports/{import_id}/end", json={"refused_rows": totals.refused.total()})
    typer.echo(f"  To take it back: thinkmeter import --undo {import_id}")
    return datetime.fromisoformat(ended["stored_at"])


def _send(
    client: Client, heading: dict[str, str], batches: Iterable[Batch], dry_run: bool
) -> Iterator[tuple[Batch, BatchOutcome]]:
    """The service prices and stores one batch while the next is read."""
    on_their_way: deque[tuple[Batch, Future[Any]]] = deque()

    def answered(most_left: int) -> Iterator[tuple[Batch, BatchOutcome]]:
        while len(on_their_way) > most_left:
            batch, answer = on_their_way.popleft()
            yield batch, msgspec.convert(answer.result(), BatchOutcome)

    with ThreadPoolExecutor(_BATCHES_ON_THEIR_WAY) as senders:
        try:
            for batch in batches:
                body = msgspec.json.encode({**heading, "calls": batch.calls})
                answer = senders.submit(client.post, "imports/calls", params={"dry_run": dry_run}, content=body)
                on_their_way.append((batch, answer))
                yield from answered(_BATCHES_ON_THEIR_WAY)
        except TableError:
            yield from answered(0)
            raise
        yield from answered(0)


def _show(totals: _Totals, done: str) -> None:
    typer.echo(f"  {done} {totals.calls:,} calls, costing ${totals.cost_usd.normalize():,f}")
    if totals.calls_without_cost:
        typer.echo(f"  {totals.calls_without_cost:,} of them have no cost, for want of a price or of token counts")
    for what, count in totals.skipped.items():
        typer.echo(f"  Left out {what}: {count:,}")
    if totals.refused:
        typer.echo(f"  Refused rows: {totals.refused.total():,}")
