"""One request to a provider, from sending to the last byte. Nothing here raises, but a refusal."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain
from time import perf_counter_ns, time_ns
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import msgspec

from thinkmeter import delivery, limits, processor
from thinkmeter.call import Call
from thinkmeter.capture.apis.batches import read_batch_line
from thinkmeter.capture.apis.invoke import COUNT_HEADERS, TIER_HEADER
from thinkmeter.capture.apis.reader import Json
from thinkmeter.capture.framing import Answer, JsonLines, read_body
from thinkmeter.capture.refusing import on_its_way
from thinkmeter.capture.request_body import read_settings
from thinkmeter.capture.routes import Route, find_route
from thinkmeter.context import current_scope, parent_ids
from thinkmeter.delivery.record import Record, new_span_id, new_trace_id
from thinkmeter.errors import Refused
from thinkmeter.faults import contained
from thinkmeter.finish import read_finish
from thinkmeter.flags import Flag
from thinkmeter.gateway_marks import BUDGET_HEADERS, FOR_THE_TASK, PASSED_HEADER, REFUSAL_HEADER
from thinkmeter.knobs import Settings
from thinkmeter.providers import provider_at
from thinkmeter.scope import Scope
from thinkmeter.vocabulary import NAME_OF

if TYPE_CHECKING:
    from thinkmeter.limits.admission import Admission

# A provider's timestamp older than this is taken for a placeholder.
_MAX_JOB_AGE_NS = 400 * 86_400 * 10**9
_ACCOUNT_HEADERS = {
    "openai": ("openai-project", "openai-organization"),
    "anthropic": ("anthropic-organization-id",),
}
_OLLAMA_PORT = 11434
_RETRIES_HEADER, _AWS_ID_HEADER = "x-stainless-retry-count", "x-amzn-requestid"
HEADERS_READ = (
    *(_RETRIES_HEADER, _AWS_ID_HEADER, TIER_HEADER, "content-type", *COUNT_HEADERS),
    *(PASSED_HEADER, REFUSAL_HEADER, *FOR_THE_TASK, *BUDGET_HEADERS.values()),
    *chain.from_iterable(_ACCOUNT_HEADERS.values()),
)

Origin = tuple[Scope | None, int, int]
"""The task, trace and parent span of the code that asks for a call."""


@dataclass
class _Settings:
    account: str | None = None
    providers: Mapping[str, str] = field(default_factory=dict)
    instrumentation: str = "thinkmeter"
    holds_every_call: bool = False
    """Whether a call that is still waiting for its answer is recorded if this process is killed."""


SETTINGS = _Settings()
is_capturing = ContextVar("thinkmeter_is_capturing", default=False)
"""Whether an outer HTTP client is already recording this request, as when one client is another's transport."""
_streams: "weakref.WeakSet[Exchange]" = weakref.WeakSet()


def finish_open_streams() -> None:
    """At exit. They are billed although nobody read them to the end."""
    for exchange in list(_streams):
        exchange.finish(abandoned=True)


def current_origin() -> Origin:
    scope = current_scope()
    return scope, *parent_ids(scope)


def provider_of(host: str) -> str | None:
    return SETTINGS.providers.get(host) or provider_at(host)[0]


def begin(
    method: str, host: str, path: str, body: Callable[[], Any], headers: Any, port: int | None = None
) -> "Exchange | None":
    """Start recording if this is a request to a model. Wait out its `pauses_s` before sending it."""
    exchange = None
    with contained:
        provider = provider_of(host)
        route = find_route(method, path, provider)
        if route is None or is_capturing.get():
            return None
        sent = body() if route.purpose == "call" else None
        settings = read_settings(sent)
        # The path alone is not enough: many services have a /responses or a /messages.
        if route.purpose == "call" and not (settings.model or settings.agent or route.name or provider):
            return None
        exchange = Exchange(route, host, settings)
        exchange.is_in_doubt = route.reader.has_common_path and provider is None and port != _OLLAMA_PORT
        if (retries := headers.get(_RETRIES_HEADER)) and retries.isdigit() and route.purpose == "call":
            exchange.call.attempt += int(retries)
        if isinstance(sent, (bytes, str)):
            exchange.call.request_bytes = len(sent)
        if provider is None and limits.may_apply():
            told = {name: headers.get(header) or headers.get(header.title()) for name, header in BUDGET_HEADERS.items()}
            exchange.told_to_gateway = {name: unquote(value) for name, value in told.items() if value}
        exchange.reader.inspect(sent)
    if exchange is not None:
        exchange.check(settings, sent)
    return exchange


class Exchange:
    def __init__(self, route: Route, host: str, settings: Settings, origin: Origin | None = None) -> None:
        processor.attach_to_application()
        owner, region = provider_at(host)
        provider = SETTINGS.providers.get(host) or owner
        self.call = Call(
            route.reader.operation,
            provider or route.reader.vendor,
            stream=route.stream,
            account=SETTINGS.account,
            region=route.region or region,
            route=route.label,
        )
        self.reader = route.reader(self.call)
        self._route = route
        self.is_in_doubt = False
        """It may be a request to some other service. It is a call only if the reader recognises the answer."""
        self.told_to_gateway: Mapping[str, str] = {}
        """The labels in the request's headers."""
        self._answer: Answer | JsonLines | None = None
        if route.purpose == "call":
            self.reader.request(settings)
            self.call.request_model = route.name or self.call.request_model
        else:
            self.call.kind = "result"
        self._scope, trace_id, self._parent_id = origin or current_origin()
        self._trace_id = trace_id or new_trace_id()
        self._open = self._reading = True
        self._span_id = new_span_id()
        self._streaming_in_pid = 0
        self._withdrawals: list[Callable[[], None]] = []
        self._admission: Admission | None = None
        self._pauses_s: Iterable[float] = ()
        self._start_clock()

    def _start_clock(self) -> None:
        self._started_ns = time_ns()
        # Durations come from the monotonic clock, so that a step of the wall clock cannot distort them.
        self._clock_ns = self._last_byte_ns = perf_counter_ns()

    def discard(self) -> None:
        """It turned out to be no call."""
        self._open = self._reading = False
        if self._admission is not None:
            self._admission.finish()
        for withdraw in self._withdrawals:
            withdraw()

    def check(self, settings: Settings, body: Any) -> None:
        """Against the task's policy now, and against spending limits in `pauses_s`."""
        if self._route.purpose != "call" or self.is_in_doubt:
            return
        # Until it has passed, it is no call, however the application is interrupted.
        self._open, scope = False, self._scope
        try:
            if scope and scope.check_policy:
                scope.check_policy(self.call)
            if scope and scope.before_call:
                scope.before_call(self.call)
        except Refused as refusal:
            raise on_its_way(refusal) from None
        if limits.may_apply():
            self._pauses_s = self._until_admitted(settings, body)
        else:
            self._go_ahead()

    def pauses_s(self) -> Iterable[float]:
        """How long to sleep, again and again, until spending limits admit the call. Raises if they refuse it."""
        # Only the caller's loop keeps the generator, so a call that is cancelled stops waiting at once.
        pauses_s, self._pauses_s = self._pauses_s, ()
        return pauses_s

    def _until_admitted(self, settings: Settings, body: Any) -> Iterator[float]:
        try:
            self._admission = yield from limits.admit(self.call, self._scope, settings, body, self.told_to_gateway)
        except Refused as refusal:
            raise on_its_way(refusal) from None
        self._start_clock()
        self._go_ahead()

    def _go_ahead(self) -> None:
        self._open = True
        if self._admission is not None or SETTINGS.holds_every_call:
            self._hold()

    def _hold(self) -> None:
        """The call is billed even if this process is killed now."""
        cut_off = msgspec.structs.replace(self.call, finish_word="cancelled", has_output=None)
        self._withdrawals += delivery.hold(self._record(cut_off, self._started_ns, self._ended_ns()))

    def responded(self, status: int, headers: Any) -> None:
        """The headers have come, and the body is still to be read."""
        with contained:
            self._read_head(status, headers)
            self._streaming_in_pid = os.getpid()
            if self.call.stream and self._reading and self._route.purpose == "call" and not self.is_in_doubt:
                _streams.add(self)
                self._hold()
            if self.reader.ended:
                self.finish()

    def read_whole(self, status: int, headers: Any, body: bytes) -> None:
        """The usual case, which needs none of the work of following a stream."""
        self._read_head(status, headers)
        if self._route.purpose == "batch" or not body.startswith(b"{") or self.reader.streams_lines:
            self.feed(body)
        elif self._reading:
            with contained:
                read_body(self.reader, body)
            if self.call.stream:
                self._progress()
        self.finish()

    def _read_head(self, status: int, headers: Any) -> None:
        self._last_byte_ns = perf_counter_ns()
        call = self.call
        call.http_status = status
        if status >= 300:
            call.error_type, self._reading = str(status), False
            if headers.get(REFUSAL_HEADER):
                self.discard()
        else:
            self._reading = self.reader.head(headers)
        if headers.get(PASSED_HEADER):
            self._read_gateways_head(headers)
        for name in _ACCOUNT_HEADERS.get(call.provider, ()):
            call.account = call.account or headers.get(name)
        # Converse has no id in its body.
        if self.reader.vendor == "aws.bedrock":
            call.response_id = headers.get(_AWS_ID_HEADER)

    def _read_gateways_head(self, headers: Any) -> None:
        """Where the gateway files the call under another tenant, the task must go with it."""
        self.call.flags.add(Flag.THROUGH_GATEWAY)
        for header, name in FOR_THE_TASK.items():
            if self._scope and (value := headers.get(header)):
                self._scope.from_gateway[NAME_OF[name]] = unquote(value)

    def feed(self, chunk: bytes) -> None:
        """Read decoded bytes of the answer. This runs for every chunk, so it does as little as it can."""
        self._last_byte_ns = perf_counter_ns()
        if self._answer is None:
            self._answer = JsonLines(self._batch_line) if self._route.purpose == "batch" else Answer(self.reader)
        notable = self._answer.notable
        if self._reading and (notable is None or notable(chunk) or chunk[-1:] != b"\n"):
            with contained:
                self._answer.feed(chunk)
            self._progress()

    def feed_parsed(self, document: Json) -> None:
        """Read an answer or event that the client has parsed itself."""
        self._last_byte_ns = perf_counter_ns()
        if self._reading:
            with contained:
                (self.reader.event if self.call.stream else self.reader.body)(document)
            self._progress()

    def _progress(self) -> None:
        call = self.call
        if call.first_token_s is None and call.has_output and call.stream:
            call.first_token_s = (self._last_byte_ns - self._clock_ns) / 1e9
        if self.reader.ended:
            self.finish()

    def finish(self, error: BaseException | None = None, *, abandoned: bool = False) -> None:
        """Record the call, once. `abandoned` means that the application stopped reading before the end."""
        # A forked child has a copy of its parent's open streams. Unless it reads one, they are the parent's to record.
        is_inherited = self._streaming_in_pid and self._streaming_in_pid != os.getpid()
        if not self._open or (is_inherited and abandoned):
            return
        self._open = self._reading = False
        if error is not None:
            self._last_byte_ns = perf_counter_ns()
        if self._answer is not None:
            with contained:
                self._answer.close()
        with contained:
            self.reader.close()
        with contained:
            if self._route.purpose == "call":
                if self.is_in_doubt and not self.reader.is_recognised:
                    return
                self._conclude(error, abandoned)
                if self._admission is not None:
                    self._admission.finish()
                self._send(self.call, self._started_ns, self._ended_ns())
                # If both are sent, they have one span id, and the service keeps the one with usage.
                for withdraw in () if is_inherited else self._withdrawals:
                    withdraw()
                if self._scope and self._scope.after_call:
                    self._scope.after_call(self.call)
            elif self._route.purpose == "poll":
                self._send_result()

    def cancel(self) -> None:
        """The application has given up at this moment, which may be long after the last byte."""
        self._last_byte_ns = perf_counter_ns()
        self.finish(abandoned=True)

    def __del__(self) -> None:
        if getattr(self, "_open", False):
            self.finish(abandoned=True)

    def _ended_ns(self) -> int:
        return self._started_ns + self._last_byte_ns - self._clock_ns

    def _conclude(self, error: BaseException | None, abandoned: bool) -> None:
        call = self.call
        if call.finish_word == "pending" or not call.generates_text:
            call.has_output = None
        if call.error_type or call.finish_word:
            if call.finish_word and not read_finish(call.finish_word)[0]:
                call.finish_word = "other"
        else:
            if error is not None and not isinstance(error, GeneratorExit):
                call.error_type = type(error).__name__
            elif abandoned or error is not None:
                call.finish_word = "cancelled"
            elif call.generates_text or call.stream:
                call.error_type = "unfinished_answer"
            else:
                call.finish_word = "stop"  # These APIs give no reason, and the whole answer has come.
                return
            if call.input_tokens is not None:
                call.flags.add(Flag.PARTIAL_USAGE)

    def _send_result(self) -> None:
        """A poll counts only when it brings the end of background work."""
        call, reader = self.call, self.reader
        if call.job and call.finish_word not in (None, "", "pending"):
            ended_ns = self._ended_ns()
            if reader.completed_s:
                # The provider's time is cut to the second, and the poll may come much later.
                ended_ns = min(ended_ns, int((reader.completed_s + 1) * 1e9))
            started_ns = int(reader.created_s * 1e9) if reader.created_s else self._started_ns
            if min(started_ns, ended_ns) < self._started_ns - _MAX_JOB_AGE_NS:
                started_ns, ended_ns = self._started_ns, self._ended_ns()
            self._send(call, min(started_ns, ended_ns), ended_ns)

    def _batch_line(self, line: Json) -> None:
        if call := read_batch_line(line, self.call.provider, self._route.name or ""):
            call.account, self._span_id = self.call.account, new_span_id()
            self._send(call, self._started_ns, self._started_ns)

    def _send(self, call: Call, started_ns: int, ended_ns: int) -> None:
        if processor.application_traces():
            call.flags.add(Flag.TRACED)
        if self._scope is None:
            processor.want_ancestors(self._parent_id)
        delivery.send(self._record(call, started_ns, ended_ns))

    def _record(self, call: Call, started_ns: int, ended_ns: int) -> Record:
        return Record(
            self._trace_id,
            self._span_id,
            self._parent_id,
            f"{call.operation} {call.request_model or call.model or ''}".strip(),
            started_ns,
            ended_ns,
            self._scope.stamp if self._scope else {},
            failed=call.error_type is not None,
            instrumentation=SETTINGS.instrumentation,
            call=call,
        )
