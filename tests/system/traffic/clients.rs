//! The commands, and stock clients with their default settings.

use std::process::Command;

use super::*;
use crate::harness::{ROOT, run};

#[tokio::test]
async fn a_pipeline_gets_the_answers_that_valkey_gives() {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    let deployment = Deployment::start(StoreKind::Folder, 2, &ring_map(2, 1)).await;
    let valkey = crate::harness::valkey::Valkey::start(&[]).await;
    let mut random = StdRng::seed_from_u64(1);
    let lines: Vec<String> = (0..1000)
        .map(|n| {
            let [a, b, c] = [(); 3].map(|()| random.random_range(0..8));
            match random.random_range(0..12) {
                0..=2 => format!("GET {a}"),
                3..=5 => format!("SET {a} {n}"),
                6 => format!("set {a} {n} ex 9999"),
                7 => format!("DEL {a} {b} {c}"),
                8 => format!("EXISTS {a} {b} {c}"),
                9 => format!("MGET {a} {b} {c}"),
                10 => format!("MSET {a} {n} {b} second {c} third"),
                _ => format!("ECHO {n}"),
            }
        })
        .collect();
    let reference = crate::harness::valkey::connect(valkey.url()).await.unwrap();
    let expected: Vec<redis::Value> = call_all(&reference, lines.clone()).await;
    let found: Vec<redis::Value> =
        call_all(&deployment.routers[0].client().await, lines.clone()).await;
    for (line, expected, found) in itertools::izip!(lines, expected, found) {
        assert_eq!(found, expected, "{line}");
    }
}

#[tokio::test]
async fn a_key_expires_and_a_plain_set_removes_its_expiry() {
    let deployment = Deployment::start(StoreKind::Valkey, 1, &ring_map(1, 1)).await;
    let client = deployment.routers[0].client().await;
    call::<()>(&client, "SET a 1 EX 1000").await.unwrap();
    assert!((800..=1000).contains(&call::<i64>(&client, "TTL a").await.unwrap()));
    call::<()>(&client, "SET a 1").await.unwrap();
    assert_eq!(call(&client, "TTL a").await, Ok(-1));
    call::<()>(&client, "SET a 1 PX 20").await.unwrap();
    eventually("the key to expire", async || {
        (call(&client, "TTL a").await == Ok(-2)).then_some(())
    })
    .await;
    assert_eq!(call(&client, "GET a").await, Ok(None::<u64>));
    assert_eq!(call(&client, "DEL a").await, Ok(0));
}

#[tokio::test]
async fn redis_cli_redis_benchmark_and_redis_py_work() {
    let deployment = Deployment::start(StoreKind::Valkey, 1, &ring_map(1, 1)).await;
    let port = deployment.routers[0].port.to_string();
    let tool = |name, args: &[&str], input| {
        let ran = run(Command::new(name).args(["-h", "127.0.0.1", "-p", &port]).args(args), input);
        assert_eq!(ran.stderr, "", "{name}");
        ran.success()
    };

    assert_eq!(tool("redis-cli", &[], "SET a \"b c\"\nGET a\n"), "OK\nb c\n");
    assert_eq!(
        tool("redis-cli", &["-3", "--no-raw", "MGET", "a", "z"], ""),
        "1) \"b c\"\n2) (nil)\n"
    );
    assert!(tool("redis-cli", &["SHARDMAP.EXPLAIN", "a"], "").contains("store-0"));
    assert!(
        tool("redis-cli", &["--pipe"], "SET p 1\r\nSET q 2\r\n").contains("errors: 0, replies: 2")
    );

    let table = tool("redis-benchmark", &["-t", "ping,set,get,mset", "-n", "500", "--csv"], "");
    assert_eq!(table.lines().count(), 6, "{table}");

    let script = format!("{ROOT}/tests/system/traffic/redis_py.py");
    run(Command::new("python3").args([&script, &port]), "").success();
}
