#!/usr/bin/env python3
"""A ShardMap member that keeps files on the right nodes, as docs/reference/members.md describes.

usage: member.py MAP NODE ROOT [KUBECTL FLAGS]

Each node holds a folder ROOT/NODE, in which a record is a file named POSITION.ANYTHING. Nodes
copy from each other's folders, so ROOT is a shared volume. Files are added only while the map
is Ready; a service that takes writes during a migration also needs the fence and double writes.
"""

import json
import os
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

POLL_SECONDS = 0.5


class CannotFinish(Exception):
    """The step has to wait, for a reason that people should read."""


@dataclass
class Layout:
    """Who holds each position. This example does not build rings, so it needs shards."""

    shards: list[Json]
    exceptions: list[Json]

    @classmethod
    def of(cls, arrangement: Json) -> "Layout":
        if "ring" in arrangement:
            raise CannotFinish("this member needs a map with shards, not a Ring map")
        shards = arrangement.get("shards", [])
        return cls(
            [parse_shard(shard) if isinstance(shard, str) else shard for shard in shards],
            arrangement.get("exceptions", []),
        )

    def holders(self, position: int) -> list[str]:
        if exceptions := covering(self.exceptions, position):
            return [node for exception in exceptions for node in exception.get("holders", [])]
        shards = covering(self.shards, position)
        return [node for shard in shards for node in shard.get("owners", [])]

    def is_lost(self, position: int) -> bool:
        return any(exception.get("lost") for exception in covering(self.exceptions, position))

    def nodes(self) -> set[str]:
        owners = {node for shard in self.shards for node in shard.get("owners", [])}
        return owners.union(*(exception.get("holders", []) for exception in self.exceptions))


def covering(ranges: list[Json], position: int) -> list[Json]:
    return [each for each in ranges if each["start"] <= position <= each["end"]]


def parse_shard(line: str) -> Json:
    """A frozen layout spells a shard as `id start..end owner,owner v4`."""
    _, span, owners, _ = line.split(" ")
    start, end = span.split("..")
    nodes = [] if owners == "-" else owners.split(",")
    return {"start": int(start), "end": int(end), "owners": nodes}


def spell_shard(shard: Json) -> str:
    return "{id} {start}..{end} {0} v0".format(",".join(shard.get("owners", "-")), **shard)


def layouts(status: Json) -> tuple[Layout, Layout]:
    """The old and the new layout. The one that reads use is at the top of the status."""
    migration = status.get("migration", {})
    return Layout.of(migration.get("source", status)), Layout.of(migration.get("target", status))


def recorded_stores(status: Json) -> dict[str, str]:
    return {node["name"]: node["storeID"] for node in status.get("nodes", []) if "storeID" in node}


def records(folder: Path) -> list[tuple[int, Path]]:
    named = ((path.name.split(".")[0], path) for path in folder.iterdir())
    return [(int(head), path) for head, path in named if head.removeprefix("-").isdecimal()]


def write_durably(path: Path, content: bytes) -> None:
    partial = path.with_name(".partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


class Member:
    def __init__(self, name: str, root: Path) -> None:
        self.name, self.root, self.folder = name, root, root / name
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (self.folder / ".state").exists():
            self.save({"storeID": uuid.uuid4().hex})

    def state_of(self, node: str) -> Json:
        """The store's id and the last status that it finished, kept with the data."""
        state: Json = json.loads((self.root / node / ".state").read_bytes())
        return state

    def save(self, state: Json) -> None:
        write_durably(self.folder / ".state", json.dumps(state).encode())

    def answer(self, uid: str, placement: str, status: Json) -> Json:
        """Does what `status` asks, once, and returns the report."""
        state = self.state_of(self.name)
        store, held = state["storeID"], state.get("held")
        report = {"shardMapUID": uid, "storeID": store}
        if held and not self.agrees(held, store, uid, status):
            return report | {"sequence": 0, "held": held}
        if status.get("adopting"):
            return report | {"sequence": 0, "held": held and held | {"agrees": True}}
        if recorded_stores(status).get(self.name, store) != store:
            return report | {"sequence": 0, "message": "the recorded store is gone"}
        if not held or (held["shardMapUID"], held["sequence"]) != (uid, status["sequence"]):
            try:
                self.do_duty(status)
            except (CannotFinish, OSError) as problem:
                return report | {"sequence": 0, "message": str(problem)}
            self.save({"storeID": store, "held": summary(uid, placement, status)})
        return report | {"sequence": status["sequence"]}

    def agrees(self, held: Json, store: str, uid: str, status: Json) -> bool:
        """Whether `status` follows on from the last one that the node finished."""
        adopted = status.get("adopted", {"stores": []})
        if store in adopted["stores"] and held["sequence"] < adopted["sequence"]:
            return True
        if held["shardMapUID"] != uid:
            return self.name not in held["stores"]
        return bool(held["sequence"] <= status["sequence"])

    def do_duty(self, status: Json) -> None:
        old, new = layouts(status)
        migration = status.get("migration", {})
        step = None if "stepDoneAt" in migration else migration.get("step")
        if step == "Planned":
            self.refuse_last_copies(old, migration.get("discards", []))
        if step == "DataCopied":
            self.copy(old, new, recorded_stores(status))
        elif step in ("Planned", "TargetsReleased"):
            self.delete(held_in=new, but_not_in=old)
        elif step == "SourcesReleased":
            self.delete(held_in=old, but_not_in=new)

    def refuse_last_copies(self, old: Layout, discards: list[Json]) -> None:
        """Planned deletes leftovers, but a file that no node holds is not one."""
        for position, path in records(self.folder):
            if not old.holders(position) and not covering(discards, position):
                raise CannotFinish(f"no other node has {path.name}: move it away")

    def delete(self, held_in: Layout, but_not_in: Layout) -> None:
        for position, path in records(self.folder):
            is_kept = self.name in but_not_in.holders(position) or but_not_in.is_lost(position)
            if self.name in held_in.holders(position) and not is_kept:
                path.unlink()
        os.sync()

    def copy(self, old: Layout, new: Layout, stores: dict[str, str]) -> None:
        for source in sorted(old.nodes() - {self.name}):
            for position, path in records(self.root / source):
                before, after = old.holders(position), new.holders(position)
                if before[:1] == [source] and self.name not in before and self.name in after:
                    write_durably(self.folder / path.name, path.read_bytes())
            # Checked last: a folder that was wiped meanwhile must not pass for an empty range.
            if self.state_of(source)["storeID"] != stores.get(source):
                raise CannotFinish(f"{source} no longer has its recorded store")


def summary(uid: str, placement: str, status: Json) -> Json:
    """What the node tells a map that was made again, so that the map can adopt its data."""
    migration = status.get("migration", {})
    digest = migration["targetDigest"] if migration.get("reads") == "New" else status.get("digest")
    shards = [spell_shard(shard) for shard in status.get("shards", [])]
    return {
        "shardMapUID": uid,
        "sequence": status["sequence"],
        "digest": digest or "",
        "placement": placement,
        "stores": recorded_stores(status),
        "layout": {"shards": shards, "exceptions": status.get("exceptions", [])},
    }


def main() -> None:
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    name, node, root, *flags = sys.argv[1:]

    def kubectl(*args: str) -> Json:
        command = ["kubectl", *flags, *args, "--output=json", "--request-timeout=30s"]
        answer: Json = json.loads(subprocess.check_output(command))
        return answer

    member, reported = Member(node, Path(root)), None
    while True:
        try:
            # Each get reads past every cache, so a lower sequence really is a restored backup.
            shard_map = kubectl("get", f"shardmap/{name}")
            status = {"sequence": 0} | shard_map.get("status", {})
            uid, placement = shard_map["metadata"]["uid"], shard_map["spec"]["placement"]
            report = member.answer(uid, placement, status)
            if report != reported:
                mine = f"--field-selector=spec.shardMap={name},spec.node={node}"
                for item in kubectl("get", "shardmembers", mine)["items"]:
                    target = f"shardmember/{item['metadata']['name']}"
                    patch = json.dumps([{"op": "add", "path": "/status", "value": report}])
                    kubectl("patch", target, "--subresource=status", "--type=json", "-p", patch)
                    reported = report
        except subprocess.CalledProcessError:
            pass  # kubectl has said why, and the next round tries again.
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    main()
