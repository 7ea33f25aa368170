"""Commands for alerts, changes and budgets."""

import json
import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thinkmeter_schema.errors import Invalid
from thinkmeter_service.cli.common import (
    ENDPOINT,
    Client,
    End,
    Endpoint,
    Format,
    Output,
    Start,
    Where,
    fail,
    filters,
    show,
)

if TYPE_CHECKING:
    from thinkmeter_analysis.alerts.settings import Alerting, Rule

app = typer.Typer()
alerts = typer.Typer(no_args_is_help=True, help="List and silence alerts, and check and backtest their rules.")
app.add_typer(alerts, name="alerts")


def _alerting(config: Path | None) -> "Alerting":
    from thinkmeter_service.config import load_config

    try:
        return load_config(config).alerting
    except Invalid as error:
        fail(str(error))


@alerts.command()
def check(
    config: Annotated[Path | None, typer.Option(envvar="THINKMETER_CONFIG", help="Default: thinkmeter.toml.")] = None,
    send: Annotated[bool, typer.Option(help="Send a test message to each destination.")] = True,
) -> None:
    """Validate the rules in a config file and test their destinations. It needs no running service."""
    from thinkmeter_analysis.alerts.destinations import all_destinations

    # Apprise's own log lines can quote a URL.
    logging.disable()
    alerting, now = _alerting(config), datetime.now(UTC)
    destinations = all_destinations(alerting).values()
    try:
        for destination in destinations:
            destination.check()
    except Invalid as error:
        fail(str(error))
    typer.echo(f"{len(alerting.all_rules)} rules are valid, with {len(destinations)} destinations")
    failed = [one.name for one in destinations if send and not one.send_test(now)]
    if failed:
        fail(f"The test message did not reach the {', the '.join(failed)}")
    if send and destinations:
        typer.echo("Each took the test message")


@alerts.command()
def backtest(
    rule: Annotated[str, typer.Argument(help="One rule's name. Default: all.")] = "",
    start: Start = "",
    end: End = "",
    step: Annotated[str, typer.Option(help="The time between evaluations.")] = "5m",
    config: Annotated[Path | None, typer.Option(help="Try this file's rules instead of the service's.")] = None,
    output: Format = Output.table,
    endpoint: Endpoint = ENDPOINT,
) -> None:
    """Show when rules would have fired on stored data."""
    client, asked = Client(endpoint), [{"rule": rule}]
    if config is not None:
        asked = [{"definition": _definition(one)} for one in _alerting(config).all_rules if rule in ("", one.name)]
        if not asked:
            fail(f"{config} has no rule named {rule!r}")
    period = {"from": start, "to": end, "step": step}
    rows = [row for chosen in asked for row in client.get("alerts/backtest", period | chosen)["rows"]]
    show(_with_plain_labels(rows, output), ["rule", "labels", "fired_at", "resolved_at", "summary"], output, "Alerts")


@alerts.command("list")
def list_alerts(output: Format = Output.table, endpoint: Endpoint = ENDPOINT) -> None:
    """Show what is firing or pending, and whether it is silenced."""
    found = Client(endpoint).get("alerts", {"history": "0"})
    rows = [
        {name: alert[name] for name in ("key", "state", "rule", "active_at", "link")}
        | {name: alert["finding"][name] for name in ("labels", "summary")}
        | {"silenced": alert["key"] in found["silenced_keys"]}
        for alert in found["alerts"]
    ]
    columns = ["key", "state", "silenced", "rule", "labels", "active_at", "summary"]
    show(_with_plain_labels(rows, output), columns, output, "Alerts")


@alerts.command()
def silence(
    key: Annotated[str, typer.Argument(help="The alert's key, from `alerts list` or its message.")],
    length: Annotated[str, typer.Option("--for", help="Such as 45m, 2h or 3d.")],
    reason: Annotated[str, typer.Option(help="It is shown beside the alert.")],
    endpoint: Endpoint = ENDPOINT,
) -> None:
    """Hold back one alert's messages for a while."""
    made = Client(endpoint).post("silences", json={"alert": key, "duration": length, "comment": reason})
    typer.echo(f"Silenced until {datetime.fromisoformat(made['until']):%Y-%m-%d %H:%M} UTC")


@app.command()
def changes(
    start: Start = "", end: End = "", where: Where = None, output: Format = Output.table, endpoint: Endpoint = ENDPOINT
) -> None:
    """Say what accounts for a change in latency, errors or timeouts. The default range is the last 24 hours."""
    rows = Client(endpoint).get("changes", [("from", start), ("to", end), *filters(where)])["rows"]
    show(rows, ["metric", "verdict", "sentence"], output, "Changes")


@app.command()
def budgets(output: Format = Output.table, endpoint: Endpoint = ENDPOINT) -> None:
    """This month's cost and forecast against each budget."""
    columns = ["budget", "monthly_usd", "spent_usd", "used", "forecast_usd", "status", "note"]
    show(Client(endpoint).get("budgets", {})["rows"], columns, output, "Budgets")


def _with_plain_labels(rows: list[dict[str, Any]], output: Output) -> list[dict[str, Any]]:
    if output is Output.json:
        return rows
    return [row | {"labels": ", ".join(f"{name}={value}" for name, value in row["labels"].items())} for row in rows]


def _definition(rule: "Rule") -> str:
    """Without its destinations, which may hold secrets."""
    fields: dict[str, Any] = rule.model_dump(exclude={"notify"}, exclude_none=True)
    return json.dumps(fields, default=lambda length: f"{length.total_seconds() / 60}m")
