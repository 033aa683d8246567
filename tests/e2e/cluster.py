"""kubectl, aimed at the cluster that tests/e2e/run made."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 240

Object = dict[str, Any]


def until(what: str, check: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not check():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.3)


def condition(shard_map: Object, kind: str) -> Object:
    conditions = shard_map["status"].get("conditions", [])
    return next((c for c in conditions if c["type"] == kind), {})


def is_ready(shard_map: Object) -> bool:
    current = shard_map["status"]["observedGeneration"] == shard_map["metadata"]["generation"]
    return bool(current and condition(shard_map, "Ready").get("status") == "True")


@dataclass(frozen=True)
class Namespace:
    name: str

    def command(self, *arguments: str) -> list[str]:
        # Naming the context keeps a bare `pytest` away from the user's own cluster.
        context = "kind-" + os.environ["SHARDMAP_E2E_CLUSTER"]
        return ["kubectl", "--context", context, "--namespace", self.name, *arguments]

    def kubectl(self, *arguments: str) -> str:
        command = self.command(*arguments)
        return subprocess.check_output(command, cwd=ROOT, text=True, timeout=PATIENCE_SECONDS)

    def get(self, *arguments: str) -> Object:
        found: Object = json.loads(self.kubectl("get", "--output=json", *arguments))
        return found

    def names(self, *arguments: str) -> list[str]:
        return sorted(item["metadata"]["name"] for item in self.get(*arguments)["items"])

    def patch(self, name: str, spec: Object) -> None:
        self.kubectl("patch", "shardmap", name, "--type=merge", "-p", json.dumps({"spec": spec}))

    def settled(self, name: str) -> Object:
        until(f"{name} is Ready", lambda: is_ready(self.get("shardmap", name)))
        return self.get("shardmap", name)

    @contextmanager
    def following(self, *arguments: str) -> Iterator[Iterator[str]]:
        """The lines of a command that runs until the block ends."""
        with subprocess.Popen(self.command(*arguments), stdout=subprocess.PIPE, text=True) as child:
            assert child.stdout
            try:
                yield child.stdout
            finally:
                child.terminate()

    def history(self, before: Object) -> list[Object]:
        """Every version of a map after `before`, up to the one that is Ready for a newer spec."""
        metadata = before["metadata"]
        watch = (
            f"/apis/shardmap.dev/v1alpha1/namespaces/{self.name}/shardmaps?watch=true"
            f"&fieldSelector=metadata.name={metadata['name']}"
            f"&resourceVersion={metadata['resourceVersion']}&timeoutSeconds={PATIENCE_SECONDS}"
        )
        versions = []
        with self.following("get", "--raw", watch) as lines:
            for line in lines:
                version = json.loads(line)["object"]
                versions.append(version)
                if version["metadata"]["generation"] > metadata["generation"] and is_ready(version):
                    return versions
        raise AssertionError(f"{metadata['name']} never became Ready")
