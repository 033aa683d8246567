"""The moving window is left out: it needs lists."""

import pytest
from limits import parse
from limits.storage import storage_from_string
from limits.strategies import FixedWindowRateLimiter, RateLimiter, SlidingWindowCounterRateLimiter
from redis import Redis, ResponseError
from support import URL, eventually, race


@pytest.fixture(params=[FixedWindowRateLimiter, SlidingWindowCounterRateLimiter])
def limiter(request: pytest.FixtureRequest) -> RateLimiter:
    return request.param(storage_from_string(URL))


def test_admits_exactly_the_limit(limiter: RateLimiter, server: Redis) -> None:
    limit = parse("25/hour")
    assert race(100, lambda: limiter.hit(limit, "ada")).count(True) == 25
    assert not limiter.test(limit, "ada")
    assert limiter.hit(limit, "bob")
    assert limiter.get_window_stats(limit, "bob").remaining == 24
    # The sliding window keeps each count for two periods.
    assert [round(server.ttl(key) / 3600) for key in server.keys("*")] in ([1, 1], [2, 2])
    limiter.clear(limit, "ada")
    assert limiter.hit(limit, "ada")


def test_the_window_passes(limiter: RateLimiter) -> None:
    limit = parse("2 per 2 seconds")
    assert limiter.hit(limit, cost=2)
    assert not limiter.hit(limit)
    eventually(lambda: limiter.hit(limit))


def test_reset(server: Redis) -> None:
    storage = storage_from_string(URL)
    assert storage.check()
    for user in range(30):
        assert FixedWindowRateLimiter(storage).hit(parse("1/hour"), str(user))
    # Its script runs KEYS, and so spans every node. An error will do, but not a partial reset.
    try:
        assert storage.reset() == 30
    except ResponseError as error:
        assert len(server.keys()) == 30
        pytest.xfail(str(error))
    assert server.keys() == []
