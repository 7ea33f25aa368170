"""What the commands share: talking to the service, and printing."""

import json
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NoReturn
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import httpx2
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from thinkmeter.delivery import DEFAULT_ENDPOINT
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.times import month_range

Endpoint = Annotated[
    str, typer.Option(envvar="THINKMETER_ENDPOINT", help="The service. THINKMETER_TOKEN has its token.")
]
Start = Annotated[str, typer.Option("--from", help="An ISO 8601 time or day, inclusive.")]
End = Annotated[str, typer.Option("--to", help="An ISO 8601 time or day, exclusive.")]
Where = Annotated[list[str] | None, typer.Option(help="A filter, as dimension=value. Repeat it for more.")]
ENDPOINT = DEFAULT_ENDPOINT


class Output(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


Format = Annotated[Output, typer.Option("--format", help="How to print it.")]


def fail(message: str) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)


def month_days(month: str) -> tuple[date, date]:
    """The first and the last. A month that is written another way would also make a wrong address."""
    try:
        start, end = month_range(month, ZoneInfo("UTC"))
    except Invalid as error:
        fail(str(error))
    return start.date(), end.date() - timedelta(1)


def filters(where: list[str] | None) -> list[tuple[str, str]]:
    if bad := [one for one in where or () if "=" not in one]:
        fail(f"--where takes dimension=value, not {bad[0]!r}")
    return [one.partition("=")[::2] for one in where or ()]


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        fail(f"{path}: {error.strerror}")


class Client:
    def __init__(self, endpoint: str) -> None:
        token = os.environ.get("THINKMETER_TOKEN", "").strip()
        self._endpoint = endpoint
        self._http = httpx2.Client(
            base_url=f"{endpoint.rstrip('/')}/api/v1/",
            headers={"authorization": f"Bearer {token}"} if token else None,
            timeout=httpx2.Timeout(None, connect=5),
            trust_env=urlsplit(endpoint).hostname not in ("127.0.0.1", "localhost", "::1"),
        )

    @contextmanager
    def _open(self, method: str, path: str, **request: Any) -> Iterator[httpx2.Response]:
        try:
            with self._http.stream(method, path, **request) as response:
                if not response.is_success:
                    response.read()
                    fail(_explain(response))
                if warning := response.headers.get("thinkmeter-warning"):
                    typer.echo(f"Warning: {warning}", err=True)
                yield response
        except httpx2.HTTPError as error:
            fail(f"No answer from {self._endpoint} ({error}). Is `thinkmeter serve` running there?")

    def get(self, path: str, parameters: Any = None) -> Any:
        with self._open("GET", path, params=parameters) as response:
            return json.loads(response.read())

    def post(self, path: str, **request: Any) -> Any:
        with self._open("POST", path, **request) as response:
            return json.loads(response.read())

    def save(self, path: str, parameters: Any, file: Path | None, method: str = "GET") -> None:
        """To standard output if there is no file. A file appears only when it is whole."""
        with self._open(method, path, params=parameters) as response:
            if file is None:
                sys.stdout.buffer.writelines(response.iter_bytes())
                return
            draft = file.with_name(f"{file.name}.part")
            try:
                with draft.open("wb") as output:
                    output.writelines(response.iter_bytes())
                draft.replace(file)
            except OSError as error:
                fail(f"{file}: {error.strerror}")
            finally:
                draft.unlink(missing_ok=True)
        typer.echo(f"Wrote {file}", err=True)


def follow(client: Client, spans: int, stored_at: datetime) -> None:
    """Show progress until the figures hold all that was stored by that time."""
    shown_percent = -1
    while True:
        progress = client.get("progress", {})
        is_done = datetime.fromisoformat(progress["as_of"]) >= stored_at
        if progress["stalled_because"] and not is_done:
            fail(f"Counting has stalled. The service keeps trying. {progress['stalled_because']}")
        counted = spans if is_done else max(0, spans - progress["pending_spans"])
        if (percent := 100 * counted // spans if spans else 100) > shown_percent:
            typer.echo(f"Counted {counted:,} of {spans:,} spans ({percent}%)", err=True)
            shown_percent = percent
        if is_done:
            break
        time.sleep(0.5)
    if progress["set_aside_spans"]:
        typer.echo(f"{progress['set_aside_spans']:,} spans cannot be counted. See the Data quality page", err=True)


def _explain(response: httpx2.Response) -> str:
    try:
        answer = response.json()
        choices = [
            f"\n  {row['task_type']}, tenant {row['tenant']}, environment {row['environment']}"
            for row in answer.get("candidates", ())
        ]
        return f"{answer['detail']}{''.join(choices)}"
    except (ValueError, KeyError, AttributeError):
        return f"The service answered HTTP {response.status_code}"


def show(
    rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = (), output: Output = Output.table, title: str = ""
) -> None:
    columns = columns or list(rows[0] if rows else ())
    if output is Output.json:
        typer.echo(json.dumps(rows, indent=2, ensure_ascii=False))
    elif output is Output.csv:
        from thinkmeter_analysis.tabular.sheets import to_csv

        sys.stdout.buffer.writelines(to_csv(columns, [[_with_amounts(row) for row in rows]], for_spreadsheets=False))
    else:
        # Text objects, so that brackets in a name are not read as styles.
        table = Table(title=Text(title) if title else None, title_justify="left", box=None, pad_edge=False)
        for name in columns:
            table.add_column(Text(name), overflow="fold")
        for row in rows:
            table.add_row(*(Text(_cell(row.get(name))) for name in columns))
        Console(width=None if sys.stdout.isatty() else 10_000).print(
            table if rows else Text(f"{title or 'Rows'}: none")
        )


def _with_amounts(row: Mapping[str, Any]) -> dict[str, Any]:
    """Money arrives as text, and a negative amount must not be escaped as if it were a formula."""
    return {
        name: Decimal(value) if name.endswith("_usd") and isinstance(value, str) else value
        for name, value in row.items()
    }


def _cell(value: Any) -> str:
    return "–" if value is None else f"{value:.6g}" if isinstance(value, float) and abs(value) < 1e5 else str(value)
