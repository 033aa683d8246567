"""A store that keeps its keys in memory moves to the example with volumes."""

import subprocess

from cluster import ROOT, Namespace
from traffic import through_routers

BEFORE, AFTER = "tests/e2e/old-store/before", "tests/e2e/old-store/after"


def test_a_store_without_volumes_gets_them_and_keeps_its_keys() -> None:
    store = Namespace("old-store")
    store.kubectl("apply", "--kustomize", BEFORE)
    store.settled("store")
    store.kubectl("rollout", "status", "deployment/store-router")

    with through_routers(store) as traffic, traffic.flowing(errors_allowed=True):
        subprocess.run(["examples/store/add-volumes", AFTER], cwd=ROOT, check=True, timeout=600)
        store.kubectl("apply", "--kustomize", AFTER)

    pods = store.get("pods", "--selector=app.kubernetes.io/component=node")["items"]
    volumes = (volume for pod in pods for volume in pod["spec"]["volumes"])
    claims = [v["persistentVolumeClaim"]["claimName"] for v in volumes if v["name"] == "data"]
    assert claims == [f"data-store-{ordinal}" for ordinal in range(3)]
    spec = store.get("statefulset", "store")["spec"]
    assert (spec["replicas"], spec["updateStrategy"]["type"]) == (3, "RollingUpdate")
    store.kubectl("delete", "namespace", store.name, "--wait=false")
