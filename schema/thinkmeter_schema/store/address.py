"""A ClickHouse server's address. It holds a password, so no message here repeats any part of it."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from thinkmeter_schema.errors import Invalid

_FORM = "--clickhouse takes the server's HTTP address, such as https://user:password@host:8443/thinkmeter"
PERCENT_ENCODE = (
    "In a user name, password or option, percent-encode everything but letters and digits: "
    "%2F for /, %3F for ?, %23 for #, %40 for @, %25 for %"
)


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    scheme: str
    database: str


def read_address(url: str) -> Address:
    if not url.lstrip().lower().startswith(("http://", "https://")):
        raise Invalid(_FORM)
    if not _is_unambiguous(url):
        raise Invalid(f"The address is ambiguous, or its port is not valid. {_FORM}. {PERCENT_ENCODE}")
    parts = urlsplit(url)
    return Address(url, parts.scheme, parts.path.strip("/"))


def _is_unambiguous(url: str) -> bool:
    try:
        url.encode()
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        # Its message quotes the address, so it must not become the cause of ours.
        return False
    # A bare /, ? or # ends the host, and leaves the rest of the password in what follows.
    return port != 0 and "@" not in parts.path + parts.query + parts.fragment
