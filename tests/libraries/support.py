"""Where the server is, and the races and waits that the checks share."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

PORT = int(os.environ["SHARDMAP_LIBRARIES_PORT"])
URL = f"redis://127.0.0.1:{PORT}/0"
# Enough keys to reach every node.
MANY = {f"key-{number}": number for number in range(30)}

T = TypeVar("T")


def race(times: int, action: Callable[[], T]) -> list[T]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda _: action(), range(times)))


def eventually(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 10
    while not holds():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def assert_excludes(lock: Callable[[], AbstractContextManager[object]]) -> None:
    """Two holders at once would lose an update."""
    total = 0

    def add_one() -> None:
        nonlocal total
        with lock():
            seen = total
            time.sleep(0.01)
            total = seen + 1

    race(16, add_one)
    assert total == 16, f"{16 - total} updates were lost"
