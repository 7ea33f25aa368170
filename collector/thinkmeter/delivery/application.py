"""The name and the environment of this application, which every span carries."""

import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from opentelemetry.sdk.resources import OTELResourceDetector

SERVICE, ENVIRONMENT = "service.name", "deployment.environment.name"

_given: dict[str, str | None] = {}
_traced: Mapping[str, object] = {}


def name(service: str | None, environment: str | None) -> None:
    _given.update({SERVICE: service, ENVIRONMENT: environment})
    resource.cache_clear()


def describe(traced: Mapping[str, object]) -> None:
    """Take them from the resource of the application's own tracing, unless they were given to us."""
    global _traced
    if traced is not _traced:
        _traced = traced
        resource.cache_clear()


@cache
def resource() -> Mapping[str, str]:
    found = _traced or OTELResourceDetector().detect().attributes
    service = _given.get(SERVICE) or os.environ.get("THINKMETER_SERVICE") or found.get(SERVICE)
    if not service or str(service).startswith("unknown_service"):
        service = Path(sys.argv[0] if sys.argv else "").stem.lstrip("-") or "python"
    environment = _given.get(ENVIRONMENT) or os.environ.get("THINKMETER_ENVIRONMENT")
    environment = environment or str(found.get(ENVIRONMENT) or found.get("deployment.environment") or "")
    return {SERVICE: str(service), ENVIRONMENT: environment}
