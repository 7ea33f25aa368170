"""`instrument()`: start delivery and hook each HTTP library, now or whenever it is imported."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import wrapt

from thinkmeter import delivery, processor, threads
from thinkmeter.capture import aiohttp_hook, botocore_hook, exchange, httpx_hook, requests_hook
from thinkmeter.faults import contained
from thinkmeter.providers import provider_name

_unapplied_hooks: dict[str, Callable[[Any], None]] = {
    "httpx2": httpx_hook.hook,
    "httpx": httpx_hook.hook,
    "aiohttp": aiohttp_hook.hook,
    "requests": requests_hook.hook,
    "botocore.endpoint": botocore_hook.hook,
    "concurrent.futures.thread": threads.hook_executor,
    "multiprocessing.pool": threads.hook_pool,
}


def instrument(
    endpoint: str | None = None,
    *,
    token: str | None = None,
    service: str | None = None,
    environment: str | None = None,
    account: str | None = None,
    providers: Mapping[str, str] | None = None,
    spool_dir: str | Path | None = None,
) -> None:
    """Record every model call that this process makes. Calling it again only changes the settings.

    Each argument but `providers` defaults to its `THINKMETER_*` variable. `providers` names the provider behind a
    host that we cannot recognise, such as `{"llm.internal": "vllm"}`.
    """
    delivery.start(endpoint, token, service, environment, spool_dir)
    exchange.SETTINGS.account = account or os.environ.get("THINKMETER_ACCOUNT")
    exchange.SETTINGS.providers = {host.lower(): provider_name(name) for host, name in (providers or {}).items()}
    while _unapplied_hooks:
        module_name, hook = _unapplied_hooks.popitem()
        wrapt.register_post_import_hook(_safely(hook), module_name)
    with contained:
        processor.attach_to_application()


def _safely(hook: Callable[[Any], None]) -> Callable[[Any], None]:
    def apply(module: Any) -> None:
        with contained:
            hook(module)

    return apply
