"""Which names stand for this machine alone."""

import ipaddress
import re


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def names_loopback(host_header: str) -> bool:
    """A server without tokens must check this, or a web page could point its own name at 127.0.0.1."""
    return is_loopback(re.sub(r":\d+$", "", host_header).strip("[]").lower())
