//! `shardmap plan` against the real API server and controller.

use super::*;

#[tokio::test]
async fn plan_takes_and_refuses_what_the_api_server_does() {
    let ns = Namespace::new().await;
    let shard = |fields: &str| map(&format!("shards: [{{{fields}}}]"));
    let calendar = |fields: &str| map(&format!("placement: TimeRange, partitions: {{{fields}}}"));
    let too_many: Vec<_> =
        (0..5001).map(|n| format!("{{id: s{n}, start: {n}, end: {n}}}")).collect();
    let exclusive = |fields: &str| {
        map(&format!(
            "migration: {{mode: Acknowledged, handover: Exclusive, stateless: true}}, {fields}"
        ))
    };
    let taken = [
        exclusive("ring: {nodes: [{name: p}]}, shards: [{id: a, start: 0, end: 1, owners: [q]}]"),
        map("migration: {handover: DoubleWrite, stateless: false}"),
        map(""),
        map("limit: null, ring: {nodes: [{name: Store_A, weight: 0}]}"),
        map("replication: {minInSync: 16}, migration: {mode: Acknowledged}"),
        map("limit: 2.0, filter: {falsePositiveRate: 1e-3}"),
        shard("id: 'no', start: '-9223372036854775808', end: 9007199254740991"),
        shard("id: 12e3456, start: 0X1, end: 1_0.0, owners: [yEs, 2024-01-01]"),
        shard("id: A.b, start: '010', end: 1_000"),
        calendar("every: 12mo, ahead: 4000, keep: 999, timeZone: America/Argentina/Buenos_Aires"),
        calendar("every: 99h, timeZone: Etc/GMT+5"),
        map("").replace("name: m", "name: m.n, labels: {a.b/c: ''}"),
    ];
    let refused = [
        exclusive("limit: 2"),
        exclusive("ring: {replicas: 2}"),
        exclusive("replication: {}"),
        exclusive("shards: [{id: a, start: 0, end: 1, owners: [p, q]}]"),
        map("migration: {handover: Exclusive}"),
        map("migration: {mode: Acknowledged, stateless: true}"),
        calendar(""),
        calendar("every: 1m"),
        calendar("every: 0d"),
        calendar("every: 1"),
        calendar("every: 1d, keep: 0"),
        calendar("every: 1d, ahead: 4000, keep: 1000"),
        calendar("every: 1d, timeZone: Mars/Olympus"),
        calendar("every: 1d, timeZone: europe/berlin"),
        calendar("every: 1d, timeZone: '+01:00'"),
        map("partitions: {every: 1d}"),
        map("placement: TimeRange, partitions: {every: 1d}, shards: [{id: a, start: 0, end: 1}]"),
        map("limit: 0"),
        map("limit: '2'"),
        map("limits: 2"),
        map("replication: {}"),
        map("replication: {minInSync: 0}, migration: {mode: Acknowledged}"),
        map("replication: {minInSync: 17}, migration: {mode: Acknowledged}"),
        map("gapPolicy: allow"),
        map("minDepth: 2"),
        map("placement: Ring"),
        map("filter: {falsePositiveRate: 1}"),
        map("ring: {nodes: [p]}"),
        map("ring: {nodes: [{name: p}, {name: p}]}"),
        map("ring: {nodes: [{name: p}], statefulSet: {name: s, replicas: 1}}"),
        map("migration: {discardRanges: [{start: 2, end: 1}]}"),
        map("shards: [{id: a, start: 0, end: 1}, {id: a, start: 2, end: 3}]"),
        map("shards: [[a, 0, 1]]"),
        map("placement: HashRange, shards: [{id: a, start: 0, end: 4294967296}]"),
        map(&format!("shards: [{}]", too_many.join(", "))),
        shard("id: a, start: 2, end: 1"),
        shard("id: a, start: 0"),
        shard("id: a, start: 0, end: 1.5"),
        shard("id: a, start: 0, end: 9007199254740993"),
        shard("id: a, start: 0, end: '9223372036854775808'"),
        shard("id: a, start: 0, end: 1, owners: [p, p]"),
        shard("id: 7, start: 0, end: 1"),
        shard("id: 0_8, start: 0, end: 1"),
        shard("id: y, start: 0, end: 1"),
        shard("id: 'a b', start: 0, end: 1"),
        map("").replace("name: m", "name: M"),
        map("").replace("name: m", "name: m, labels: {a: 'b c'}"),
        map("").replace("spec: {}", ""),
    ];
    for (manifests, is_valid) in [(&taken[..], true), (&refused[..], false)] {
        for manifest in manifests {
            let server = ns.kubectl_with(&["create", "--dry-run=server", "-f", "-"], manifest);
            let plan = offline("plan -f -", manifest);
            let verdicts = (server.status.success(), plan.status.success());
            assert_eq!(
                verdicts,
                (is_valid, is_valid),
                "{manifest:.300}{}{}",
                server.stderr,
                plan.stderr
            );
        }
    }

    let first = map("migration: {mode: Acknowledged}");
    ns.apply(&first);
    for changed in [
        map("placement: TimeRange, migration: {mode: Acknowledged}"),
        map("migration: {mode: Immediate}"),
        map("migration: {mode: Acknowledged, handover: Exclusive}"),
    ] {
        let server = ns.kubectl_with(&["apply", "--server-side", "-f", "-"], &changed);
        assert_says(&server.failure(), "immutable");
        assert_says(&plan_change(&first, &changed, "").failure(), "immutable");
    }
}

#[tokio::test]
async fn plan_prints_the_status_that_the_controller_settles_on() {
    let ns = Namespace::new().await;
    let _controller = ns.controller();
    for (file, name, written, changed) in [
        ("overlapping-ranges", "orders", "start: 20, end: 70", "start: 20, end: 40"),
        ("photo-cache", "photos", "weight: 200", "weight: 50"),
        ("time-partitions", "history", "name: store-4", "name: store-9"),
    ] {
        // No node runs here.
        let old = example(file).replace("mode: Acknowledged", "mode: Immediate");
        ns.apply(&old);
        let first = ready(&ns, name).await;
        assert_eq!(timeless(&first), timeless(&json(offline("plan -f - -o json", &old).success())));

        let new = old.replace(written, changed);
        let exported = ns.kubectl(&["get", "shardmap", name, "-o", "yaml"]).success();
        ns.apply(&new);
        let second = timeless(&ready(&ns, name).await);
        assert_ne!(second["digest"], first["status"]["digest"]);
        for from in [&old, &exported] {
            assert_eq!(second, timeless(&json(plan_change(from, &new, "-o json").success())));
        }
    }
}

/// The status without what depends on the clock or on how often the object was written.
fn timeless(map: &Value) -> Value {
    let mut status = map["status"].clone();
    let forget = |object: &mut Value, fields: &[&str]| {
        object.as_object_mut().unwrap().retain(|field, _| !fields.contains(&field.as_str()));
    };
    forget(&mut status, &["observedGeneration", "summary"]);
    forget(&mut status["lastMigration"], &["startedAt", "finishedAt", "durationSeconds"]);
    for condition in status["conditions"].as_array_mut().unwrap() {
        forget(condition, &["observedGeneration", "lastTransitionTime"]);
    }
    status
}
