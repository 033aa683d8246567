"""Writes through one router and reads through another, checking every answer."""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event

from redis import Redis, RedisError

KEYS = [f"key:{number}" for number in range(2000)]
VALUE_BYTES = 500


@dataclass
class Outcome:
    reads: int = 0
    writes: int = 0
    errors: list[str] = field(default_factory=list)


class Traffic:
    def __init__(self, writer: Redis, reader: Redis) -> None:
        self.writer, self.reader = writer, reader
        self.random = random.Random(1)
        # A key's last acknowledged value, and any later ones whose writes returned an error.
        self.allowed: dict[str, set[bytes]] = {}

    def fill(self) -> None:
        for start in range(0, len(KEYS), 100):
            values = {key: self.random.randbytes(VALUE_BYTES) for key in KEYS[start : start + 100]}
            self.writer.mset(values)
            self.allowed.update((key, {value}) for key, value in values.items())

    def check_every_key(self) -> None:
        for start in range(0, len(KEYS), 100):
            keys = KEYS[start : start + 100]
            for key, value in zip(keys, self.reader.mget(keys), strict=True):
                self.check(key, value)

    def check(self, key: str, value: object) -> None:
        assert value is not None, f"{key} was missed"
        assert value in self.allowed[key], f"{key} is stale"

    def write(self, key: str) -> None:
        value = self.random.randbytes(VALUE_BYTES)
        self.allowed[key].add(value)
        self.writer.set(key, value)
        self.allowed[key] = {value}

    def run(self, stop: Event) -> Outcome:
        outcome = Outcome()
        deadline = time.monotonic() + 900
        while not stop.wait(0.01) and time.monotonic() < deadline:
            written, other = self.random.sample(KEYS, 2)
            try:
                self.write(written)
                outcome.writes += 1
            except RedisError as error:
                outcome.errors.append(f"SET {written}: {error}")
            for key in (written, other):
                try:
                    self.check(key, self.reader.get(key))
                    outcome.reads += 1
                except RedisError as error:
                    outcome.errors.append(f"GET {key}: {error}")
        return outcome

    @contextmanager
    def flowing(self, *, errors_allowed: bool = False) -> Iterator[None]:
        """Keeps traffic up during the block, and reads every key after it."""
        stop = Event()
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self.run, stop)
            try:
                yield
            finally:
                stop.set()
        outcome = running.result()
        print(f"{outcome.writes} writes, {outcome.reads} reads, {len(outcome.errors)} errors")
        assert outcome.writes and outcome.reads
        assert errors_allowed or not outcome.errors, outcome.errors[:5]
        self.check_every_key()
