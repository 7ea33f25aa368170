"""The addresses that the gateway may reach, and which of them a request is for."""

import re
import urllib.request
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import unquote, urljoin

from yarl import URL

from thinkmeter.loopback import is_loopback
from thinkmeter.providers import PUBLIC_PROVIDERS, provider_at, provider_name
from thinkmeter_gateway.rejections import Rejection

BUILT_IN = {
    "openai": "https://api.openai.com",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
    "openrouter": "https://openrouter.ai",
}
_OWN_NAMES = ("api", "healthz")
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")
_TARGET = re.compile(r"/([^/?]*)(.*)", re.DOTALL)
# Some servers take a backslash for a slash, or ignore what follows a semicolon.
_DOT_SEGMENT = re.compile(r"[/\\]\.\.?(?:[/\\;]|$)")


@dataclass(frozen=True)
class Upstream:
    name: str
    url: str
    """Without a slash at the end."""
    provider: str
    host: str
    """As the library is told. A host that it does not know may serve several upstreams, so their names stand in."""
    proxy: str | None

    def url_for(self, rest: str) -> URL:
        """`rest` is the path and query after the upstream's name, as they were sent."""
        if _DOT_SEGMENT.search(unquote(rest.partition("?")[0])):
            raise Rejection(400, "bad_path", "a path cannot have . or .. in it")
        return URL(self.url + rest, encoded=True)

    def location_here(self, location: str, asked: URL) -> str:
        """A redirect within the upstream must come back through the gateway, or its call would go unrecorded."""
        whole = urljoin(str(asked), location)
        return f"/{self.name}{whole.removeprefix(self.url)}" if whole.startswith(f"{self.url}/") else whole


def read_upstreams(given: Iterable[str]) -> dict[str, Upstream]:
    """The built-in ones, and those given as NAME=URL. Raises a ValueError whose message is for the user."""
    urls: dict[str, str] = {}
    for text in given:
        name, _, url = text.partition("=")
        name = name.strip().lower()
        if not url or not _NAME.fullmatch(name):
            raise ValueError("--upstream takes NAME=URL, with a name of letters, digits, dots, - and _")
        if name in _OWN_NAMES:
            raise ValueError(f"--upstream {name}: the gateway uses that name itself")
        if name in urls:
            raise ValueError(f"--upstream {name} is given twice")
        urls[name] = url.strip()
    return {name: _upstream(name, url) for name, url in (BUILT_IN | urls).items()}


def _upstream(name: str, text: str) -> Upstream:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError(f"--upstream {name}: the URL must be like https://host or http://host:port")
    if url.user or url.password or url.query_string or url.fragment:
        raise ValueError(f"--upstream {name}: the URL cannot have a password or a query. Callers send their own")
    owner, _ = provider_at(url.host)
    is_direct = is_loopback(url.host) or urllib.request.proxy_bypass(url.host)
    proxy = None if is_direct else urllib.request.getproxies().get(url.scheme)
    return Upstream(name, str(url).rstrip("/"), owner or _provider_named(name), url.host if owner else name, proxy)


def _provider_named(name: str) -> str:
    """Such as Azure for `azure-eu`. Any other name is a provider of the user's own."""
    whole, first = provider_name(name), provider_name(re.split(r"[-_.]", name)[0])
    return first if first in PUBLIC_PROVIDERS and whole not in PUBLIC_PROVIDERS else whole


def split_target(target: str, upstreams: Mapping[str, Upstream]) -> tuple[Upstream | None, str]:
    """The upstream that a request names first in its path, and the rest of its path and query."""
    match = _TARGET.fullmatch(target)
    return (upstreams.get(match[1].lower()), match[2]) if match else (None, "")
