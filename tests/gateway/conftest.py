from contextlib import ExitStack, closing

import pytest

from tests.support.gateways import Gateway, Provider, new_name
from tests.support.servers import free_port, wait_for
from tests.support.spans import TEST_PRICES


@pytest.fixture(scope="session")
def _provider():
    with closing(Provider()) as provider:
        yield provider


@pytest.fixture
def provider(_provider):
    _provider.reset()
    return _provider


@pytest.fixture(scope="session")
def books(start_service, midday_zone):
    """The service of the shared gateway. Each user of the team `thrifty` may make two usual calls a day."""
    budget = {"team": "thrifty", "each": "user", "daily_usd": "0.03", "on_limit": "refuse"}
    saving = {"team": "saving", "each": "user", "daily_usd": "0.1", "on_limit": "refuse", "step_down_at": 0.1}
    with closing(start_service(prices=TEST_PRICES, budgets=[budget, saving], timezone=midday_zone)) as service:
        yield service


@pytest.fixture(scope="session")
def _gateway(books, _provider, tmp_path_factory):
    upstreams = {"azure-eu": f"{_provider.url}/base", "own": _provider.url, "gone": f"http://127.0.0.1:{free_port()}"}
    arguments = ["--max-body-mib=4", *(f"--upstream={name}={url}" for name, url in upstreams.items())]
    with Gateway(books.url, _provider, tmp_path_factory.mktemp("gateway"), *arguments) as gateway:
        # It saves the budgets once it has them.
        wait_for(lambda: list(gateway.spool.glob("*.limits")))
        yield gateway


@pytest.fixture
def gateway(_gateway, provider):
    return _gateway


@pytest.fixture
def tenant():
    """It tells one test's rows from another's."""
    return new_name("tenant")


@pytest.fixture
def start_gateway(books, provider, tmp_path):
    with ExitStack() as running:

        def start(*arguments, endpoint=books.url, **options):
            return running.enter_context(Gateway(endpoint, provider, tmp_path, *arguments, **options))

        yield start
