"""Start the service and stop it cleanly."""

import gc
import logging
import signal
import socket
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import uvicorn

from thinkmeter.loopback import is_loopback
from thinkmeter_schema.errors import Invalid
from thinkmeter_schema.store.connection import Store
from thinkmeter_service.access.gate import span_gate
from thinkmeter_service.app import create_app
from thinkmeter_service.config import Config
from thinkmeter_service.demo import for_demo, start_demo
from thinkmeter_service.logs import configure_logs
from thinkmeter_service.otlp_grpc import start_grpc
from thinkmeter_service.reloading import Reloader
from thinkmeter_service.service import Service

logger = logging.getLogger(__name__)

_SHUTDOWN_S = 25
_PRICING_WAIT_S = 5


@dataclass(frozen=True)
class Options:
    data: Path
    host: str
    port: int
    grpc_port: int
    config: Path | None
    clickhouse: str | None = field(repr=False)
    replica: str
    demo: bool


def serve(options: Options) -> None:
    configure_logs()
    reloader = Reloader(options.config, partial(prepared, options), options.replica if options.clickhouse else None)
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *_: reloader.ask())
    config = reloader.load_first()
    host = f"[{options.host}]" if ":" in options.host else options.host
    # uvicorn raises the signal again once it has stopped. By default that would end the process before we tidy up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        listener = stack.enter_context(_bind(options))
        path, url = (None, options.clickhouse) if options.clickhouse else (options.data, None)
        if options.demo:
            path, url = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="thinkmeter-demo-"))), None
        store = Store(path=path, url=url, cluster=config.cluster if url else None, zone=config.timezone)
        may_lead = url is None or config.leader in (None, options.replica)
        service = Service(store, config, url=f"http://{host}:{options.port}", may_lead=may_lead, is_demo=options.demo)
        stack.callback(service.close)
        if options.grpc_port:
            gate = span_gate(service)
            grpc_server = start_grpc(service.ingest, f"{host}:{options.grpc_port}", gate, service.workspace.refusals)
            stack.callback(grpc_server.stop, _SHUTDOWN_S)
        app = create_app(service)
        _tune_interpreter()
        if options.demo:
            start_demo(service)
        service.start_jobs()
        reloader.watch(service)
        # So that the first answers after adding a price already have it. A long job goes on in the background.
        if service.settler.leads:
            service.has_priced.wait(_PRICING_WAIT_S)
        logger.info("Thinkmeter is at http://%s:%d/ with its data in %s", host, options.port, path or "ClickHouse")
        settings = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_SHUTDOWN_S,
            timeout_keep_alive=75,
            ws="none",
        )
        uvicorn.Server(settings).run([listener])


def prepared(options: Options, config: Config) -> Config:
    """The config to run with, at the start and at each reload."""
    if not (config.tokens or is_loopback(options.host)):
        raise Invalid(
            f"Refusing to listen on {options.host}: without access tokens, only loopback is safe. "
            "Make one with: thinkmeter token create --role admin"
        )
    return for_demo(config) if options.demo else config


def _bind(options: Options) -> socket.socket:
    """Before any slow work, so that a port in use is reported at once. Connections are refused until we are ready."""
    listener = socket.socket(socket.AF_INET6 if ":" in options.host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((options.host, options.port))
    except OSError as error:
        raise Invalid(f"Cannot listen on {options.host}:{options.port}: {error.strerror}") from None
    return listener


def _tune_interpreter() -> None:
    # The writer and the settler need the interpreter only for moments, and would wait 5 ms for each behind decoding.
    sys.setswitchinterval(0.0005)
    # What is loaded by now lives for good, and the collector need not walk it again for every batch of spans.
    gc.freeze()
    gc.set_threshold(50_000)
