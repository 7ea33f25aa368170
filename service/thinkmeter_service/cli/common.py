"""What the commands share."""

from typing import NoReturn

import typer


def fail(message: str) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)
