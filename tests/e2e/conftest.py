"""Installs the controller and the example store, as the docs tell a user to."""

import base64
import re
from collections.abc import Iterator
from contextlib import ExitStack

import pytest
from cluster import Namespace
from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from traffic import Traffic


@pytest.fixture(scope="session", autouse=True)
def system() -> Namespace:
    system = Namespace("shardmap-system")
    system.kubectl("apply", "--kustomize", "deploy")
    system.kubectl("wait", "crd", "--all", "--for=condition=Established", "--timeout=120s")
    system.kubectl("rollout", "status", "deployment/shardmap-controller")
    Namespace("kube-system").kubectl("rollout", "status", "deployment/coredns")
    return system


@pytest.fixture(scope="session")
def store() -> Namespace:
    store = Namespace("store")
    store.kubectl("apply", "--kustomize", "examples/store")
    store.settled("store")
    store.kubectl("rollout", "status", "deployment/store-router")
    return store


@pytest.fixture(scope="session")
def password(store: Namespace) -> str:
    return base64.b64decode(store.get("secret", "store-tokens")["data"]["client"]).decode()


@pytest.fixture(scope="session")
def traffic(store: Namespace, password: str) -> Iterator[Traffic]:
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
