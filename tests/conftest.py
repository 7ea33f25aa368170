import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

import thinkmeter
from tests.support.servers import InProcess, Process
from tests.support.spans import TEST_PRICES
from thinkmeter_schema.store.connection import Store
from thinkmeter_service.config import Config

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    for name in [name for name in os.environ if name.startswith("THINKMETER_") and "_TEST_" not in name]:
        del os.environ[name]
    os.environ["THINKMETER_SPOOL_DIR"] = str(tmp_path_factory.mktemp("spool"))


@pytest.fixture(scope="session")
def open_store(tmp_path_factory):
    """Opens a store in a new database. THINKMETER_TEST_CLICKHOUSE points every test at a server instead."""
    url = os.environ.get("THINKMETER_TEST_CLICKHOUSE")
    home = {"url": url} if url else {"path": tmp_path_factory.mktemp("store")}
    # A process has one embedded engine, which stays up while a store is open.
    keeper = Store(**home, database="keeper")
    yield lambda database=None, **options: Store(**home, database=database or f"t{uuid.uuid4().hex}", **options)
    keeper.close()


@pytest.fixture(scope="session")
def start_service(open_store):
    def start(database=None, port=None, **config):
        parsed = Config.model_validate(config)
        return InProcess(open_store(database, zone=parsed.timezone), parsed, port)

    return start


@pytest.fixture
def serve(start_service):
    """Starts services that last for one test."""
    started = []

    def start(database=None, **config):
        started.append(start_service(database, **config))
        return started[-1]

    yield start
    for service in started:
        service.close()


@pytest.fixture
def service(serve):
    return serve(prices=TEST_PRICES)


@pytest.fixture
def recording(service, tmp_path):
    """A service that this process's model calls are sent to."""
    thinkmeter.instrument(service.url, spool_dir=tmp_path)
    yield service
    thinkmeter.flush(5)


@pytest.fixture(scope="session")
def demo():
    """`thinkmeter serve --demo`. Tests that use it carry the `demo` group, so that it starts once."""
    with Process("--demo") as running:
        yield running
