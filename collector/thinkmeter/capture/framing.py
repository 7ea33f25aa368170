"""Cut an answer's bytes into JSON documents: one body, server-sent events, AWS events or JSON lines."""

import json
import re
from collections.abc import Callable
from typing import Any

import msgspec

from thinkmeter.capture.apis.reader import Json, Reader, objects
from thinkmeter.capture.aws_events import AwsEvents
from thinkmeter.faults import contained

# Past this, one body or one event is given up on, and the call is recorded with what is known.
MAX_HELD_BYTES = 256 * 2**20
_SSE_STARTS = (b"data:", b"event:", b"id:", b"retry:", b"error:", b":")
_DONE = b"[DONE]"
_OPENING_BYTES = max(map(len, _SSE_STARTS))
# Gemini breaks off a stream with a bare JSON error, and llama.cpp once had a field of its own.
_FAILURE = re.compile(rb'[\s{]*"error"|error:|event: ?error$')
_decode_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode = msgspec.json.Decoder().decode


class Lines:
    """Hands over whole lines only, in time linear in the input however it is chunked."""

    def __init__(self) -> None:
        self._held: list[bytes] = []
        self._held_bytes = 0

    def hold(self, chunk: bytes) -> None:
        self._held.append(chunk)
        self._held_bytes += len(chunk)
        if self._held_bytes > MAX_HELD_BYTES:
            self.rest()
            raise OverflowError

    def complete(self, chunk: bytes) -> bytes:
        end = chunk.rfind(b"\n") + 1
        if end == len(chunk) and not self._held:
            return chunk
        lines = self.rest() + chunk[:end] if end else b""
        if end < len(chunk):
            self.hold(chunk[end:])
        return lines

    def rest(self) -> bytes:
        rest, self._held, self._held_bytes = b"".join(self._held), [], 0
        return rest


class Answer:
    """Feeds a reader. The first bytes tell a stream from a body, because content types are not reliable.

    Each line is judged by itself and by the lines before it, so that it makes no difference how the bytes were split.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._lines = Lines()
        self._search = reader.notable.search
        self._opening = b""
        self._read: Callable[[bytes], None] | None = None
        self._unfinished = b""
        self._has_long_events = self._skimming = False
        self.notable: Callable[[bytes], object] | None = None
        """When set, a chunk that ends a line and in which this finds nothing need not be fed at all."""

    def feed(self, chunk: bytes) -> None:
        if self._read is None:
            chunk = self._opening = (self._opening + chunk).lstrip()
            if len(chunk) < _OPENING_BYTES:
                return
            self._read = self._choose(chunk)
        self._read(chunk)

    def _choose(self, opening: bytes) -> Callable[[bytes], None]:
        reader, self._opening = self._reader, b""
        # An AWS event begins with its length, which is below 16 MiB.
        if opening[0] == 0 and reader.vendor == "aws.bedrock":
            return AwsEvents(reader).feed
        is_lines = opening.startswith(_SSE_STARTS) or (reader.streams_lines and reader.call.stream)
        return self._stream if is_lines else self._lines.hold

    @property
    def is_stream(self) -> bool:
        return self._read == self._stream

    def close(self) -> None:
        rest = self._opening + self._lines.rest()
        if self.is_stream:
            self._events(rest)
        elif rest:
            read_body(self._reader, rest)

    def _stream(self, chunk: bytes) -> None:
        self._events(self._lines.complete(chunk))
        self.notable = self._is_notable if self._skimming and chunk.endswith(b"\n") else None

    def _is_notable(self, lines: bytes) -> object:
        return self._search(lines) or lines.find(_DONE) >= 0

    def _events(self, lines: bytes) -> None:
        reader, is_notable = self._reader, self._is_notable
        if self._skimming and not is_notable(lines):
            return
        for line in lines.splitlines():
            if not line:
                self._unfinished = b""
            elif reader.ended:
                return
            elif not self._skimming or is_notable(line):
                with contained:
                    self._line(line)
                self._skimming = reader.can_skim() and not (self._has_long_events or self._unfinished)

    def _line(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            self._data(line[5:])
        elif line.startswith(b"{") and self._reader.streams_lines:
            self._data(line)
        elif _FAILURE.match(line):
            self._reader.fail()

    def _data(self, data: bytes) -> None:
        if self._unfinished:
            data, self._unfinished, self._has_long_events = self._unfinished + b"\n" + data, b"", True
        if type(event := decode(data)) is dict:
            self._reader.event(event)
        elif data.strip() == _DONE:
            self._reader.ended = True
        elif len(data) < 2**20:
            # An event's data may go on over several lines.
            self._unfinished = data


def read_body(reader: Reader, body: bytes) -> None:
    document = _without(reader.unread_keys, body) if reader.unread_keys else decode(body)
    # Without alt=sse, a Gemini stream is one array of chunks.
    for answer in [document] if type(document) is dict else objects(document):
        reader.body(answer)


def _without(keys: frozenset[str], body: bytes) -> Any:
    try:
        return {key: None if key in keys else decode(bytes(raw)) for key, raw in _decode_keys(body).items()}
    except (msgspec.DecodeError, UnicodeDecodeError):
        return decode(body)


def decode(data: bytes | str) -> Any:
    """None if it is not JSON."""
    try:
        return _decode(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    # The SDKs' parser takes half a surrogate pair, which a cut-off answer can end with; ours does not.
    try:
        return json.loads(data if isinstance(data, str) else data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


class JsonLines:
    """Feeds each line of a batch's results to `on_line`, and gives up on a file that is anything else."""

    notable = None

    def __init__(self, on_line: Callable[[Json], None]) -> None:
        self._on_line = on_line
        self._lines: Lines | None = Lines()

    def feed(self, chunk: bytes) -> None:
        if self._lines is not None:
            self._read(self._lines.complete(chunk))

    def close(self) -> None:
        if self._lines is not None:
            self._read(self._lines.rest())

    def _read(self, lines: bytes) -> None:
        for line in filter(bytes.strip, lines.splitlines()):
            document = decode(line)
            if type(document) is not dict or "custom_id" not in document:
                self._lines = None
                return
            self._on_line(document)
