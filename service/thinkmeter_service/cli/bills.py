"""The command for providers' bills."""

from pathlib import Path
from typing import Annotated

import typer

from thinkmeter_service.cli.common import ENDPOINT, Client, Endpoint, Format, Output, read_file, show

app = typer.Typer()


@app.command()
def reconcile(
    files: Annotated[list[Path] | None, typer.Argument(help="Bills to import first.")] = None,
    provider: Annotated[str, typer.Option(help="For a plain sheet that does not say.")] = "",
    account: Annotated[str, typer.Option(help="The account that these bills are for.")] = "",
    date_order: Annotated[str, typer.Option(help="dmy or mdy, where the dates do not tell.")] = "",
    decimal: Annotated[str, typer.Option(help=". or , where the amounts do not tell.")] = "",
    output: Format = Output.table,
    endpoint: Endpoint = ENDPOINT,
) -> None:
    """Import bills, and show where they differ from what was measured."""
    client, options = (
        Client(endpoint),
        {"provider": provider, "account": account, "date_order": date_order, "decimal": decimal},
    )
    imported = []
    for file in files or ():
        imported.append(bill := client.post("bills", params=options | {"name": file.name}, content=read_file(file)))
        typer.echo(
            f"{file.name}: {bill['format']}, {bill['first_day']} to {bill['last_day']}, ${bill['total_usd']}", err=True
        )
    days = (
        {
            "first_day": min(bill["first_day"] for bill in imported),
            "last_day": max(bill["last_day"] for bill in imported),
        }
        if imported
        else {}
    )
    found = client.get("reconciliation", days)
    if output is not Output.table:
        show(found["rows"], output=output)
        return
    show(found["accounts"], title="Accounts")
    show(
        found["gaps"],
        ["provider", "account", "day", "model", "billed_usd", "measured_usd", "gap_usd", "cause"],
        title="Gaps",
    )
    if found["calls"]:
        show(found["calls"], title="OpenRouter calls that differ")
