"""The command for providers' bills."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.times import month_range
from thinkmeter_service.cli.common import ENDPOINT, Client, Endpoint, Format, Output, fail, read_file, show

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
    client, days = Client(endpoint), _days_of(month) if month else {}
    options = {"provider": provider, "account": account, "period": period, "date_order": date_order, "decimal": decimal}
    imported = []
    for file in files or ():
        imported.append(bill := client.post("bills", params=options | {"name": file.name}, content=read_file(file)))
        about = f"{file.name}: {bill['format']}, {bill['first_day']} to {bill['last_day']}, ${bill['total_usd']}"
        typer.echo("\n  ".join([about, *bill["notes"]]), err=True)
    if imported and not days:
        days["first_day"] = min(bill["first_day"] for bill in imported)
        days["last_day"] = max(bill["last_day"] for bill in imported)
    found = client.get("reconciliation", days)
    if output is Output.table:
        show(found["accounts"], title="Accounts")
        if found["gaps"]:
            show(found["gaps"], _GAP_COLUMNS, title="Gaps")
        if found["calls"]:
            show(found["calls"], title="OpenRouter calls that differ")
    else:
        show(found["rows"], output=output)
    typer.echo("\n".join(found["summary"]), err=output is not Output.table)


def _days_of(month: str) -> dict[str, str]:
    try:
        start, end = month_range(month, ZoneInfo("UTC"))
    except Invalid as error:
        fail(str(error))
    return {"first_day": f"{start:%Y-%m-%d}", "last_day": f"{end - timedelta(1):%Y-%m-%d}"}
