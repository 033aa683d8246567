"""Maps without stores, reconciled under the roles in deploy/."""

import pytest
from cluster import Namespace, Object, condition, is_ready, until

STEPS = [
    "Planned",
    "DoubleWritesEnabled",
    "DataCopied",
    "TargetFiltersUpdated",
    "RoutingSwitched",
    "SourcesReleased",
    "SourceFiltersRebuilt",
]


@pytest.fixture(scope="module")
def maps() -> Namespace:
    maps = Namespace("maps")
    maps.kubectl("create", "namespace", maps.name)
    maps.kubectl("apply", "--filename", "examples")
    return maps


def shards(text: str) -> list[Object]:
    fields = (shard.split(":") for shard in text.split())
    return [{"id": name, "start": int(start), "end": int(end)} for name, start, end in fields]


def ranges(shard_map: Object) -> str:
    return " ".join("{id}:{start}:{end}".format(**s) for s in shard_map["status"]["shards"])


def steps_done(shard_map: Object) -> list[str]:
    return [step for step in STEPS if condition(shard_map, step)["status"] == "True"]


def test_the_examples_settle(maps: Namespace) -> None:
    assert ranges(maps.settled("orders")) == "a:0:50 b:10:60 c:51:79 d:80:99"
    assert len(maps.settled("photos")["status"]["nodes"]) == 4


def test_acknowledged_maps_wait_for_nodes_that_do_not_run(maps: Namespace) -> None:
    until("the maps have their members", lambda: len(maps.names("shardmembers")) == 4 + 5 + 3)
    for name in ("sessions", "history", "events"):
        assert not is_ready(maps.get("shardmap", name))
        assert "store-0" in condition(maps.get("shardmap", name), "Ready")["message"]


@pytest.mark.parametrize(
    ("spec", "settled"),
    [
        pytest.param(
            {"shards": shards("a:0:50 b:10:60 c:20:70 d:80:99 e:100:150")},
            "a:0:50 b:10:60 c:51:79 d:80:99 e:100:150",
            id="add",
        ),
        pytest.param(
            {"shards": shards("a:0:50 b:10:60 c:20:70 e:100:150")},
            "a:0:50 b:10:60 c:51:99 e:100:150",
            id="remove",
        ),
        pytest.param({"limit": 1}, "a:0:50 b:51:60 c:61:99 e:100:150", id="rebalance"),
    ],
)
def test_an_edit_migrates_one_step_at_a_time(maps: Namespace, spec: Object, settled: str) -> None:
    before = maps.settled("orders")
    maps.patch("orders", spec)
    _edit, *versions = maps.history(before)

    assert [steps_done(version) for version in versions] == [STEPS[:n] for n in range(8)]
    assert ranges(versions[-1]) == settled
    switched = next(version for version in versions if ranges(version) == settled)
    covered = next(version for version in versions if steps_done(version) == STEPS[:4])
    assert versions.index(covered) < versions.index(switched)


def test_describe_ends_with_the_summary_and_the_events(maps: Namespace) -> None:
    maps.patch("orders", {"shards": shards("a:0:50 hidden:10:20 e:51:150")})
    summary = maps.settled("orders")["status"]["summary"]

    def describe() -> str:
        return maps.kubectl("describe", "shardmap", "orders")

    until("a Warning shows", lambda: "Warning" in describe())
    status, events = describe().split("\nEvents:")
    assert [line.strip() for line in status.split("Summary:\n")[1].splitlines()] == summary
    assert all(step in events for step in STEPS)
    assert any("Warning" in line and "hidden" in line for line in events.splitlines())
