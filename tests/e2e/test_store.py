"""The example store under traffic. Each test starts from the size that the last one left."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from cluster import PATIENCE_SECONDS, ROOT, Namespace, Object, condition, until
from traffic import KEYS, Traffic, client_token

REPLICAS = 2
NODES = "--selector=app.kubernetes.io/component=node"
# kubectl may miss a deletion and wait for ever, if a StatefulSet uses the name again at once.
NO_WAIT = "--wait=false"


def node_pods(store: Namespace) -> list[str]:
    return store.names("pods", NODES)


def valkey(store: Namespace, pod: str, *command: str) -> str:
    return store.kubectl("exec", pod, "--container=valkey", "--", "valkey-cli", *command).strip()


def stored_records(store: Namespace, pod: str) -> int:
    """Asks Valkey itself, where the field of each key's records starts with a colon."""
    (slots,) = valkey(store, pod, "KEYS", "*slots").split()
    return sum(field.startswith(":") for field in valkey(store, pod, "HKEYS", slots).splitlines())


def store_id(store: Namespace, node: str) -> str:
    return str(store.get("shardmember", f"store.{node}")["status"]["storeID"])


def migration(store: Namespace) -> Object:
    return dict(store.get("shardmap", "store")["status"].get("migration", {}))


def scale(store: Namespace, size: int) -> None:
    store.kubectl("scale", "shardmap/store", f"--replicas={size}")


def settle_at(store: Namespace, size: int) -> None:
    expected = [f"store-{number}" for number in range(size)]
    nodes = store.settled("store")["status"]["nodes"]
    assert [node["name"] for node in nodes] == expected
    until(f"{size} pods are left", lambda: node_pods(store) == expected)
    until_in_sync(store)


def until_in_sync(store: Namespace) -> None:
    store.kubectl("wait", "pods", NODES, "--for=condition=Ready", "--timeout=3m")
    until(
        "no node is out of sync",
        lambda: condition(store.get("shardmap", "store"), "Degraded")["status"] == "False",
    )


def evict(store: Namespace, pod: str) -> bool:
    """Asks as `kubectl drain` does, and says whether the disruption budget allowed it."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/{store.name}/pods/{pod}/eviction"
    command = store.command("create", "--raw", path, "--filename=-")
    asked = subprocess.run(
        command, input=json.dumps(eviction), text=True, capture_output=True, check=False, timeout=60
    )
    assert asked.returncode == 0 or "disruption budget" in asked.stderr, asked.stderr
    return asked.returncode == 0


@contextmanager
def in_mid_copy(store: Namespace, size: int) -> Iterator[None]:
    """Resizes the store, and throttles the copying so that the block runs during it."""
    store.patch("store", {"migration": {"maxBytesPerSecond": 1024}})
    scale(store, size)
    until("the copy starts", lambda: migration(store).get("step") == "DataCopied")
    yield
    assert migration(store), "the migration ended before the fault"
    store.patch("store", {"migration": {"maxBytesPerSecond": None}})
    settle_at(store, size)


@contextmanager
def keeping_stores(store: Namespace, *restarted: str) -> Iterator[None]:
    """The block has these pods replaced. They must rejoin as they were, with no migration."""

    def processes() -> dict[str, str]:
        pods = store.get("pods", NODES)["items"]
        return {
            pod["metadata"]["name"]: node["containerID"]
            for pod in pods
            for node in pod["status"].get("containerStatuses", [])
            if node["started"]
        }

    def layout() -> tuple[Object, list[str]]:
        status = store.settled("store")["status"]
        return status["lastMigration"], [store_id(store, node["name"]) for node in status["nodes"]]

    before, old = layout(), processes()
    yield
    for pod in restarted:
        until(f"{pod} is replaced", lambda pod=pod: processes().get(pod, old[pod]) != old[pod])
    until_in_sync(store)
    assert layout() == before


def test_the_service_reaches_a_router_that_wants_the_token(store: Namespace) -> None:
    store.kubectl("label", "pod", "store-0", "store-client=true")
    through_service = ("-h", "store", "--no-auth-warning", "-a", client_token(store))
    assert valkey(store, "store-0", *through_service, "SET", "greeting", "hello") == "OK"
    assert valkey(store, "store-0", *through_service, "GET", "greeting") == "hello"
    assert "NOAUTH" in valkey(store, "store-0", "-h", "store", "GET", "greeting")


def test_greedy_clients_take_no_container_beyond_its_memory_limit(store: Namespace) -> None:
    def restarts() -> int:
        pods = [pod["status"] for pod in store.get("pods")["items"]]
        kinds = ("initContainerStatuses", "containerStatuses")
        return sum(it["restartCount"] for pod in pods for kind in kinds for it in pod.get(kind, []))

    store.kubectl("label", "--overwrite", "pod", "store-0", "store-client=true")
    script = """
        cli="valkey-cli -h store --no-auth-warning -a $1"
        head -c 1048576 /dev/zero | $cli -x SET large
        for _ in $(seq 32); do yes 'GET large' | head -n 64 | $cli --pipe --pipe-timeout 0 & done
        wait
        $cli DEL large
    """
    before = restarts()
    shell = ("sh", "-c", script, "sh", client_token(store))
    output = store.kubectl("exec", "store-0", "--container=valkey", "--", *shell)
    assert output.count("errors: 0, replies: 64") == 32, output
    assert restarts() == before


def test_an_autoscaler_scales_up_and_misses_no_key(store: Namespace, traffic: Traffic) -> None:
    def asks_for_metrics() -> bool:
        """No metrics server runs here, but an autoscaler without a selector would not even ask."""
        return "FailedGetResourceMetric" in store.kubectl("get", "hpa/store", "--output=json")

    with traffic.flowing():
        store.kubectl("autoscale", "shardmap/store", "--min=5", "--max=6")
        until("the autoscaler has found the pods", asks_for_metrics)
        settle_at(store, 5)
    store.kubectl("delete", "hpa/store")
    assert stored_records(store, "store-4") > len(KEYS) * REPLICAS / 10


def test_scaling_down_misses_no_key(store: Namespace, traffic: Traffic) -> None:
    with traffic.flowing(), in_mid_copy(store, 3):
        assert store.get("statefulset", "store")["spec"]["replicas"] == 5


def test_a_scale_up_outlives_the_leader_and_a_deleted_pod(
    system: Namespace, store: Namespace, traffic: Traffic
) -> None:
    def leader() -> str:
        return str(system.get("lease", "shardmap-controller")["spec"].get("holderIdentity", ""))

    with traffic.flowing(), in_mid_copy(store, 4):
        first = leader()
        (pod,) = (pod for pod in system.names("pods") if pod in first)
        system.kubectl("delete", "pod", pod)
        until("another controller leads", lambda: leader() not in ("", first))
        store.kubectl("delete", "pod/store-1", NO_WAIT)
        until("it is left out", lambda: "outOfSync" in store.get("shardmap", "store")["status"])


def test_a_migration_outlives_a_store_that_it_copies_from(
    store: Namespace, traffic: Traffic
) -> None:
    lost = store_id(store, "store-1")
    with traffic.flowing(), in_mid_copy(store, 3):
        uid = store.get("pod", "store-1")["metadata"]["uid"]
        store.kubectl("delete", "pvc/data-store-1", "pod/store-1", NO_WAIT)
        until("the pod is gone", lambda: uid not in store.kubectl("get", "pods", "--output=json"))
    assert store_id(store, "store-1") != lost
    assert stored_records(store, "store-1") > len(KEYS) * REPLICAS / 6


def test_a_replaced_stateful_set_gets_its_pods_back_with_their_stores(
    store: Namespace, traffic: Traffic, tmp_path: Path
) -> None:
    # Alone, because replacing the disruption budget too would race with Kubernetes' edits of it.
    documents = (ROOT / "examples/store/nodes.yaml").read_text().split("\n---\n")
    (stateful_set,) = (text for text in documents if "\nkind: StatefulSet\n" in text)
    manifest = tmp_path / "nodes.yaml"
    manifest.write_text(stateful_set)
    with traffic.flowing(errors_allowed=True), keeping_stores(store, "store-1", "store-2"):
        store.kubectl("replace", "--filename", str(manifest))


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(("delete", "pods", NODES, NO_WAIT), id="delete"),
        pytest.param(("delete", "pods", NODES, "--force", "--grace-period=0"), id="force"),
    ],
)
def test_pods_that_go_together_come_back_with_their_stores(
    store: Namespace, traffic: Traffic, command: tuple[str, ...]
) -> None:
    with traffic.flowing(errors_allowed=True), keeping_stores(store, "store-1", "store-2"):
        store.kubectl(*command)


def test_a_rolling_update_fails_no_request(store: Namespace, traffic: Traffic) -> None:
    with traffic.flowing(), keeping_stores(store, *node_pods(store)):
        store.kubectl("rollout", "restart", "statefulset/store")


def test_pods_are_evicted_one_at_a_time_and_fail_no_request(
    store: Namespace, traffic: Traffic
) -> None:
    pods = node_pods(store)
    with traffic.flowing(), keeping_stores(store, *pods):
        for pod, other in zip(pods, pods[1:] + pods[:1], strict=True):
            until(f"{pod} may go", lambda pod=pod: evict(store, pod))
            assert not evict(store, other)
    router = store.names("pods", "--selector=app.kubernetes.io/component=router")[0]
    verify = ("shardmap", "verify", "store", "--node-token-file=/tokens/node")
    assert "no difference" in store.kubectl("exec", router, "--", *verify)


def test_a_backup_is_restored_as_documented(
    store: Namespace, traffic: Traffic, tmp_path: Path
) -> None:
    page = (ROOT / "docs/do/backup.md").read_text()
    variables = {"map": "store", "nodes": " ".join(node_pods(store)), "backup": str(tmp_path)}

    def commands(heading: str) -> list[str]:
        section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
        return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)

    def run(block: str) -> None:
        shell, env = ["bash", "-euxc", block], os.environ | variables
        subprocess.run(shell, input=b"y\n", env=env, cwd=ROOT, check=True, timeout=PATIENCE_SECONDS)

    back_up, restore = commands("The example store")
    (recover,) = commands("Restoring into the same map")
    store.kubectl("config", "set-context", "--current", f"--namespace={store.name}")
    run(back_up)
    traffic.writer.mset(dict.fromkeys([*KEYS[:500], "later"], "spoilt"))
    run(restore)
    run(recover)

    with traffic.flowing(errors_allowed=True):
        store.kubectl("wait", "pods", NODES, "--for=condition=Ready", "--timeout=3m")
    assert traffic.reader.get("later") is None


def test_deleting_the_map_collects_its_members_and_keeps_its_data(
    store: Namespace, traffic: Traffic
) -> None:
    def stored() -> list[int]:
        return [stored_records(store, pod) for pod in node_pods(store)]

    before = stored()
    assert sum(before) >= len(KEYS) * REPLICAS and store.names("shardmembers")
    store.kubectl("delete", "shardmap", "store")
    until("the members are collected", lambda: not store.names("shardmembers"))
    assert stored() == before

    store.kubectl("apply", "--filename", "examples/store/shardmap.yaml")
    settle_at(store, len(before))
    traffic.check_every_key()
