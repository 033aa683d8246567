from collections.abc import Iterator

import pytest
from redis import Redis
from support import URL


@pytest.fixture(autouse=True)
def server() -> Iterator[Redis]:
    """An empty database, and a client that sees what a library really stored."""
    with Redis.from_url(URL) as client:
        client.flushdb()
        yield client
