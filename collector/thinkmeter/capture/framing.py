"""Cut an answer's bytes into JSON documents: one body, server-sent events, AWS events or JSON lines."""

import json
from collections.abc import Callable
from typing import Any

import msgspec

from thinkmeter.capture.apis.reader import Json, Reader, objects
from thinkmeter.capture.aws_events import AwsEvents
from thinkmeter.flags import Flag

# Past this, one body or one event is given up on, and the call is recorded with what is known.
MAX_HELD_BYTES = 256 * 2**20
_SSE_STARTS = (b"data:", b"event:", b"id:", b"retry:", b":")
_decode = msgspec.json.Decoder().decode


class _Embeddings(msgspec.Struct):
    """Leaves the vectors unparsed."""

    id: Any = None
    model: Any = None
    usage: Any = None
    error: Any = None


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
    """Feeds a reader. The first bytes tell a stream from a body, because content types are not reliable."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._lines = Lines()
        self._unfinished = b""
        self._opening = b""
        self._skimming = False
        self._aws_events: AwsEvents | None = None
        self.is_stream: bool | None = None
        self.notable: Callable[[bytes], object] | None = None
        """When set, a chunk that ends a line and in which this finds nothing need not be fed at all."""

    def feed(self, chunk: bytes) -> None:
        # An AWS event begins with its length, which is below 16 MiB.
        if self.is_stream is None and not self._opening and chunk[:1] == b"\0":
            self.is_stream, self._aws_events = True, AwsEvents(self._reader)
        if self._aws_events is not None:
            self._aws_events.feed(chunk)
            return
        if self.is_stream is None:
            chunk = (self._opening + chunk).lstrip()
            if len(chunk) < len(b"event:"):
                self._opening = chunk
                return
            self.is_stream = chunk.startswith(_SSE_STARTS)
        if self.is_stream:
            self._events(self._lines.complete(chunk))
            self.notable = self._reader.notable.search if self._skimming and chunk.endswith(b"\n") else None
        else:
            self._lines.hold(chunk)

    def close(self) -> None:
        rest = self._lines.rest()
        if self.is_stream:
            self._events(rest)
        elif rest:
            read_body(self._reader, rest)

    def _events(self, lines: bytes) -> None:
        reader = self._reader
        if self._skimming and not reader.notable.search(lines):
            return
        for line in lines.splitlines():
            if not line:
                self._unfinished = b""
            elif line.startswith(b"data:"):
                self._data(line[5:])
            elif line.lstrip().startswith(b'"error"'):
                # Gemini breaks off a stream with a bare, indented JSON error.
                reader.fail()
        self._skimming = Flag.TEXT in reader.call.flags and not reader.call.finish_word and not self._unfinished

    def _data(self, data: bytes) -> None:
        if self._unfinished:
            data, self._unfinished = self._unfinished + b"\n" + data, b""
        try:
            event = _decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError):
            event = _decode_leniently(data)
        if type(event) is dict:
            self._reader.event(event)
        elif data.strip() == b"[DONE]":
            self._reader.ended = True
        elif len(data) < 2**20:
            # An event's data may go on over several lines.
            self._unfinished = data


def read_body(reader: Reader, body: bytes) -> None:
    try:
        if reader.operation == "embeddings":
            document = msgspec.structs.asdict(msgspec.json.decode(body, type=_Embeddings))
        else:
            document = _decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError):
        document = _decode_leniently(body)
    # Without alt=sse, a Gemini stream is one array of chunks.
    for answer in [document] if type(document) is dict else objects(document):
        reader.body(answer)


def _decode_leniently(data: bytes) -> Any:
    """The SDKs' parser takes half a surrogate pair, which a cut-off answer can end with; ours does not."""
    try:
        return json.loads(data.decode(errors="replace"))
    except ValueError:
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
            document = _decode_leniently(line)
            if type(document) is not dict or "custom_id" not in document:
                self._lines = None
                return
            self._on_line(document)
