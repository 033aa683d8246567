"""Flask-Session and Flask-Caching."""

from itertools import count

import pytest
from flask import Flask, session
from flask_caching import Cache
from flask_session import Session
from redis import Redis
from support import MANY, URL, eventually, race


def test_flask_session(server: Redis) -> None:
    app = Flask(__name__)
    app.config.update(SESSION_TYPE="redis", SESSION_REDIS=Redis.from_url(URL))
    Session(app)

    @app.get("/")
    def visit() -> str:
        session["visits"] = session.get("visits", 0) + 1
        return str(session["visits"])

    @app.post("/logout")
    def logout() -> str:
        session.clear()
        return "bye"

    browser = app.test_client()
    assert [browser.get("/").text for _ in range(3)] == ["1", "2", "3"]
    [key] = server.keys("session:*")
    assert server.ttl(key) == pytest.approx(app.permanent_session_lifetime.total_seconds(), abs=10)
    assert app.test_client().get("/").text == "1"
    assert browser.post("/logout").text == "bye"
    assert not server.exists(key)
    assert browser.get("/").text == "1"


@pytest.fixture
def cache() -> Cache:
    return Cache(Flask(__name__), config={"CACHE_TYPE": "RedisCache", "CACHE_REDIS_URL": URL})


def test_flask_caching_values(cache: Cache, server: Redis) -> None:
    assert cache.add("a", {"first": 1})
    assert not cache.add("a", "second")
    assert cache.get("a") == {"first": 1}
    assert 290 < server.ttl("flask_cache_a") <= 300
    assert cache.delete("a")
    assert not cache.has("a")
    assert cache.set("brief", 1, timeout=1)
    eventually(lambda: cache.get("brief") is None)


def test_flask_caching_many(cache: Cache, server: Redis) -> None:
    server.set("other", "kept")
    assert cache.set_many(MANY) == list(MANY)
    assert cache.get_dict(*MANY) == MANY
    cache.delete_many("key-0", "key-1")
    assert cache.get_many("key-0", "key-1", "key-2") == [None, None, 2]
    assert cache.clear()
    assert server.keys() == [b"other"]


def test_flask_caching_counter(cache: Cache) -> None:
    assert sorted(race(100, lambda: cache.cache.inc("hits"))) == list(range(1, 101))
    assert cache.cache.dec("hits", 10) == 90


def test_flask_caching_memoize(cache: Cache) -> None:
    calls = count()

    @cache.memoize()
    def compute(name: str) -> str:
        return f"{name}{next(calls)}"

    assert [compute("a"), compute("b"), compute("a")] == ["a0", "b1", "a0"]
    cache.delete_memoized(compute)
    assert compute("a") == "a2"
