"""Pass a stream's items through untouched while an exchange reads along."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import TypeVar

from thinkmeter.capture.exchange import Exchange

Item = TypeVar("Item")


def tap(items: Iterable[Item], feed: Callable[[Item], None], exchange: Exchange) -> Iterator[Item]:
    try:
        for item in items:
            feed(item)
            yield item
    except BaseException as error:
        exchange.finish(error)
        raise
    exchange.finish()


async def tap_async(
    items: AsyncIterable[Item], feed: Callable[[Item], None], exchange: Exchange
) -> AsyncIterator[Item]:
    iterator = aiter(items)
    try:
        async for item in iterator:
            feed(item)
            yield item
    except BaseException as error:
        exchange.finish(error)
        raise
    finally:
        if isinstance(iterator, AsyncGenerator):
            await iterator.aclose()
    exchange.finish()
