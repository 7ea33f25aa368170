"""The command that loads past calls."""

from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import typer

from thinkmeter_service.cli.common import ENDPOINT, Client, Endpoint, fail, show

app = typer.Typer()


@app.command("import")
def import_calls(
    files: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, dir_okay=False, help="CSV, JSON Lines or Parquet. The first two may be gzipped."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Read and price the files, and store nothing.")] = False,
    service: Annotated[str, typer.Option(help="For rows that name none. Default: litellm, langfuse or plain.")] = "",
    timezone: Annotated[
        str, typer.Option(help="Of times without an offset. Default: UTC, and for the plain format the config's.")
    ] = "",
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="dmy or mdy, for dates such as 03/04/2026.")
    ] = None,
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help=". or , for amounts such as 1,234.")] = None,
    show_list: Annotated[bool, typer.Option("--list", help="List the imports so far.")] = False,
    undo: Annotated[str, typer.Option(help="Remove all that the import with this id brought.")] = "",
    endpoint: Endpoint = ENDPOINT,
) -> None:
    """Load past calls from LiteLLM's spend logs, Langfuse's observations or a plain table. It is safe to repeat."""
    if bool(files) + show_list + bool(undo) != 1 or (dry_run and not files):
        fail("Give files, or --list, or --undo with an id. A dry run is for files")
    client = Client(endpoint)
    if show_list:
        show(client.get("imports")["rows"], title="Imports")
    elif undo:
        undone = client.post(f"imports/{quote(undo, safe='')}/undo")
        typer.echo(f"Removed the import of {undone['name']}")
    else:
        # The readers are slow to load, which no other command should wait for.
        from thinkmeter_service.cli.importing import Choices, import_files

        try:
            zone = ZoneInfo(timezone) if timezone else None
        except (ZoneInfoNotFoundError, ValueError, OSError):
            fail(f"--timezone takes a name such as Europe/Berlin, not {timezone!r}")
        import_files(client, files or [], Choices(dry_run, service, zone, date_order, decimal))
