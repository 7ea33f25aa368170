"""The `thinkmeter` command. Most of it talks to a running service, because only one process can open its store."""

import gc
import socket
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_data_path

from thinkmeter_schema.errors import Invalid, Unavailable
from thinkmeter_service.cli import (
    advice,
    alerts,
    bills,
    comparison,
    finance,
    imports,
    limits,
    operations,
    publishing,
    queries,
    replay,
)
from thinkmeter_service.cli.common import fail

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def _main(show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Usage telemetry and cost analytics for reasoning models."""
    if show_version:
        typer.echo(version("thinkmeter"))


@app.command()
def serve(
    data: Annotated[
        Path | None, typer.Option(envvar="THINKMETER_DATA", help="The embedded store. Default: your user data folder.")
    ] = None,
    host: Annotated[
        str, typer.Option(envvar="THINKMETER_HOST", help="Other than loopback needs tokens.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(envvar="THINKMETER_PORT", min=1, max=65535, help="OTLP/HTTP, API and pages.")
    ] = 4318,
    grpc_port: Annotated[
        int, typer.Option(envvar="THINKMETER_GRPC_PORT", min=0, max=65535, help="OTLP/gRPC; 0 turns it off.")
    ] = 4317,
    config: Annotated[
        Path | None, typer.Option(envvar="THINKMETER_CONFIG", help="Default: thinkmeter.toml, if there is one here.")
    ] = None,
    clickhouse: Annotated[
        str | None, typer.Option(envvar="THINKMETER_CLICKHOUSE", help="A server's URL, instead of the embedded store.")
    ] = None,
    replica: Annotated[
        str | None,
        typer.Option(envvar="THINKMETER_REPLICA", help="For `leader` in the config. Default: the host name."),
    ] = None,
    demo: Annotated[
        bool, typer.Option("--demo", envvar="THINKMETER_DEMO", help="Use a disposable store of synthetic traffic.")
    ] = False,
) -> None:
    """Take spans, and serve the pages and the API."""
    # Loading the server makes a great many objects and next to no garbage. Looking for it took a fifth of the start.
    gc.set_threshold(50_000)
    from thinkmeter_service import serve as server

    try:
        server.serve(
            server.Options(
                data or user_data_path("thinkmeter"),
                host,
                port,
                grpc_port,
                config,
                clickhouse,
                replica or socket.gethostname(),
                demo,
            )
        )
    except (Invalid, Unavailable) as error:
        fail(str(error))


@app.command(add_help_option=False, context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def gateway(context: typer.Context) -> None:
    """Record and limit the calls of applications in any language. `thinkmeter gateway --help` has its options."""
    from thinkmeter_gateway import command

    command.main(context.args)


for commands in (queries, imports, finance, limits, bills, alerts, comparison, publishing, advice, replay, operations):
    app.add_typer(commands.app)
