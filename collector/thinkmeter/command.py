"""The `thinkmeter` command, which is installed even where its extras are not."""

import signal
import sys


def main() -> None:
    is_gateway = sys.argv[1:2] == ["gateway"]
    if sys.argv[1:2] == ["serve"] and hasattr(signal, "SIGHUP"):
        # It would end a service that is still loading, and has yet to read its config anyway.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        if is_gateway:
            from thinkmeter_gateway import command
        else:
            from thinkmeter_service.cli import app
    except ModuleNotFoundError as error:
        extra = "gateway" if is_gateway else "server"
        raise SystemExit(
            f'This command needs the {extra} extra ({error.name} is missing): pip install ".[{extra}]"'
        ) from None
    if is_gateway:
        command.main(sys.argv[2:])
    else:
        app()
