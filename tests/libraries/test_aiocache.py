import asyncio
from collections.abc import Awaitable, Callable

import pytest
from aiocache import Cache, RedisCache
from aiocache.lock import OptimisticLock, OptimisticLockError, RedLock
from redis import Redis
from support import MANY, URL, eventually


async def values(cache: RedisCache, server: Redis) -> None:
    assert await cache.add("a", {"first": 1}, ttl=60)
    with pytest.raises(ValueError, match="already exists"):
        await cache.add("a", "second")
    assert await cache.get("a") == {"first": 1}
    assert 50 < server.ttl("a") <= 60
    assert await cache.expire("a", 0)
    assert server.ttl("a") == -1
    assert await cache.delete("a") == 1
    assert await cache.set("brief", 1, ttl=0.05)
    eventually(lambda: not server.exists("brief"))
    assert not await cache.exists("brief")


async def many(cache: RedisCache, server: Redis) -> None:
    await cache.multi_set(list(MANY.items()), ttl=60)
    await cache.multi_set(list(MANY.items()), namespace="app:")
    assert await cache.multi_get(list(MANY), namespace="app:") == list(MANY.values())
    await cache.clear(namespace="app")
    assert server.keys("app:*") == []
    assert await cache.multi_get(list(MANY)) == list(MANY.values())
    assert all(50 < server.ttl(key) <= 60 for key in MANY)
    await cache.clear()
    assert server.keys() == []


async def counter(cache: RedisCache, server: Redis) -> None:
    counts = await asyncio.gather(*(cache.increment("hits") for _ in range(50)))
    assert sorted(counts) == list(range(1, 51))
    assert server.get("hits") == b"50"


async def locks(cache: RedisCache, server: Redis) -> None:
    async with RedLock(cache, "a", lease=60):
        assert 50 < server.ttl("a-lock") <= 60
    assert not server.exists("a-lock")

    await cache.set("a", 1)
    async with OptimisticLock(cache, "a") as lock:
        assert await lock.cas(2, ttl=60)
        with pytest.raises(OptimisticLockError):
            await lock.cas(3)
    assert await cache.get("a") == 2


@pytest.mark.parametrize("check", [values, many, counter, locks])
def test_aiocache(check: Callable[[RedisCache, Redis], Awaitable[None]], server: Redis) -> None:
    async def run() -> None:
        async with Cache.from_url(URL) as cache:
            await check(cache, server)

    asyncio.run(run())
