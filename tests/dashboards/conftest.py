import pytest

from tests.support.spans import NOON, TEST_PRICES, call

DAY_S = 86_400


@pytest.fixture(scope="session")
def tenants(start_service):
    """From 10 to 13 November, tenant-01 to tenant-40 each cost their number in dollars a day, in one call.

    The tenant "burst" has the costliest day, $100, and is not among the eight with the highest total.
    """
    service = start_service(prices=TEST_PRICES)

    def costing(usd, day, **given):
        return call(input_tokens=0, output_tokens=usd * 100_000, at=NOON + day * DAY_S, **given)

    spans = [costing(n, day, tenant=f"tenant-{n:02}", seconds=n) for n in range(1, 41) for day in range(4)]
    service.send(*spans, costing(100, 1, tenant="burst", team="spaced "))
    service.calls()
    yield service
    service.close()
