"""Django's sessions, its own RedisCache, and django-redis."""

import pytest
from django.conf import settings
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import BaseCache, caches
from django_redis.cache import RedisCache
from redis import Redis
from support import MANY, URL, assert_excludes, eventually, race

settings.configure(
    SECRET_KEY="test",
    CACHES={
        "default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": URL},
        "django_redis": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": URL},
    },
)


@pytest.fixture(params=["default", "django_redis"])
def cache(request: pytest.FixtureRequest) -> BaseCache:
    return caches[request.param]


@pytest.fixture
def django_redis() -> RedisCache:
    return caches["django_redis"]


def test_sessions(server: Redis) -> None:
    session = SessionStore()
    session["user"] = "ada"
    session.save()
    first = session.session_key
    assert SessionStore(first)["user"] == "ada"
    [key] = server.keys()
    assert server.ttl(key) == pytest.approx(settings.SESSION_COOKIE_AGE, abs=10)

    session.cycle_key()
    second = session.session_key
    assert not session.exists(first)
    assert SessionStore(second)["user"] == "ada"
    session.flush()
    assert not session.exists(second)


def test_values(cache: BaseCache) -> None:
    assert race(16, lambda: cache.add("a", {"first": 1})).count(True) == 1
    assert cache.get("a") == {"first": 1}
    assert cache.get_or_set("a", "second") == {"first": 1}
    assert cache.delete("a")
    assert not cache.delete("a")
    assert not cache.has_key("a")


def test_touch(cache: BaseCache, server: Redis) -> None:
    cache.set("a", 1)
    assert 290 < server.ttl(cache.make_key("a")) <= 300
    assert cache.touch("a", None)
    assert server.ttl(cache.make_key("a")) == -1
    assert cache.touch("a", 1)
    eventually(lambda: cache.get("a") is None)
    assert not cache.touch("a")


def test_many(cache: BaseCache, server: Redis) -> None:
    cache.set_many(MANY, timeout=60)
    assert cache.get_many([*MANY, "absent"]) == MANY
    assert all(50 < server.ttl(cache.make_key(key)) <= 60 for key in MANY)
    cache.delete_many(list(MANY)[:10])
    assert list(cache.get_many(MANY)) == list(MANY)[10:]
    cache.clear()
    assert cache.get_many(MANY) == {}


def test_counter(cache: BaseCache, server: Redis) -> None:
    # If its script fails, django-redis falls back on GET and SET, which only a race reveals.
    cache.set("hits", 0)
    assert sorted(race(400, lambda: cache.incr("hits"))) == list(range(1, 401))
    assert cache.decr("hits", 10) == 390
    assert 0 < server.ttl(cache.make_key("hits")) <= 300
    with pytest.raises(ValueError, match="not found"):
        cache.incr("absent")


def test_django_redis_expiry(django_redis: RedisCache) -> None:
    django_redis.set("a", 1, timeout=60)
    assert 50 < django_redis.ttl("a") <= 60
    assert django_redis.persist("a")
    assert django_redis.ttl("a") is None
    assert django_redis.pexpire("a", 20_500)
    assert 10_000 < django_redis.pttl("a") <= 20_500
    assert django_redis.pexpire("a", 50)
    eventually(lambda: django_redis.get("a") is None)
    assert django_redis.ttl("a") == 0


def test_django_redis_patterns(django_redis: RedisCache) -> None:
    django_redis.set_many({**MANY, "other": 1})
    assert set(django_redis.iter_keys("key-*")) == set(MANY)
    assert django_redis.delete_pattern("key-*") == len(MANY)
    assert django_redis.keys("*") == ["other"]


def test_django_redis_lock(django_redis: RedisCache) -> None:
    assert_excludes(lambda: django_redis.lock("lock"))
