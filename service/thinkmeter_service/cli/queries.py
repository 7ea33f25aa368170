"""The pages' answers, in a terminal."""

import json
from typing import Annotated

import typer

from thinkmeter_service.cli.common import ENDPOINT, Client, End, Endpoint, Format, Output, Start, Where, filters, show

app = typer.Typer()
_CALL_COLUMNS = (
    *("started_at", "step", "operation", "model", "level", "finish", "waste", "input_tokens", "reasoning_tokens"),
    *("output_tokens", "latency_ms", "cost_usd", "cost_source"),
)


@app.command()
def query(
    metrics: Annotated[list[str], typer.Argument(help="Such as calls cost_usd p95_latency_by_effort.")],
    by: Annotated[list[str] | None, typer.Option("--by", "--group-by", help="Dimensions, comma-separated.")] = None,
    start: Start = "",
    end: End = "",
    where: Where = None,
    top: Annotated[
        int | None, typer.Option(min=1, help="Only this many groups, highest first by the first metric.")
    ] = None,
    output: Format = Output.table,
    endpoint: Endpoint = ENDPOINT,
) -> None:
    """Metrics by group."""
    names = ",".join(metrics)
    asked = [("metrics", names), ("group_by", ",".join(by or ())), ("from", start), ("to", end), *filters(where)]
    asked += [("order", names.partition(",")[0]), ("limit", str(top))] if top else []
    show(Client(endpoint).get("metrics", asked)["rows"], output=output)


@app.command()
def task(
    id: Annotated[str, typer.Argument(help="The task's id.")],
    where: Where = None,
    output: Format = Output.table,
    endpoint: Endpoint = ENDPOINT,
) -> None:
    """One task and its calls. If several share the id, choose with --where tenant=NAME or task_type=NAME."""
    found = Client(endpoint).get("exports/task", [("id", id), *filters(where)])
    if output is Output.json:
        typer.echo(json.dumps(found, indent=2, ensure_ascii=False))
        return
    if output is Output.table:
        show(
            [found],
            [
                "task_id",
                "task_type",
                "tenant",
                "policy_version",
                "outcome",
                "cost_usd",
                "wasted_cost_usd",
                "unpriced_calls",
                "unknown_usage_calls",
            ],
        )
        typer.echo(f"\n{' '.join(found['why']['sentences'])}\n")
    show(found["calls"], _CALL_COLUMNS, output, "Calls")
