//! `/v1/owners` and `/v1/assignment`, and the OpenAPI file.

use std::process::Command;
use std::time::Duration;

use futures::future::{join_all, select_all};
use tokio::time::timeout;

use super::*;
use crate::controller::relay::Relay;
use crate::harness::ROOT;

#[tokio::test]
async fn lookups_follow_an_immediate_map_and_go_on_without_the_api_server() {
    let ns = Namespace::new().await;
    let (_controller, relay) = (ns.controller(), Relay::new(&ns).await);
    let agent = Agent::new(&ns, &[relay.flag()]);
    assert_eq!(agent.get("/v1/owners?key=5").await.0, 503);

    let top = i64::MAX.to_string();
    let on = |owner| json!({"shards": [{"id": "all", "start": 0, "end": top, "owners": [owner]}]});
    ns.put("m", &on("p")).await;
    let (sequence, path) =
        (ns.ready("m").await.sequence, format!("/v1/owners?key=user:%7B{top}%7D"));
    let first = agent.get_where(&path, |it| it["sequence"] == sequence).await;
    let owners = [json!({"name": "p", "address": null})];
    let version = first["version"].as_str().unwrap();
    assert_eq!(
        first,
        json!({"sequence": sequence, "position": top, "shards": ["all"], "owners": owners, "version": version})
    );
    assert_eq!(agent.get("/v1/assignment").await.0, 404);

    let idle = join_all((0..950).map(|_| TcpStream::connect(("127.0.0.1", agent.port)))).await;
    let asked = timeout(Duration::from_secs(20), agent.get(&path)).await;
    assert_eq!(asked.expect("idle connections give way long before they time out").0, 200);
    drop(idle);

    relay.cut();
    ns.put("m", &on("q")).await;
    ns.ready("m").await;
    assert_eq!(agent.get(&format!("{path}&version={version}&wait=1")).await, (200, first.clone()));

    let long_poll = format!("{path}&version={version}&wait=300");
    let mut polls: Vec<_> = (0..513).map(|_| Box::pin(agent.get(&long_poll))).collect();
    let refused;
    (refused, _, polls) = select_all(polls).await;
    assert_eq!((refused.0, agent.get(&path).await.0), (429, 200));
    relay.mend();
    assert!(
        join_all(polls).await.iter().all(|(_, next)| next["sequence"].as_u64() > Some(sequence))
    );
    agent.get_where(&path, |it| it["owners"][0]["name"] == "q").await;
}

#[tokio::test]
async fn the_agent_answers_and_calls_as_its_openapi_file_says() {
    let mut cluster = Cluster::of_two_shards().await;
    let agent = &cluster.agents[2];
    let sequence = cluster.ns.ready("m").await.sequence;
    let before = agent.get_where("/v1/assignment", |it| it["sequence"] == sequence).await;
    assert_eq!(before["ranges"], json!([]));
    let unchanged = format!("/v1/assignment?version={}", before["version"].as_str().unwrap());
    timeout(Duration::from_millis(300), agent.get(&unchanged)).await.expect_err("it waits");

    let mut spec = pinned("cb");
    spec["migration"]["maxBytesPerSecond"] = 5.into();
    let (changed, _) = tokio::join!(agent.get(&unchanged), cluster.settle(&spec));
    assert!(changed.1["sequence"].as_u64() > Some(sequence));
    let after = agent.get(&unchanged).await.1;
    assert_eq!(
        json!([after["ranges"], after["shards"]]),
        json!([[{"start": "0", "end": "9"}], ["s0"]])
    );
    let address = format!("127.0.0.1:{}", cluster.services[2].port);
    assert_eq!(
        agent.get("/v1/owners?key=3").await.1["owners"],
        json!([{"name": "c", "address": address}])
    );

    let mut exchanges = Vec::new();
    for (request, status, says) in [
        ("/v1/owners?position=19", 200, "s1"),
        ("/v1/owners?position=-1", 404, "no shard covers position -1"),
        ("/v1/owners", 400, "key or position"),
        ("/v1/owners?key=1&position=1", 400, "key or position"),
        ("/v1/owners?key=one", 400, "key: "),
        ("/v1/owners?key=%FF", 400, "UTF-8"),
        ("/v1/owners?position=9223372036854775808", 400, "position: "),
        ("/v1/owners?key=1&wait=1", 400, "version"),
        ("/v1/owners?key=1&version=0&wait=301", 400, "300 seconds"),
        ("/v1/owners?kye=1", 400, "kye"),
        ("/v1/assignment", 200, "s0"),
        ("/v1/assignment?version=old&wait=0", 200, "s0"),
        ("/v1/assignment?key=1", 400, "/v1/owners"),
    ] {
        let answer = agent.get(request).await;
        assert!(answer.0 == status && answer.1.to_string().contains(says), "{request}: {answer:?}");
        exchanges.push(json!({"request": request, "status": status, "body": answer.1}));
    }
    cluster.agents[1].restart();
    cluster.settle(&pinned("ab")).await;
    let calls = cluster.all.take_calls();
    assert_eq!(calls[0].body["maxBytesPerSecond"], 5);
    assert!(calls.iter().any(|call| call.body["peer"].is_null()));
    exchanges.extend(calls.iter().map(|call| json!({"hook": call.hook, "body": call.body})));

    let conform = |exchanges: &[Value]| {
        let mut python = Command::new("python3");
        python
            .args(["tests/system/agent/conform.py", "proto/agent.openapi.yaml"])
            .current_dir(ROOT);
        run(&mut python, json!(exchanges).to_string())
    };
    conform(&exchanges).success();
    exchanges[0]["body"]["owners"][0]["zone"] = "undocumented".into();
    assert!(conform(&exchanges).failure().contains("zone"));
}
