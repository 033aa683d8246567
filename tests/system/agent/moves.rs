//! Migrations of an Exclusive map, as its services see them.

use shardmap::engine::{Span, SpanSet, ring};

use super::*;

#[tokio::test]
async fn a_range_moves_by_four_calls_and_no_other_service_hears_of_it() {
    let cluster = Cluster::of_two_shards().await;
    let first = cluster.ns.ready("m").await.sequence;
    let status = cluster.settle(&pinned("cb")).await;
    assert!(Step::ALL.iter().all(|step| status.is(step.name())));

    let calls = cluster.all.take_calls();
    let seen: Vec<_> = calls.iter().map(|call| json!([call.node, call.hook, call.body])).collect();
    let call = |node, hook, step, peer: usize| {
        let Service { name, port, .. } = &cluster.services[peer];
        json!([node, hook, {
            "node": node,
            "sequence": first + step,
            "ranges": [{"start": "0", "end": "9"}],
            "shards": ["s0"],
            "peer": {"name": name, "address": format!("127.0.0.1:{port}")},
        }])
    };
    let wanted = [
        ("c", "copy", 3, 0),
        ("a", "freeze", 4, 2),
        ("c", "activate", 5, 0),
        ("a", "release", 6, 2),
    ];
    assert_eq!(seen, wanted.map(|(node, hook, step, peer)| call(node, hook, step, peer)));
}

#[tokio::test]
async fn describe_shows_a_hooks_error_and_progress_and_a_restart_repeats_no_copy() {
    let mut cluster = Cluster::of_two_shards().await;
    let [source, _, target] = &cluster.services;
    target.answer("copy", 500, &format!("disk\n\x1b[2Jfull {}", "x".repeat(1 << 20)));
    source.answer("freeze", 202, "");
    cluster.ns.put("m", &pinned("cb")).await;
    cluster.says("its copy hook answered 500: disk [2Jfull x").await;
    assert!(cluster.ns.kubectl(&["describe", "shardmap", "m"]).success().contains("disk [2Jfull"));

    target.answer("copy", 202, r#"{"bytesDone": 250, "bytesTotal": 1000}"#);
    let status = cluster.says("Copied 25% of 1000 bytes").await;
    assert!(!status.summary.concat().contains("disk"));

    // The step stays open for a node that is away, while the target restarts with its copy done.
    cluster.agents[1].process = None;
    cluster
        .ns
        .kubectl(&[
            "patch",
            "shardmember",
            "m.b",
            "--subresource=status",
            "--type=merge",
            "-p",
            r#"{"status": {"sequence": 0}}"#,
        ])
        .success();
    target.mend();
    cluster.says("Step 3 of 7, DataCopied. Waiting for b.").await;
    cluster.agents[2].restart();
    cluster.agents[1].restart();
    source.mend();
    cluster.ns.ready("m").await;
    let story = cluster.all.take_story();
    assert_eq!(story.iter().filter(|line| line.contains("copy")).count(), 1, "{story:?}");
    cluster.served_by("cb").await;
}

#[tokio::test]
async fn a_pause_or_a_revert_reactivates_a_frozen_source_and_a_later_revert_moves_back() {
    let cluster = Cluster::of_two_shards().await;
    let [_, slow, target] = &cluster.services;
    slow.answer("freeze", 202, "");
    cluster.ns.put("m", &pinned("cc")).await;
    cluster.served_by("-b").await;
    cluster.shardmap(&["pause", "m"]);
    cluster.served_by("ab").await;
    cluster.says("No step starts").await;
    cluster.shardmap(&["resume", "m"]);
    cluster.served_by("-b").await;

    cluster.settle(&pinned("ab")).await;
    cluster.served_by("ab").await;
    let mut story = Vec::new();
    let both_copies_are_dropped = async || {
        story.extend(cluster.all.take_story());
        story.iter().any(|line| line.starts_with("c release") && line.contains("19")).then_some(())
    };
    eventually("the target to release", both_copies_are_dropped).await;
    assert!(!story.iter().any(|line| line.starts_with("c activate")), "{story:?}");

    slow.mend();
    target.answer("activate", 503, "still fetching");
    cluster.ns.put("m", &pinned("cb")).await;
    assert!(cluster.says("still fetching").await.is(Condition::DEGRADED));
    cluster.all.take_calls();
    cluster.ns.put("m", &pinned("ab")).await;
    target.mend();
    cluster.ns.ready("m").await;
    let there = ["c activate 0..9 a", "a release 0..9 c"];
    let back = ["a copy 0..9 c", "c freeze 0..9 a", "a activate 0..9 c", "c release 0..9 a"];
    assert_eq!(cluster.all.take_story(), [&there[..], &back].concat());
}

#[tokio::test]
async fn a_ring_grows_in_calls_of_bounded_size_and_lookups_agree_with_the_services() {
    let ring_of = |names: &[&str]| {
        let nodes: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
        let ring = json!({"nodes": nodes, "vnodes": 4000});
        json!({"placement": "Ring", "ring": ring, "migration": pinned("")["migration"]})
    };
    let cluster = Cluster::start(&ring_of(&["a", "b"])).await;
    let sequence = cluster.settle(&ring_of(&["a", "b", "c"])).await.sequence;

    let calls = cluster.all.take_calls();
    assert_eq!(calls.iter().map(|call| call.ranges().spans().len()).max(), Some(1000));
    let moved = ["copy", "freeze", "activate", "release"].map(|hook| {
        let calls = calls.iter().filter(|call| call.hook == hook);
        calls.fold(SpanSet::default(), |all, call| all.union(&call.ranges()))
    });
    assert!(moved.iter().all(|ranges| *ranges == moved[0]));
    assert!((30..37).contains(&(moved[0].size() * 100 / Span::HASHES.size())));
    for key in (0..50).map(|id| format!("user:{id}")) {
        let path = format!("/v1/owners?key={key}");
        let found = cluster.agents[0].get_where(&path, |it| it["sequence"] == sequence).await;
        let server = cluster.all.server_of(ring::hash(key.as_bytes()).into());
        assert_eq!(found["owners"][0]["name"].as_str(), server);
    }
}

#[tokio::test]
#[ignore = "measures, and takes minutes"]
async fn how_long_ranges_are_frozen() {
    for shards in [12, 1000, 2500, 5000] {
        let owned_by =
            |owners: &str| pinned(&owners.chars().cycle().take(shards).collect::<String>());
        let (cluster, mut windows) = (Cluster::start(&owned_by("ab")).await, Vec::new());
        for owners in ["abc", "ab", "abc", "ab", "abc"] {
            cluster.ns.put("m", &owned_by(owners)).await;
            // Reading the map meanwhile would slow the API server down.
            let mut calls = Vec::new();
            let has_released = async || {
                calls.extend(cluster.all.take_calls());
                calls.iter().any(|call| call.hook == "release").then_some(())
            };
            eventually("a release", has_released).await;
            let times = |hook| calls.iter().filter(move |it| it.hook == hook).map(|it| it.at);
            windows.push(times("activate").max().unwrap() - times("freeze").min().unwrap());
            cluster.ns.ready("m").await;
            cluster.all.take_calls();
        }
        windows.sort();
        let [median, most] = [2, 4].map(|rank| windows[rank].as_millis());
        println!("{shards} shards: frozen for {median} ms, at most {most} ms");
    }
}
