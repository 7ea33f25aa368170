"""Which headers go on to the other side."""

from multidict import CIMultiDict, CIMultiDictProxy

from thinkmeter.baggage import strip_task
from thinkmeter.gateway_marks import PASSED_HEADER
from thinkmeter_gateway.upstreams import Upstream

PREFIX = "thinkmeter-"
# They are about one connection: RFC 9110, section 7.6.1.
_OF_CONNECTION = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"}
    | {"te", "trailer", "transfer-encoding", "upgrade"}
    | {f"sec-websocket-{name}" for name in ("accept", "extensions", "key", "protocol", "version")}
)
_ONLY_FOR_US = _OF_CONNECTION | {"host", "expect"}


def for_provider(received: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    headers = _without(_ONLY_FOR_US, received)
    strip_task(headers)
    return headers


def for_client(received: CIMultiDictProxy[str], upstream: Upstream) -> CIMultiDict[str]:
    headers = _without(_OF_CONNECTION, received)
    headers[PASSED_HEADER] = upstream.name
    return headers


def _without(names: frozenset[str], received: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    also = [name.strip() for name in received.get("connection", "").lower().split(",")]
    return CIMultiDict(
        [
            (name, value if value.isascii() else as_text(value))
            for name, value in received.items()
            if not ((lower := name.lower()) in names or lower in also or lower.startswith(PREFIX))
        ]
    )


def as_text(value: str) -> str:
    """Node and Java send a header's letters as Latin-1, and most others as UTF-8. aiohttp can write only the latter."""
    sent = value.encode(errors="surrogateescape")
    try:
        return sent.decode()
    except UnicodeDecodeError:
        return sent.decode("latin-1")
