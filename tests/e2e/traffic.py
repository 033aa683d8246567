"""Writes through one router and reads through another, checking every answer."""

import base64
import random
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from threading import Event

from cluster import Namespace, until
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

KEYS = [f"key:{number}" for number in range(2000)]
BATCHES = [KEYS[start : start + 100] for start in range(0, len(KEYS), 100)]
VALUE_BYTES = 500


@dataclass
class Outcome:
    done: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)
    slowest: float = 0

    @contextmanager
    def counting(self, kind: str, keys: int) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
            self.done[kind] += keys
        except RedisError as error:
            self.errors.append(f"{kind}: {error}")
        self.slowest = max(self.slowest, time.monotonic() - start)


class Traffic:
    def __init__(self, writer: Redis, reader: Redis) -> None:
        self.writer, self.reader = writer, reader
        self.random = random.Random(1)
        # A key's last acknowledged value, and any later ones whose writes returned an error.
        self.allowed: dict[str, set[bytes]] = defaultdict(set)

    def fill(self) -> None:
        for keys in BATCHES:
            self.write(keys)

    def wait_until_served(self) -> None:
        """After several pods have gone at once, that takes until they are back."""

        def is_served() -> bool:
            outcome = Outcome()
            with outcome.counting("probes", 1):
                self.write(KEYS[:50])
                self.check(KEYS[:50])
            return not outcome.errors

        until("the routers reach every node", is_served)

    def check_every_key(self) -> None:
        for keys in BATCHES:
            self.check(keys)

    def write(self, keys: list[str]) -> None:
        values = {key: self.random.randbytes(VALUE_BYTES) for key in keys}
        for key, value in values.items():
            self.allowed[key].add(value)
        self.writer.mset(values)
        self.allowed.update((key, {value}) for key, value in values.items())

    def check(self, keys: list[str]) -> None:
        for key, value in zip(keys, self.reader.mget(keys), strict=True):
            assert value is not None, f"{key} was missed"
            assert value in self.allowed[key], f"{key} is stale"

    def run(self, stop: Event, outcome: Outcome) -> None:
        deadline = time.monotonic() + 900
        while not stop.wait(0.01) and time.monotonic() < deadline:
            # Few writes, so that most keys reach a new holder only by being copied.
            keys = self.random.sample(KEYS, 30)
            with outcome.counting("writes", 2):
                self.write(keys[:2])
            with outcome.counting("reads", len(keys)):
                self.check(keys)

    @contextmanager
    def flowing(self, *, errors_allowed: bool = False) -> Iterator[list[str]]:
        """Keeps traffic up during the block, gives its errors, and reads every key after it."""
        stop, outcome = Event(), Outcome()
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self.run, stop, outcome)
            try:
                yield outcome.errors
            finally:
                stop.set()
        running.result()
        print(f"{dict(outcome.done)}, slowest {outcome.slowest:.1f} s, {outcome.errors[:5]}")
        assert outcome.done["writes"] and outcome.done["reads"]
        assert errors_allowed or not outcome.errors
        self.wait_until_served()
        self.check_every_key()


def client_token(store: Namespace) -> str:
    return base64.b64decode(store.get("secret", "store-tokens")["data"]["client"]).decode()


@contextmanager
def through_routers(store: Namespace) -> Iterator[Traffic]:
    """Connects to the example store's two routers, and writes every key."""
    password = client_token(store)
    with ExitStack() as stack:

        def connect(pod: str) -> Redis:
            forward = ("port-forward", "--address=127.0.0.1", pod, ":6379")
            lines = stack.enter_context(store.following(*forward))
            port = int(re.findall(r"127\.0\.0\.1:(\d+)", next(lines))[0])
            # The client's own retries would hide the errors that the tests count.
            never = Retry(NoBackoff(), 0)
            client = Redis("127.0.0.1", port, password=password, retry=never, socket_timeout=60)
            return stack.enter_context(client)

        routers = store.names("pods", "--selector=app.kubernetes.io/component=router")
        traffic = Traffic(*map(connect, routers))
        traffic.fill()
        yield traffic
