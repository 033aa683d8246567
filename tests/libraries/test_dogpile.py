import time
from itertools import count

import pytest
from dogpile.cache import CacheRegion, make_region
from dogpile.cache.api import NO_VALUE
from redis import Redis
from support import MANY, URL, race


def region_with(**arguments: object) -> CacheRegion:
    return make_region().configure("dogpile.cache.redis", arguments={"url": URL, **arguments})


@pytest.mark.parametrize("ttl", [None, 60])
def test_values(ttl: int | None, server: Redis) -> None:
    region = region_with(redis_expiration_time=ttl)
    region.set("a", {"first": 1})
    assert region.get("a") == {"first": 1}
    region.set_multi(MANY)
    assert region.get_multi(list(MANY)) == list(MANY.values())
    for key in ["a", *MANY]:
        assert 50 < server.ttl(key) <= 60 if ttl else server.ttl(key) == -1
    region.delete("a")
    region.delete_multi(list(MANY))
    assert region.get("a") is NO_VALUE
    assert server.keys() == []


def test_distributed_lock(server: Redis) -> None:
    calls = count()

    def create() -> int:
        time.sleep(0.2)
        return next(calls)

    # A region for each caller, so that only the server can keep them apart.
    def fetch() -> int:
        region = region_with(distributed_lock=True, thread_local_lock=False)
        return region.get_or_create("a", create)

    assert race(8, fetch) == [0] * 8
    assert server.keys() == [b"a"]
