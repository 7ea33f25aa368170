"""Which requests are model calls, and which API each one speaks."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal
from urllib.parse import unquote

from thinkmeter.capture.apis.chat import ChatReader, EmbeddingsReader
from thinkmeter.capture.apis.converse import ConverseReader
from thinkmeter.capture.apis.gemini import GenerateContentReader, InteractionsReader
from thinkmeter.capture.apis.messages import MessagesReader
from thinkmeter.capture.apis.reader import Reader
from thinkmeter.capture.apis.responses import ResponsesReader

Purpose = Literal["call", "poll", "batch"]

_DEPLOYMENT = r"(?:/deployments/(?P<name>[^/]+))?"
_TABLE: list[tuple[str, str, type[Reader], Purpose]] = [
    ("POST", _DEPLOYMENT + r"(?:/chat)?/completions", ChatReader, "call"),
    ("POST", _DEPLOYMENT + r"/responses(?:/compact)?", ResponsesReader, "call"),
    ("POST", _DEPLOYMENT + r"/embeddings", EmbeddingsReader, "call"),
    ("POST", r"/v1/messages", MessagesReader, "call"),
    ("POST", r"/anthropic/models/(?P<name>(?!count-tokens)[^/:]+):(?:streamR|r)awPredict", MessagesReader, "call"),
    ("POST", r"/(?P<name>[^/:]+):(?:(?P<stream>streamG)|g)enerateContent", GenerateContentReader, "call"),
    ("POST", r"/interactions", InteractionsReader, "call"),
    ("POST", r"/model/(?P<name>.+)/converse(?P<stream>-stream)?", ConverseReader, "call"),
    ("GET", r"/responses/[^/]+", ResponsesReader, "poll"),
    ("POST", r"/responses/[^/]+/cancel", ResponsesReader, "poll"),
    ("GET", r"/v1\w*/(?:.+/)?interactions/[^/]+", InteractionsReader, "poll"),
    ("POST", r"/v1\w*/(?:.+/)?interactions/[^/]+/cancel", InteractionsReader, "poll"),
    ("GET", r"/files/(?P<name>file[^/]+)/content", ChatReader, "batch"),
    ("GET", r"/messages/batches/(?P<name>[^/]+)/results", MessagesReader, "batch"),
]
_ROUTES = [(method, re.compile(pattern + "/?$"), reader, purpose) for method, pattern, reader, purpose in _TABLE]


@dataclass(frozen=True)
class Route:
    reader: type[Reader]
    purpose: Purpose
    name: str | None
    """The model, deployment, file or batch that the path names."""
    stream: bool


@lru_cache(maxsize=1024)
def find_route(method: str, path: str) -> Route | None:
    for route_method, pattern, reader, purpose in _ROUTES:
        if method == route_method and (match := pattern.search(unquote(path))):
            named = match.groupdict()
            return Route(reader, purpose, named.get("name"), bool(named.get("stream")))
    return None
