"""Commands for finance."""

import sys
import time
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import httpx2
import typer
from rich.console import Console
from rich.progress import Progress

from thinkmeter_service.cli.common import ENDPOINT, Client, End, Endpoint, Start, fail, read_file, show

app = typer.Typer()
prices = typer.Typer(no_args_is_help=True, help="The price list.")
app.add_typer(prices, name="prices")


class Report(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    xlsx = "xlsx"
    parquet = "parquet"
    focus = "focus"


@app.command()
def report(
    month: Annotated[str, typer.Option(help="Such as 2026-03.")],
    by: Annotated[str, typer.Option(help="team or tenant.")] = "team",
    name: Annotated[str | None, typer.Option(help="Only this team or tenant.")] = None,
    form: Annotated[Report, typer.Option("--format", help="focus is FinOps FOCUS 1.2 CSV.")] = Report.table,
    calls: Annotated[bool, typer.Option("--calls", help="Every call instead of the statement.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output.")] = None,
    endpoint: Endpoint = ENDPOINT,
) -> None:
    """A month's statement by team or tenant."""
    client, chosen = Client(endpoint), {"by": by} | ({"name": name} if name else {})
    only = {by: "" if name == "unattributed" else name} if name else {}
    if form in (Report.xlsx, Report.parquet) and output is None and sys.stdout.isatty():
        fail(f"Give --output for {form}")
    if form is Report.focus:
        client.save(f"exports/focus/{month}", only, output)
    elif calls:
        parameters = {"month": month, "format": "csv" if form is Report.table else form.value, "replay": True}
        client.save("exports/calls", parameters | only, output)
    elif form is not Report.table or output:
        client.save(f"statements/{month}", chosen | {"format": "csv" if form is Report.table else form.value}, output)
    else:
        made = client.get(f"statements/{month}", chosen)
        amounts = [column for column in made["total"] if column.startswith("amount_")]
        columns = [by, *(["model"] if name else []), "calls", "unpriced_calls", "unknown_usage_calls", *amounts]
        title = f"{month} ({made['timezone']}), {'closed' if made['closed_at'] else 'open'}"
        title += f", 1 USD = {made['currency']['per_usd']} {made['currency']['code']}" if made["currency"] else ""
        show([*made["lines" if name else "payers"], {by: "Total", "model": ""} | made["total"]], columns, title=title)
        if made["adjustments"]:
            show(made["adjustments"], [by, "model", "calls", *amounts], title="Adjustments since closing")


@app.command()
def close(month: Annotated[str, typer.Argument(help="Such as 2026-03.")], endpoint: Endpoint = ENDPOINT) -> None:
    """Freeze a month's statements. Later changes appear as adjustments."""
    total = Client(endpoint).post(f"statements/{month}/close")
    typer.echo(f"Closed {month} at ${total['amount_usd']}, with {total['unpriced_calls']} unpriced calls")


@app.command()
def reprice(
    start: Start,
    end: End,
    apply: Annotated[bool, typer.Option("--apply", "--yes", help="Apply it without asking.")] = False,
    endpoint: Endpoint = ENDPOINT,
) -> None:
    """Show what today's prices would change in a range, and then apply it."""
    client = Client(endpoint)
    job = _follow(client, client.post("reprices", json={"from": start, "to": end}))
    if not job["differences"]:
        typer.echo("Today's prices change nothing in this range")
        return
    show(job["differences"])
    change = sum(Decimal(row["after_usd"]) - Decimal(row["before_usd"]) for row in job["differences"])
    typer.echo(f"{sum(row['calls'] for row in job['differences']):,} calls would change by {change:+f} USD in all")
    if not apply and not (sys.stdin.isatty() and typer.confirm("Apply it?")):
        typer.echo("Nothing was changed. Add --apply to change it")
        return
    typer.echo("Applying. The service goes on with it if this command or the service itself is interrupted")
    _follow(client, client.post(f"reprices/{job['id']}/apply"))
    typer.echo(f"Done. The audit trail has it as {job['id']}")


def _follow(client: Client, job: dict[str, Any]) -> dict[str, Any]:
    with Progress(console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task(f"{job['state'].capitalize()} days", total=len(job["days"]))
        while job["state"] in ("counting", "applying"):
            time.sleep(0.2)
            job = client.get(f"reprices/{job['id']}")
            progress.update(bar, completed=job["days_done"])
    if job["state"] == "stale":
        fail("Prices changed in the meantime. Run it again")
    return job


@prices.command()
def update(
    url: Annotated[str | None, typer.Option(help="Default: where genai-prices publishes its list.")] = None,
    file: Annotated[Path | None, typer.Option(help="A saved list, for a machine with no network.")] = None,
    endpoint: Endpoint = ENDPOINT,
) -> None:
    """Fetch a newer list for new and unpriced calls. Stored costs change only by a reprice."""
    from genai_prices.update_prices import DEFAULT_UPDATE_URL

    try:
        source = url or DEFAULT_UPDATE_URL
        published = (
            read_file(file)
            if file
            else httpx2.get(source, timeout=60, follow_redirects=True).raise_for_status().content
        )
    except httpx2.HTTPError as error:
        fail(f"Cannot fetch {source}: {error}")
    typer.echo(
        f"The service now has prices for {Client(endpoint).post('prices', content=published)['models']:,} models"
    )
