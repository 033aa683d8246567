//! IPv6, dual-stack and IPv4-only hosts.

use redis::AsyncTypedCommands;
use serde_json::json;
use tempfile::TempDir;

use super::tool;
use crate::harness::deployment::{Deployment, MAP, ring};
use crate::harness::{BINARY, free_port, run, valkey};

#[tokio::test]
async fn a_store_runs_over_ipv6_and_brackets_suit_either_family() {
    let store = Deployment::empty().await;
    store.apply(&json!({"placement": "Ring", "ring": ring(0..2, 2)}));
    let node = |name: &str, listen: &str, advertise: &str| {
        let (port, folder) = (free_port(), store.path(name).display().to_string());
        let (listen, advertise) = (format!("{listen}:{port}"), format!("{advertise}:{port}"));
        let args = ["--store", &folder, "--listen", &listen, "--advertise", &advertise];
        store.namespace.daemon(&[&["node", "--map", MAP, "--name", name], &args[..]].concat())
    };
    let mut bare = node("store-0", "[::1]", "::1");
    assert!(!bare.exit().await.success() && bare.log().contains("brackets"), "{}", bare.log());

    let _nodes = [node("store-0", "[::1]", "[::1]"), node("store-1", "127.0.0.1", "[127.0.0.1]")];
    store.settled().await;
    let address = format!("[::1]:{}", free_port());
    let router = store.namespace.daemon(&["router", "--map", MAP, "--listen", &address]);
    router.logged("listening").await;
    let mut client = valkey::connect(format!("redis://{address}")).await.unwrap();
    client.set("key", "value").await.unwrap();
    assert_eq!(client.get("key").await.unwrap().as_deref(), Some("value"));
}

/// In a network of its own, which has only loopback, so that listening everywhere exposes nothing.
fn reachable(preload: &str) -> String {
    let args = ["--map-root-user", "--net", "python3", "tests/system/deploy/families.py", BINARY];
    run(tool("unshare", &args).arg(preload), "").success()
}

#[test]
fn the_address_in_the_manifests_serves_every_family_that_the_host_has() {
    assert_eq!(reachable(""), "127.0.0.1 7070\n127.0.0.1 9090\n::1 7070\n::1 9090\n");

    let folder = TempDir::new().unwrap();
    let library = folder.path().join("no_ipv6.so").display().to_string();
    let args = ["-shared", "-fPIC", "-o", &library, "tests/system/deploy/no_ipv6.c"];
    run(&mut tool("cc", &args), "").success();
    assert_eq!(reachable(&library), "127.0.0.1 7070\n127.0.0.1 9090\n");

    for folder in ["deploy", "examples/store"] {
        let manifests = run(&mut tool("kubectl", &["kustomize", folder]), "").success();
        assert!(manifests.contains("=[::]:9090") && !manifests.contains("0.0.0.0"), "{folder}");
    }
}
