"""The `thinkmeter` command, which is installed even where the server extra is not."""


def main() -> None:
    try:
        from thinkmeter_service.cli import app
    except ModuleNotFoundError as error:
        raise SystemExit(
            f'The thinkmeter command needs the server extra ({error.name} is missing): pip install ".[server]"'
        ) from None
    app()
