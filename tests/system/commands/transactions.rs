//! Where commands are atomic, and what they say where they cannot be.

use futures::future::join_all;

use super::*;
use crate::traffic::{call_all, ring_map};

const CROSSSLOT: &str = "CROSSSLOT Keys in request don't hash to the same slot";

#[tokio::test]
async fn keys_that_lie_apart_are_refused_unless_the_router_may_run_them_as_a_pipeline() {
    let mut deployment = replicated(StoreKind::Folder, 2).await;
    let [strict, other] = [0, 1].map(|n| deployment.routers[n].client());
    let (strict, other) = (strict.await, other.await);
    let lenient = deployment.add_router(&["--multi-as-pipeline"]).await.client().await;
    let block =
        [("MULTI", "OK"), ("MSET a 1 b 2", "QUEUED"), ("INCR b", "QUEUED"), ("PING", "QUEUED")];
    expect(&strict, &block).await;
    expect(&strict, &[("EXEC", CROSSSLOT), ("MGET a b", "[nil nil]")]).await;
    expect(&lenient, &block).await;
    expect(&lenient, &[("EXEC", "[OK 3 PONG]"), ("WATCH a", "OK")]).await;
    expect(&lenient, &block).await;
    expect(&lenient, &[("EXEC", CROSSSLOT), ("MGET a b", "[1 3]")]).await;
    for line in ["RENAME a b", "MSETNX a 1 b 2", "WATCH a b", "EVAL return 2 a b", "LCS a b"] {
        expect(&lenient, &[(line, CROSSSLOT)]).await;
    }

    expect(&strict, &[("WATCH a", "OK"), ("GET a", "1")]).await;
    expect(&other, &[("SET a 1", "OK")]).await;
    expect(&strict, &[("MULTI", "OK"), ("INCR a", "QUEUED"), ("EXEC", "nil"), ("GET a", "1")])
        .await;

    let script = "return redis.call('incr', KEYS[1])";
    let digest = text(&strict, &["SCRIPT", "LOAD", script]).await;
    assert_eq!(text(&strict, &["EVALSHA", &digest, "1", "a"]).await, "2");
    assert!(text(&other, &["EVALSHA", &digest, "1", "a"]).await.starts_with("NOSCRIPT"));
    expect(&other, &[("MULTI", "OK")]).await;
    send(&other, &["SCRIPT", "LOAD", script]).await;
    send(&other, &["EVALSHA", &digest, "1", "a"]).await;
    assert_eq!(call(&other, "EXEC").await, Ok((digest, 3)));
    let tables = ["EVAL", "return {{set = {a = true}}, {big_number = '12'}}", "0"];
    let tables = redis::from_redis_value(send(&other, &tables).await);
    assert_eq!(tables, Ok((["a".to_owned()], 12)));
    let undeclared = text(&other, &["EVAL", "redis.call('del', 'b')", "1", "a"]).await;
    assert!(undeclared.starts_with("ERR the script uses 'b', which is not in its KEYS"));
    expect(&other, &[("HSET h a b", "ERR unknown command 'HSET': shardmap has no hashes")]).await;
}

#[tokio::test]
async fn clients_that_race_with_watch_lose_no_update_and_no_reader_sees_half_a_transaction() {
    let deployment = replicated(StoreKind::Valkey, 2).await;
    let race = async |n: usize| {
        let (client, mut commits) = (deployment.routers[n % 2].client().await, 0);
        while commits < 15 {
            call::<()>(&client, "WATCH {t}a").await.unwrap();
            let [a, b]: [Option<i64>; 2] = call(&client, "MGET {t}a {t}b").await.unwrap();
            assert_eq!(a, b);
            let set = format!("SET {{t}}a {}", a.unwrap_or(0) + 1);
            expect(&client, &[("MULTI", "OK"), (&set, "QUEUED"), ("INCR {t}b", "QUEUED")]).await;
            commits += usize::from(send(&client, &["EXEC"]).await != Value::Nil);
        }
    };
    join_all((0..4).map(race)).await;
    expect(&deployment.routers[0].client().await, &[("MGET {t}a {t}b", "[60 60]")]).await;
}

#[tokio::test]
async fn without_a_primary_plain_commands_work_and_the_others_say_what_they_need() {
    let shards = json!([{"id": "all", "start": 0, "end": 1u64 << 40}]);
    let by_time = json!({"placement": "TimeRange", "shards": shards, "ring": ring([0], 1)});
    for (spec, cause) in [
        (ring_map(1, 1), "needs spec.replication"),
        (by_time, "cannot be atomic in a TimeRange or ExplicitRange map"),
    ] {
        let mut deployment = Deployment::start(StoreKind::Folder, 1, &spec).await;
        let client = deployment.add_router(&["--multi-as-pipeline"]).await.client().await;
        let plain = [
            ("SETEX a 1000 hello", "OK"),
            ("SET b 1 PXAT 9000000000000", "OK"),
            ("PSETEX c 1000000 1", "OK"),
            ("GETRANGE a 1 2", "el"),
            ("EXPIRETIME b", "9000000000"),
            ("TYPE c", "string"),
            ("UNLINK c d", "1"),
            ("MULTI", "OK"),
            ("SET c 1", "QUEUED"),
            ("DBSIZE", "QUEUED"),
            ("EXEC", "[OK 3]"),
            ("SET c 1 EXAT 1", "OK"),
            ("KEYS [bc]", "[b]"),
            ("EVAL return(1) 0", "1"),
            ("INCR b", &format!("ERR 'incr' {cause}")),
            ("WATCH b", &format!("ERR 'watch' {cause}")),
            ("SET b 2 NX", &format!("ERR 'set' with NX, XX, IFEQ, GET or KEEPTTL {cause}")),
            ("FLUSHDB", "OK"),
            ("RANDOMKEY", "nil"),
        ];
        expect(&client, &plain).await;
        let refusal = format!("ERR 'exec' {cause}");
        let block = [("MULTI", "OK"), ("SET a 1", "QUEUED"), ("EXEC", &refusal), ("GET a", "nil")];
        expect(&deployment.routers[0].client().await, &block).await;
    }
}

#[tokio::test]
async fn pipelined_counts_of_one_key_share_a_transaction_and_keep_their_own_replies() {
    let deployment = replicated(StoreKind::Valkey, 2).await;
    let client = deployment.routers[0].client().await;
    let mut pipeline = redis::pipe();
    pipeline.incr("a", 1).incr("a", i64::MAX).incr("a", 2).incr("b", 5).incr("a", 3);
    let replies = client.clone().send_packed_commands(&pipeline, 0, 5).await.unwrap();
    assert!(matches!(replies[1], Value::ServerError(_)), "{replies:?}");
    assert_eq!([0, 2, 3, 4].map(|nth| replies[nth].clone()), [1, 3, 5, 6].map(Value::Int));

    let counts: Vec<usize> = call_all(&client, vec!["INCR c".to_owned(); 200]).await;
    assert_eq!(counts, Vec::from_iter(1..=200));
    let series = r#"shardmap_node_request_duration_seconds_count{kind="transaction"}"#;
    let transactions = async || -> f64 {
        let each = deployment.nodes.iter().map(|it| it.daemon.process().metric(series));
        join_all(each).await.into_iter().sum()
    };
    let counting = transactions().await;
    assert!((200.0 / 16.0..40.0).contains(&counting), "{counting} transactions");

    // Replies that may be large each have their own.
    call_all::<Option<String>>(&client, vec!["GETEX c PERSIST".to_owned(); 12]).await;
    assert!(transactions().await >= counting + 12.0);

    // Together these would be beyond what a transaction may have.
    let value = "v".repeat(1 << 20);
    assert_eq!(text(&client, &["SET", "d", &value]).await, "OK");
    let values: Vec<String> = call_all(&client, vec!["GETEX d PERSIST".to_owned(); 12]).await;
    assert!(values == vec![value; 12]);
}
