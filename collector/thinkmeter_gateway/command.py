"""`thinkmeter gateway`. It reads its own arguments, since the rest of the command needs the server extra."""

import argparse
import math
import os
from pathlib import Path

from thinkmeter.delivery import DEFAULT_ENDPOINT
from thinkmeter.loopback import is_loopback
from thinkmeter_gateway.passage import Limits
from thinkmeter_gateway.serve import Options, serve
from thinkmeter_gateway.tokens import Tokens, add_token
from thinkmeter_gateway.upstreams import BUILT_IN, read_upstreams

DEFAULT_PORT = 4319
_SECRET_VARIABLE = "THINKMETER_GATEWAY_TOKEN"


def main(arguments: list[str]) -> None:
    try:
        if arguments[:1] == ["token"]:
            given = token_parser().parse_args(arguments[1:])
            print(add_token(given.tokens, given.tenant, given.team))
        else:
            _serve(_options(gateway_parser().parse_args(arguments)))
    except ValueError as error:
        raise SystemExit(str(error)) from None


def gateway_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "thinkmeter gateway",
        description="Pass model calls on to their providers, and record and limit them. Requests that are signed for "
        "their host, as with AWS credentials for Bedrock, cannot pass.",
        epilog="`thinkmeter gateway token` makes a token.",
    )
    option = parser.add_argument
    option("--host", default="127.0.0.1", help="Other than loopback needs a token. Default: %(default)s.")
    option("--port", type=_port, default=DEFAULT_PORT, help="Default: %(default)s.")
    option(
        "--upstream",
        action="append",
        default=[],
        metavar="NAME=URL",
        help=f"Sends /NAME/... to URL/... It can be repeated. Built in: {', '.join(BUILT_IN)}.",
    )
    option("--endpoint", metavar="URL", help=f"The service. Default: THINKMETER_ENDPOINT, or {DEFAULT_ENDPOINT}.")
    option("--tokens", type=Path, metavar="FILE", help=f"The callers' tokens. {_SECRET_VARIABLE} can hold one more.")
    option(
        "--max-body-mib",
        type=_positive,
        default=128,
        metavar="N",
        help="The largest call or WebSocket message. Default: %(default)s.",
    )
    option(
        "--idle-seconds",
        type=_positive,
        default=3600,
        metavar="N",
        help="How long a call or a WebSocket may be silent. Default: %(default)s.",
    )
    option(
        "--drain-seconds",
        type=_positive,
        default=3600,
        metavar="N",
        help="How long open calls may go on after SIGTERM. Default: %(default)s.",
    )
    return parser


def token_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "thinkmeter gateway token", description="Make a token for a caller and print it, once. Only its digest is kept."
    )
    parser.add_argument("--tokens", type=Path, metavar="FILE", required=True, help="Its digest is added here.")
    parser.add_argument("--tenant", help="The tenant of all its calls, whatever their headers say.")
    parser.add_argument("--team", help="The same for the team.")
    return parser


def _positive(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and 0 < float(text) < math.inf):
        raise argparse.ArgumentTypeError("it takes a number above 0")
    return float(text)


def _port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**16):
        raise argparse.ArgumentTypeError("it takes a number from 1 to 65535")
    return int(text)


def _options(given: argparse.Namespace) -> Options:
    tokens = Tokens(given.tokens, os.environ.get(_SECRET_VARIABLE))
    if not (tokens.are_needed or is_loopback(given.host)):
        raise ValueError(
            f"To listen on {given.host!r}, the gateway needs a token. Set {_SECRET_VARIABLE}, or make one with "
            "`thinkmeter gateway token --tokens FILE` and start it with `--tokens FILE`"
        )
    endpoint = given.endpoint or os.environ.get("THINKMETER_ENDPOINT")
    if endpoint and not endpoint.lower().startswith(("http://", "https://")):
        raise ValueError(
            "The service's address, in --endpoint or THINKMETER_ENDPOINT, must begin with http:// or https://"
        )
    limits = Limits(int(given.max_body_mib * 2**20), given.idle_seconds)
    upstreams = read_upstreams(given.upstream)
    return Options(given.host, given.port, endpoint, upstreams, tokens, limits, given.drain_seconds)


def _serve(options: Options) -> None:
    try:
        serve(options)
    except OSError as error:
        raise ValueError(f"The gateway cannot listen on {options.host}:{options.port}: {error.strerror}") from None
