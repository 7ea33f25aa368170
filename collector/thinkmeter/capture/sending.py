"""What every HTTP hook does around the moment of sending."""

from typing import Any

from opentelemetry import context as otel

from thinkmeter.capture.exchange import Exchange, is_provider
from thinkmeter.context import strip_task_baggage, while_capturing
from thinkmeter.faults import contained


class Sending:
    """Keeps the task's baggage from a provider, and records an exception on its way to the application."""

    def __init__(self, exchange: Exchange | None, host: str, headers: Any) -> None:
        self._exchange = exchange
        self._token = None
        if exchange is not None or is_provider(host):
            with contained:
                strip_task_baggage(headers)
                self._token = otel.attach(while_capturing())

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._token is not None:
            otel.detach(self._token)
        if error is not None and self._exchange is not None:
            self._exchange.finish(error)
