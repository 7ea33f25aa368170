"""A WebSocket to a provider, on which each response is a call. Nothing here raises, but a refusal."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from thinkmeter.capture.apis.media import TranscriptionReader
from thinkmeter.capture.apis.reader import Json
from thinkmeter.capture.apis.realtime import RealtimeReader
from thinkmeter.capture.apis.responses import ResponsesReader
from thinkmeter.capture.exchange import Exchange, current_origin, provider_of
from thinkmeter.capture.framing import decode
from thinkmeter.capture.request_body import read_settings
from thinkmeter.capture.routes import Route, unknown_route
from thinkmeter.faults import contained
from thinkmeter.knobs import Settings, dig, first_count, first_word

SWITCHING_PROTOCOLS = 101
# Other APIs have a /realtime too, under a longer path.
_REALTIME_PATH = re.compile(r"(?:^|/v1|/openai|/voice-live)/realtime$")


def socket_for(url: str) -> "Socket | None":
    """To be called in the code that connects, whose task is that of the first calls."""
    parts = urlsplit(url)
    host, path, query = parts.hostname or "", unquote(parts.path).rstrip("/"), parse_qs(parts.query)
    model = first_word(*query.get("model", ()), *query.get("deployment", ()))
    if path.endswith("/responses"):
        return _ResponsesSocket(host, model)
    if _REALTIME_PATH.search(path):
        return _RealtimeSocket(host, model)
    return _UnknownSocket(host, model, path) if provider_of(host) else None


class Socket:
    def __init__(self, host: str, model: str | None) -> None:
        self._host, self._requested_model = host, model
        self._headers: Any = {}
        self._parts: list[bytes] = []
        self._is_closed = False
        self._origin = current_origin()
        """Of the last message sent. Messages arrive on another thread, or in a callback that has no task."""

    def opened(self, headers: Any) -> None:
        self._headers = headers

    def sending(self, message: Any) -> Iterator[float]:
        """Yields how long to sleep until the message may be sent."""
        if self._is_closed:
            return
        exchange = None
        with contained:
            self._origin = current_origin()
            if isinstance(message, str | bytes) and dig(event := decode(message), "type") == "response.create":
                exchange = self._request(event)
        if exchange is not None:
            exchange.call.request_bytes = len(message)
            exchange.check(read_settings(event), message)
            yield from exchange.pauses_s()
            with contained:
                self._await(exchange, event)

    def received(self, data: bytes, *, is_last: bool = True) -> None:
        """A message, or a part of one."""
        self._parts.append(data)
        if is_last:
            with contained:
                parts, self._parts = self._parts, []
                if type(event := decode(b"".join(parts))) is dict:
                    self._event(event)

    def closed(self, *, by_us: bool) -> None:
        self._is_closed = True
        for exchange in self._take_open():
            exchange.finish(None if by_us else ConnectionResetError(), abandoned=by_us)

    @property
    def has_open_calls(self) -> bool:
        return False

    def _start(self, route: Route, settings: Settings) -> Exchange:
        return Exchange(route, self._host, settings, self._origin)

    def _request(self, event: Json) -> Exchange | None:
        """The call that the application asks for, if policies apply to it."""
        return None

    def _await(self, exchange: Exchange, event: Json) -> None:
        """The request has passed its policy, and is being sent."""

    def _event(self, event: Json) -> None:
        """Read a message from the provider."""

    def _take_open(self) -> list[Exchange]:
        return []


class _UnknownSocket(Socket):
    """The whole session is one call with unknown usage."""

    def __init__(self, host: str, model: str | None, path: str) -> None:
        super().__init__(host, model)
        self._route = unknown_route("WEBSOCKET", path)

    def opened(self, headers: Any) -> None:
        self._start(self._route, Settings(model=self._requested_model)).responded(SWITCHING_PROTOCOLS, headers)

    def received(self, data: bytes, *, is_last: bool = True) -> None:
        """Nothing in a message can be read, so it is not parsed."""


class _ResponsesSocket(Socket):
    """Requests are answered in order within each `stream_id`."""

    _ROUTE = Route(ResponsesReader, stream=True)

    def __init__(self, host: str, model: str | None) -> None:
        super().__init__(host, model)
        self._lanes: dict[str | None, deque[Exchange]] = defaultdict(deque)

    def _request(self, event: Json) -> Exchange | None:
        exchange = self._start(self._ROUTE, read_settings(event))
        if event.get("generate") is False:
            exchange.call.has_output = None  # It only prepares for a later request.
        return exchange

    def _await(self, exchange: Exchange, event: Json) -> None:
        exchange.responded(SWITCHING_PROTOCOLS, self._headers)
        self._lanes[event.get("stream_id")].append(exchange)

    def _event(self, event: Json) -> None:
        kind, lane = event.get("type"), self._lanes.get(event.get("stream_id"), deque())
        if kind == "error":
            self._error(lane, event)
            return
        if kind == "response.created":
            # The one before ended with an error, and no event of its own.
            while lane and lane[0].call.response_id not in (None, dig(event, "response", "id")):
                lane.popleft().finish()
            if not lane:
                # The provider goes on by itself after the application has steered a response.
                self._await(self._start(self._ROUTE, Settings()), event)
                lane = self._lanes[event.get("stream_id")]
        if lane:
            lane[0].call.error_type = None
            lane[0].feed_parsed(event)
            if lane[0].reader.ended:
                lane.popleft()

    def _error(self, lane: deque[Exchange], event: Json) -> None:
        """It names no request. It may even be about another message, so a running response fails only if it stops."""
        if rejected := next((exchange for exchange in lane if exchange.call.response_id is None), None):
            lane.remove(rejected)
            rejected.call.http_status = first_count(event.get("status"), rejected.call.http_status)
            rejected.feed_parsed(event)
            rejected.finish()
        elif lane:
            lane[0].reader.fail()

    @property
    def has_open_calls(self) -> bool:
        return any(self._lanes.values())

    def _take_open(self) -> list[Exchange]:
        lanes, self._lanes = self._lanes, defaultdict(deque)
        return [exchange for lane in lanes.values() for exchange in lane]


class _RealtimeSocket(Socket):
    """The provider starts most responses itself, and bills the transcription of input as calls to another model."""

    def __init__(self, host: str, model: str | None) -> None:
        super().__init__(host, model)
        self._session: Json = {}
        self._asked: Exchange | None = None
        self._open: dict[str, Exchange] = {}
        """By the id of a response, or of the input that is being transcribed."""

    def _request(self, event: Json) -> None:
        if self._asked is None:
            self._asked = self._response()

    def _response(self) -> Exchange:
        settings = Settings(model=self._requested_model, reasoning=self._session.get("reasoning"))
        exchange = self._start(Route(RealtimeReader, stream=True), settings)
        exchange.reader.identify(None, self._session.get("model"))
        return exchange

    def _transcription(self) -> Exchange:
        return self._start(Route(TranscriptionReader), Settings(model=self._session.get("transcriber")))

    def _event(self, event: Json) -> None:
        kind = str(event.get("type"))
        if type(session := event.get("session")) is dict:
            transcription = dig(session, "audio", "input", "transcription") or session.get("input_audio_transcription")
            self._session = {name: session.get(name) for name in ("model", "reasoning")}
            self._session["transcriber"] = dig(transcription, "model")
        elif kind == "error" and self._asked is not None:
            # If the error was about something else, the response is recorded from when it is created.
            self._asked.discard()
            self._asked = None
        elif kind == "input_audio_buffer.committed" and self._session.get("transcriber"):
            self._open[event["item_id"]] = self._transcription()
        elif kind.endswith(("input_audio_transcription.completed", "input_audio_transcription.failed")):
            exchange = self._open.pop(event.get("item_id", ""), None) or self._transcription()
            exchange.feed_parsed(event)
            exchange.finish()
        elif key := event.get("response_id") or dig(event, "response", "id"):
            self._of_response(key, kind, event)

    def _of_response(self, key: str, kind: str, event: Json) -> None:
        if key not in self._open and kind in ("response.created", "response.done"):
            self._open[key], self._asked = self._asked or self._response(), None
            self._open[key].responded(SWITCHING_PROTOCOLS, self._headers)
        if exchange := self._open.get(key):
            exchange.feed_parsed(event)
            if exchange.reader.ended:
                del self._open[key]

    @property
    def has_open_calls(self) -> bool:
        return bool(self._open or self._asked)

    def _take_open(self) -> list[Exchange]:
        exchanges, self._open = [*self._open.values(), *filter(None, [self._asked])], {}
        self._asked = None
        return exchanges
