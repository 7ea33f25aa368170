"""Capture for Bedrock Converse. botocore calls the hooked method once for each attempt."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import wrapt

from thinkmeter.capture.exchange import Exchange, begin
from thinkmeter.capture.sending import Sending
from thinkmeter.capture.tap import tap
from thinkmeter.faults import contained


def _attempt(send: Callable[..., Any], endpoint: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if len(args) != 3 or args[1].name not in ("Converse", "ConverseStream"):
        return send(*args, **kwargs)
    request, _, context = args
    url = urlsplit(request.url)
    exchange = begin(request.method, url.hostname or "", url.path, lambda: request.body, {})
    # The request is signed by now, so its headers must stay as they are.
    with Sending(exchange, "", {}):
        answered, error = result = send(*args, **kwargs)
    if exchange is not None:
        with contained:
            exchange.call.attempt += context.get("retries", {}).get("attempt", 1) - 1
            if error is None:
                _follow(exchange, *answered)
            else:
                exchange.finish(error)
    return result


def _follow(exchange: Exchange, response: Any, parsed: dict[str, Any]) -> None:
    exchange.responded(response.status_code, response.headers)
    if "stream" not in parsed:
        exchange.feed_parsed(parsed)
        exchange.finish()
        return
    events = parsed["stream"]
    parse, close = events._parse_event, events.close

    def parse_event(raw: Any) -> Any:
        try:
            event = parse(raw)
        except Exception as error:
            exchange.finish(error)
            raise
        exchange.feed_parsed(event or {})
        return event

    def close_stream() -> None:
        exchange.finish(abandoned=True)
        close()

    # The stream keeps its own class, and with it everything the application may expect of it.
    events._parse_event, events.close = parse_event, close_stream
    events._event_generator = tap(events._event_generator, lambda raw: None, exchange)


def hook(endpoint: Any) -> None:
    wrapt.wrap_function_wrapper(endpoint, "Endpoint._do_get_response", _attempt)
