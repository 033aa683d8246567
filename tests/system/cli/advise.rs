//! From real traffic to `top`, advice, a plan, a pull request and an even map.

use std::{env, os::unix::fs::PermissionsExt, path::Path, process::Command, time::Duration};

use kube::ResourceExt;
use redis::aio::MultiplexedConnection;
use shardmap::{api::ShardMember, engine::status::Usage};
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::harness::deployment::{Deployment, StoreKind};
use crate::harness::{BINARY, valkey::Valkey};
use crate::traffic::{call, call_all};

const MANIFEST: &str = "\
apiVersion: shardmap.dev/v1alpha1
kind: ShardMap
metadata:
  name: store
spec:
  placement: KeyRange
  migration: {mode: Acknowledged, maxBytesPerSecond: 1000000}
  shards:
    # The first customers.
    - {id: low, start: 0, end: 999, owners: [store-0]}  # Busy.
    - {id: high, start: 1000, end: 1999, owners: [store-1]}
";
const KEYS: usize = 2000;

fn key(number: usize) -> String {
    format!("secret:{{{number:04}}}")
}

/// A folder for `low`, and a Valkey of 64 MiB for `high`. Each key takes 113 bytes.
async fn filled() -> (Deployment, MultiplexedConnection) {
    let mut store = Deployment::empty().await;
    store.namespace.apply(MANIFEST);
    store.add_node(StoreKind::Folder, &[]).await;
    store.add_node_on(Some(Valkey::start(&["--maxmemory", "64mb"]).await), &[]);
    store.settled().await;
    let client = store.add_router(&[]).await.client().await;
    call_all::<()>(&client, (0..KEYS).map(|n| format!("SET {} {n:0100}", key(n)))).await;
    (store, client)
}

async fn members_when(store: &Deployment, wanted: impl Fn(&[Usage]) -> bool) -> Vec<ShardMember> {
    eventually("the nodes to report their usage", async || {
        let members = store.namespace.members().list(&Default::default()).await.unwrap().items;
        let usages = members.iter().map(|member| member.status.clone()?.usage);
        wanted(&usages.collect::<Option<Vec<_>>>()?).then_some(members)
    })
    .await
}

#[tokio::test]
async fn a_hot_range_shows_in_top_and_its_advice_becomes_a_pull_request_that_evens_it_out() {
    let (store, client) = filled().await;
    let ns = &store.namespace;
    let load = AbortOnDropHandle::new(tokio::spawn(async move {
        for round in 0.. {
            let numbers = (0..20).map(|n| (round * 20 + n) * 37 % 400).chain([7, 7]);
            let found: Vec<Option<String>> =
                call_all(&client, numbers.map(|n| format!("GET {}", key(n)))).await;
            assert!(found.iter().all(Option::is_some));
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }));
    let is_reading = |all: &[Usage]| {
        all.iter().all(|it| it.writes_per_second == 0) && all[0].reads_per_second > 0
    };
    let members = members_when(&store, is_reading).await;
    assert!(!serde_json::to_string(&members).unwrap().contains("secret"));
    assert_says(&ns.kubectl(&["get", "shardmembers"]).success(), "1000 110.4 KiB 0 0");
    let top = online(ns, "top store --keys").success();
    assert_says(&top, "high 1,000 110.4 KiB 0 0 store-1");
    assert_says(&top, "2.00 by load, 1.00 by bytes");
    assert_says(&top, "low store-0 secret:{0007}");
    assert_eq!(json(online(ns, "top store -o json").success())["hotKeys"][0]["position"], 7);

    let (advised, body) = propose(&store);
    assert_says(&advised, "# The first customers. - {id: low,");
    assert_says(&advised, "# Busy.");
    assert_says(&body, "store-0 has 2.00 times its fair share");
    assert_says(&body, "KiB in about 1s, at maxBytesPerSecond");
    let advise = |flags: &str, manifest: &str| {
        let args = format!("advise store -f - {flags}");
        run(&mut ns.shardmap(&args.split_whitespace().collect::<Vec<_>>()), manifest)
    };
    assert_says(&advise("", &advised).failure(), "apply it first");
    assert_eq!(advise("--max-move 0", MANIFEST).success(), MANIFEST);
    assert_eq!(
        json(advise("--by bytes -o json", MANIFEST).success())["spec"]["shards"][0]["end"],
        999
    );

    ns.apply(&advised);
    let digest = store.settled().await["digest"].clone();
    members_when(&store, |all| all.iter().all(|it| digest == it.digest && it.reads_per_second > 0))
        .await;
    let top = json(online(ns, "top store -o json").success());
    assert!(top["imbalance"]["load"].as_f64().unwrap() <= 1.15, "{top}");
    assert_eq!(advise("", &advised).success(), advised);
    assert!(!load.is_finished());
}

/// Runs the example's script in a repository of its own, with a `gh` that only prints. Returns the
/// manifest that was pushed, and the pull request's text.
fn propose(store: &Deployment) -> (String, String) {
    let [work, origin, tools] = ["work", "origin", "tools"].map(|name| store.path(name));
    [&work, &origin, &tools].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
    fs::write(tools.join("gh"), "#!/bin/bash\n[[ $2 != create ]] || cat \"${!#}\"\n").unwrap();
    fs::set_permissions(tools.join("gh"), fs::Permissions::from_mode(0o755)).unwrap();
    let namespaced = format!("name: store\n  namespace: {}", store.namespace.name);
    fs::write(work.join("map.yaml"), MANIFEST.replace("name: store", &namespaced)).unwrap();

    let script = format!(
        "git init -q --bare ../origin && git init -q && git remote add origin ../origin \
         && git config user.name test && git config user.email test@example.com \
         && git add . && git commit -qm map && '{ROOT}/examples/gitops/propose-advice' store map.yaml \
         && git -C ../origin show advice/store:map.yaml >../pushed"
    );
    let binaries = Path::new(BINARY).parent().unwrap();
    let path = format!("{}:{}:{}", tools.display(), binaries.display(), env::var("PATH").unwrap());
    let mut shell = Command::new("bash");
    shell.args(["-c", &script]).current_dir(&work).env("PATH", path);
    shell.env("KUBECONFIG", store.namespace.kubeconfig).env("GIT_CONFIG_GLOBAL", "/dev/null");
    let body = run(&mut shell, "").success();
    (fs::read_to_string(store.path("pushed")).unwrap(), body)
}

#[tokio::test]
async fn counts_survive_deletes_and_a_restart_an_idle_map_is_silent_and_plan_warns_of_a_full_target()
 {
    let (mut store, client) = filled().await;
    call::<()>(&client, &format!("DEL {} {}", key(0), key(1000))).await.unwrap();
    let valkey = store.nodes[1].valkey.as_ref().unwrap();
    let memory: redis::InfoDict = valkey.call(&["INFO", "memory"]).await;
    valkey
        .call::<()>(&[
            "CONFIG",
            "SET",
            "maxmemory",
            &(memory.get::<u64>("used_memory").unwrap() + 600_000).to_string(),
        ])
        .await;
    let large = format!("SET {} {}", key(1), "x".repeat(1_000_100));
    call::<()>(&client, &large).await.unwrap();
    store.nodes.iter_mut().for_each(|node| node.daemon.restart(&store.namespace));

    let is_counted = |all: &[Usage]| {
        all.iter()
            .map(|it| (it.keys, it.bytes, it.seconds))
            .eq([(999, 1_112_887, 0), (999, 112_887, 0)])
    };
    let members = members_when(&store, is_counted).await;
    assert_eq!(
        store.nodes[0].daemon.process().metric("shardmap_node_collector_scans_total").await,
        1.0
    );

    let all_on_one = MANIFEST.replace("[store-0]", "[store-1]").replace("1000000", "10000");
    let plan =
        run(&mut store.namespace.shardmap(&["plan", "-f", "-", "--from-cluster"]), all_on_one)
            .success();
    assert_says(&plan, "Copies 1.1 MiB in about 1m 52s, at maxBytesPerSecond");
    assert_says(&plan, "Warning: store-1 lacks the room");

    // Two readings.
    tokio::time::sleep(Duration::from_secs(11)).await;
    let versions =
        |members: &[ShardMember]| Vec::from_iter(members.iter().map(ResourceExt::resource_version));
    assert_eq!(versions(&members_when(&store, is_counted).await), versions(&members));
}
