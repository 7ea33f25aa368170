"""The process's one route to the service."""

import atexit
import hashlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from opentelemetry.sdk.resources import OTELResourceDetector
from platformdirs import user_state_path

from thinkmeter.delivery.record import Record
from thinkmeter.delivery.shipper import Destination, Shipper

DEFAULT_ENDPOINT = "http://127.0.0.1:4318"
_SERVICE, _ENVIRONMENT = "service.name", "deployment.environment.name"

_shipper: Shipper | None = None
_given: dict[str, str | None] = {}
_application: Mapping[str, object] = {}


def start(
    endpoint: str | None = None,
    token: str | None = None,
    service: str | None = None,
    environment: str | None = None,
    spool_dir: str | Path | None = None,
) -> None:
    global _shipper
    _given[_SERVICE] = service or os.environ.get("THINKMETER_SERVICE")
    _given[_ENVIRONMENT] = environment or os.environ.get("THINKMETER_ENVIRONMENT")
    endpoint = endpoint or os.environ.get("THINKMETER_ENDPOINT") or DEFAULT_ENDPOINT
    root = spool_dir or os.environ.get("THINKMETER_SPOOL_DIR") or user_state_path("thinkmeter") / "spool"
    destination = Destination(
        endpoint,
        token or os.environ.get("THINKMETER_TOKEN"),
        # One directory for each endpoint, so that waiting spans never reach another service.
        Path(root).absolute() / hashlib.sha256(endpoint.rstrip("/").encode()).hexdigest()[:16],
    )
    if _shipper is None or _shipper.destination != destination:
        previous, _shipper = _shipper, Shipper(destination, _resource)
        _shipper.start()
        if previous is not None:
            previous.close()


def is_started() -> bool:
    return _shipper is not None


def describe_application(resource: Mapping[str, object]) -> None:
    """Take the service's name and environment from the application's own tracing, unless they were given to us."""
    global _application
    _application = resource


def _resource() -> dict[str, str]:
    found = _application or OTELResourceDetector().detect().attributes
    service = _given[_SERVICE] or found.get(_SERVICE)
    if not service or str(service).startswith("unknown_service"):
        service = Path(sys.argv[0] if sys.argv else "").stem.lstrip("-") or "python"
    environment = _given[_ENVIRONMENT] or found.get(_ENVIRONMENT) or found.get("deployment.environment") or ""
    return {_SERVICE: str(service), _ENVIRONMENT: str(environment)}


def send(record: Record) -> None:
    if _shipper is not None:
        _shipper.add(record)


def flush(timeout: float = 30) -> bool:
    """Send everything recorded so far, waiting up to `timeout` seconds. True only if all of it was stored."""
    return _shipper is not None and _shipper.flush(timeout)


def _after_fork() -> None:
    """The parent keeps its queue and its connection; the child starts afresh when it has something to send."""
    global _shipper
    if _shipper is not None:
        _shipper = Shipper(_shipper.destination, _resource)


@atexit.register
def _at_exit() -> None:
    if _shipper is not None:
        _shipper.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
