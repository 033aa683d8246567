//! The Python member, against the real controller.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use shardmap::wire::proto::{self, node_client::NodeClient};
use shardmap::wire::security::Security;
use tokio::time::timeout;

use super::*;
use crate::harness::{PATIENCE, Process};

fn start(ns: &Namespace, node: &str, root: &Path) -> Process {
    let path = format!("{}:{}", tools().display(), std::env::var("PATH").unwrap());
    let mut python = Command::new("python3");
    python.arg(format!("{ROOT}/examples/member.py")).args(["m", node]).arg(root);
    python.args(["-n", &ns.name]).env("PATH", path).env("KUBECONFIG", ns.kubeconfig);
    Process::spawn(python.env("KUBECACHEDIR", root.join(".kubectl")))
}

/// Node p holds the positions below `boundary`, and q the rest.
fn divided_at(boundary: i64) -> String {
    let low = format!("{{id: a, start: -9, end: {}, owners: [p]}}", boundary - 1);
    let high = format!("{{id: b, start: {boundary}, end: 99, owners: [q]}}");
    map(&format!("shards: [{low}, {high}], migration: {{mode: Acknowledged}}"))
}

/// The contents of a node's records, in order.
fn contents(folder: &Path) -> Vec<String> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let records = paths.filter(|path| path.extension().is_some_and(|extension| extension == "txt"));
    itertools::sorted(records.map(|path| fs::read_to_string(path).unwrap())).collect()
}

#[tokio::test]
async fn python_members_move_files_and_keep_them_when_the_map_is_made_again() {
    let ns = Namespace::new().await;
    let _controller = ns.controller();
    let root = tempfile::tempdir().unwrap();
    let (p, q) = (root.path().join("p"), root.path().join("q"));
    ns.apply(&divided_at(50));
    let _members = ["p", "q"].map(|node| start(&ns, node, root.path()));
    ready(&ns, "m").await;

    fs::write(p.join("-3.txt"), "stays").unwrap();
    fs::write(p.join("30.txt"), "moves").unwrap();
    fs::write(q.join("40.txt"), "is a leftover").unwrap();
    fs::write(q.join("70.txt"), "was there").unwrap();
    ns.apply(&divided_at(20));
    ready(&ns, "m").await;
    let moved = [vec!["stays"], vec!["moves", "was there"]];
    assert_eq!([contents(&p), contents(&q)], moved);

    ns.kubectl(&["delete", "shardmap", "m"]).success();
    ns.apply(&divided_at(20));
    assert!(ready(&ns, "m").await["status"]["adopted"].is_object());
    assert_eq!([contents(&p), contents(&q)], moved);
}

#[tokio::test]
async fn a_grpcio_server_keeps_an_idle_stream_with_the_documented_options() {
    let page = crate::docs::page("reference/members.md");
    let documented = page.split("```python").nth(1).unwrap().split("```").next().unwrap();
    let idle_stream = async |making_the_server: &str| {
        let mut python = Command::new("python3");
        python.args([&format!("{ROOT}/tests/system/cli/silent_member.py"), making_the_server]);
        let server = Process::spawn(&mut python);
        let address = server.logged("127.0.0.1:").await;
        let mut client = NodeClient::new(Security::default().channel(&address).unwrap());
        let requests = futures::stream::pending::<proto::Request>();
        (client.exchange(requests).await.unwrap().into_inner(), server)
    };
    let (mut kept, _server) = idle_stream(documented).await;
    let (mut ended, _server) = idle_stream("server = grpc.server(executor)").await;

    // The first stream has had at least as many pings as the one that ends.
    let refusal = timeout(PATIENCE, ended.message()).await.unwrap().unwrap_err();
    assert_eq!(refusal.message(), "Too many pings");
    timeout(Duration::from_secs(3), kept.message()).await.expect_err("it stays open and silent");
}

#[tokio::test]
async fn a_python_member_deletes_no_file_that_it_had_before_the_map() {
    let ns = Namespace::new().await;
    let _controller = ns.controller();
    let root = tempfile::tempdir().unwrap();
    let file = root.path().join("p/3.txt");
    fs::create_dir(file.parent().unwrap()).unwrap();
    fs::write(&file, "is the only copy").unwrap();
    ns.apply(&divided_at(50));
    let _members = ["p", "q"].map(|node| start(&ns, node, root.path()));

    ns.status_where("m", |status| status.summary.iter().any(|line| line.contains("3.txt"))).await;
    fs::remove_file(file).unwrap();
    ready(&ns, "m").await;
}
