"""redis-py's Lock."""

import pytest
from redis import Redis
from redis.exceptions import LockNotOwnedError
from support import assert_excludes


def test_lease(server: Redis) -> None:
    lock = server.lock("lock", timeout=60)
    assert lock.acquire()
    assert lock.owned()
    assert not server.lock("lock").acquire(blocking=False)
    assert lock.extend(60)
    assert 110 < server.ttl("lock") <= 120
    assert lock.reacquire()
    assert 50 < server.ttl("lock") <= 60
    lock.release()
    assert not lock.locked()


def test_an_expired_holder_cannot_release(server: Redis) -> None:
    late, current = server.lock("lock", timeout=0.1), server.lock("lock")
    assert late.acquire()
    assert current.acquire(blocking_timeout=10)
    with pytest.raises(LockNotOwnedError):
        late.release()
    assert current.owned()


def test_excludes(server: Redis) -> None:
    assert_excludes(lambda: server.lock("lock", timeout=60))
