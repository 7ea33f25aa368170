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

from thinkmeter_service.cli.common import (
    ENDPOINT,
    Client,
    End,
    Endpoint,
    Start,
    Where,
    fail,
    filters,
    month_days,
    read_file,
    show,
)

app = typer.Typer()
prices = typer.Typer(no_args_is_help=True, help="The price list.")
app.add_typer(prices, name="prices")
_PRICING_WAIT_S = 60


class Report(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    xlsx = "xlsx"
    parquet = "parquet"
    focus = "focus"


class Part(StrEnum):
    charges = "charges"
    adjustments = "adjustments"
    all = "all"


_HELD = {
    Part.charges: "the month as it was closed. For the rest, add --part adjustments",
    Part.adjustments: "only the adjustments",
    Part.all: "the month with its adjustments",
}


@app.command()
def report(
    month: Annotated[str, typer.Option(help="Such as 2026-03.")],
    by: Annotated[str, typer.Option(help="team or tenant.")] = "team",
    name: Annotated[str | None, typer.Option(help='Only this team or tenant. "" is the spend with none.')] = None,
    form: Annotated[Report, typer.Option("--format", help="focus is FinOps FOCUS 1.2 CSV.")] = Report.table,
    calls: Annotated[bool, typer.Option("--calls", help="Every call instead of the statement.")] = False,
    part: Annotated[
        Part, typer.Option(help="For a closed month's file: the charges as closed, the adjustments since, or all.")
    ] = Part.charges,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output.")] = None,
    endpoint: Endpoint = ENDPOINT,
) -> None:
    """A month's statement by team or tenant."""
    if form in (Report.xlsx, Report.parquet) and output is None and sys.stdout.isatty():
        fail(f"Give --output for {form}")
    if calls and part is Part.adjustments:
        fail("--calls gives the calls as they are now. Leave it out to get the adjustments")
    month_days(month)  # Refuses a month that is written another way.
    client, chosen = Client(endpoint), {"by": by} | ({} if name is None else {"name": name})
    made = client.get(f"statements/{month}", chosen)
    if made["is_pricing"]:
        changing = "adjustments" if made["closed_at"] else "amounts"
        typer.echo(f"Calls of {month} are being priced, so its {changing} are not final.", err=True)
    if form is Report.table and not calls and not output:
        _show_statement(made, is_one_payer=name is not None)
        return
    only = {} if name is None else {by: "" if name == made["unattributed_name"] else name}
    file_format = "csv" if form is Report.table else form.value
    if form is Report.focus:
        client.save(f"exports/focus/{month}", only | {"part": part.value}, output)
    elif calls:
        client.save("exports/calls", only | {"month": month, "format": file_format, "replay": True}, output)
    else:
        client.save(f"statements/{month}", chosen | {"format": file_format, "part": part.value}, output)
    if made["adjustments"] and form is not Report.json:
        held = _HELD[Part.all if calls and form is not Report.focus else part]
        typer.echo(f"{_with_adjustments(made)} This file has {held}.", err=True)


def _show_statement(made: dict[str, Any], *, is_one_payer: bool) -> None:
    by, amounts = made["by"], [column for column in made["total"] if column.startswith("amount_")]
    columns = [by, *(["model"] if is_one_payer else []), "calls", "unpriced_calls", "unknown_usage_calls", *amounts]
    title = f"{made['month']} ({made['timezone']}), {'closed' if made['closed_at'] else 'open'}"
    title += f", 1 USD = {made['currency']['per_usd']} {made['currency']['code']}" if made["currency"] else ""
    # A payer must not pass for the last row.
    rows = [
        row | {by: f'"{row[by]}"'} if row[by].strip('" ').casefold() == "total" else row
        for row in made["lines" if is_one_payer else "payers"]
    ]
    show([*rows, {by: "Total", "model": ""} | made["total"]], columns, title=title)
    if made["adjustments"]:
        show(made["adjustments"], [by, "model", "calls", *amounts], title="Adjustments since closing")
        typer.echo(_with_adjustments(made))


def _with_adjustments(made: dict[str, Any]) -> str:
    closed, now = (Decimal(made[total]["amount_usd"]) for total in ("total", "total_with_adjustments"))
    return f"Closed at ${closed:,.2f}. With adjustments of {now - closed:+,.2f} USD it is ${now:,.2f}."


@app.command()
def close(
    month: Annotated[str, typer.Argument(help="Such as 2026-03.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask. Without a terminal it never asks.")] = False,
    endpoint: Endpoint = ENDPOINT,
) -> None:
    """Show a month's total and what it leaves out, then freeze its statements. Later changes are adjustments."""
    month_days(month)  # Refuses a month that is written another way.
    client, path = Client(endpoint), f"statements/{month}/close"
    preview = _when_priced(client, path)
    typer.echo("\n".join([preview["summary"], *(preview["warnings"] or ["No call is unpriced or has unknown usage."])]))
    if not yes and sys.stdin.isatty() and not typer.confirm("Close it? This cannot be undone"):
        fail(f"{month} is still open")
    total = client.post(path, params={"digest": preview["digest"]})
    typer.echo(f"Closed {month} at ${total['amount_usd']}, with {total['unpriced_calls']} unpriced calls")


def _when_priced(client: Client, path: str) -> dict[str, Any]:
    """So that a script can update prices and then close."""
    deadline = time.monotonic() + _PRICING_WAIT_S
    while (preview := client.get(path))["is_pricing"]:
        if time.monotonic() > deadline:
            fail(preview["summary"])
        time.sleep(1)
    return dict(preview)


@app.command()
def waterfall(start: Start, end: End = "", where: Where = None, endpoint: Endpoint = ENDPOINT) -> None:
    """Why the spend of a range differs from that of the period before."""
    found = Client(endpoint).get("waterfall", [("from", start), ("to", end), *filters(where)])
    steps = {"before": found["before_usd"], **found["changes_usd"], "after": found["after_usd"]}
    typer.echo(found["note"])
    show([{"step": step, "usd": usd} for step, usd in steps.items()])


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
