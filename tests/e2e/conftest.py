"""Installs the controller and the example store, as the docs tell a user to."""

from collections.abc import Iterator

import pytest
from cluster import Namespace
from traffic import Traffic, through_routers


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
def traffic(store: Namespace) -> Iterator[Traffic]:
    with through_routers(store) as traffic:
        yield traffic
