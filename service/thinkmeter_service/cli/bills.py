"""The command for providers' bills."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated

import typer

from thinkmeter_analysis.words import dollars
from thinkmeter_service.cli.common import ENDPOINT, Client, Endpoint, Format, Output, month_days, read_file, show

app = typer.Typer()
_GAP_COLUMNS = ("provider", "account", "day", "last_day", "model", "billed_usd", "measured_usd", "gap_usd", "cause")


@app.command()
def reconcile(
    files: Annotated[list[Path] | None, typer.Argument(help="Bills to import first.")] = None,
    provider: Annotated[str, typer.Option(help="For a plain sheet that does not say.")] = "",
    account: Annotated[str, typer.Option(help="The account that these bills are for.")] = "",
    period: Annotated[str, typer.Option(help="day or month: what each date of a plain sheet is for.")] = "",
    date_order: Annotated[str, typer.Option(help="dmy or mdy, where the dates do not tell.")] = "",
    decimal: Annotated[str, typer.Option(help=". or , where the amounts do not tell.")] = "",
    month: Annotated[str, typer.Option(help="The month to compare. Default: the files' days, or all.")] = "",
    output: Format = Output.table,
    endpoint: Endpoint = ENDPOINT,
) -> None:
    """Import bills, and show where they differ from what was measured."""
    client, days = Client(endpoint), month_days(month) if month else None
    options = {"provider": provider, "account": account, "period": period, "date_order": date_order, "decimal": decimal}
    imported = []
    for file in files or ():
        imported.append(bill := client.post("bills", params=options | {"name": file.name}, content=read_file(file)))
        total = dollars(Decimal(bill["total_usd"]))
        about = f"{file.name}: {bill['format']}, {bill['first_day']} to {bill['last_day']}, {total}"
        typer.echo("\n  ".join([about, *bill["notes"]]), err=True)
    if imported and not days:
        days = min(bill["first_day"] for bill in imported), max(bill["last_day"] for bill in imported)
    found = client.get("reconciliation", {"first_day": days[0], "last_day": days[1]} if days else {})
    if output is Output.table:
        show(found["accounts"], title="Accounts")
        if found["gaps"]:
            show(found["gaps"], _GAP_COLUMNS, title="Gaps")
        if found["calls"]:
            show(found["calls"], title="OpenRouter calls that differ")
    else:
        show(found["rows"], output=output)
    typer.echo("\n".join([f"Status: {found['status']}", *found["summary"]]), err=output is not Output.table)
