//! `shardmap dashboard`. What the page must do is in `dashboard.py`, which drives Chromium.

use std::process::Command;

use serde_json::json;

use super::*;
use crate::harness::Process;
use crate::harness::deployment::{Deployment, StoreKind, ring};
use crate::traffic::fill;

#[tokio::test]
async fn the_page_follows_the_cluster_in_a_browser_and_answers_nothing_else() {
    let halves = json!([
        {"id": "low", "start": 0, "end": i32::MAX, "owners": ["store-0"]},
        {"id": "high", "start": 1_u32 << 31, "end": u32::MAX, "owners": ["store-0"]},
    ]);
    let spec = json!({"placement": "HashRange", "shards": halves, "ring": ring(0..3, 1)});
    let store = Deployment::start(StoreKind::Valkey, 2, &spec).await;
    fill(&store.routers[0].client().await, 2000).await;
    let ns = &store.namespace;
    let shards: Value =
        (0..5000).map(|n| json!({"id": format!("s{n}"), "start": n, "end": n})).collect();
    ns.put("wide", &json!({"shards": shards, "ring": ring(0..20, 1)})).await;

    let dashboard = Process::spawn(&mut ns.shardmap(&["dashboard", "--listen", "127.0.0.1:0"]));
    let url = dashboard.logged("Serving").await.split(' ').nth(1).unwrap().to_owned();
    let mut browser = Command::new("python3");
    browser.args([&format!("{ROOT}/tests/system/cli/dashboard.py"), &url, &ns.name]);
    run(browser.arg(tools().join("kubectl")).env("KUBECONFIG", ns.kubeconfig), "").success();

    let code = |flags: &[&str], path: &str| {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}"]).args(flags);
        run(curl.arg(format!("{url}{path}")), "").success()
    };
    assert_eq!(code(&[], "api/maps"), "200");
    assert_eq!(code(&["-H", "Host: example.com"], "api/maps"), "403");
    assert_eq!(code(&["-X", "DELETE"], &format!("api/maps/{}/store", ns.name)), "405");
    assert_eq!(code(&[], "api/maps/other/store"), "404");
    assert_says(&online(ns, "dashboard --listen 0.0.0.0:0").failure(), "not on loopback");
}
