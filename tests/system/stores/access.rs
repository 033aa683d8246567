//! A Valkey that has a narrow ACL or a private authority, or that refuses writes.

use serde_json::Value;

use super::*;
use crate::docs::page;
use crate::harness::deployment::{Deployment, MAP};
use crate::harness::secret::{Issued, Secret};
use crate::harness::{free_port, valkey::Valkey};
use crate::traffic::{assert_filled, call, fill, ring_map};

/// The rules of the docs' `ACL SETUSER`, with the password `first`.
fn documented_acl() -> Vec<String> {
    let page = page("reference/stores.md");
    let (_, rest) = page.split_once("ACL SETUSER shardmap").unwrap();
    let rules = rest.split_once("```").unwrap().0.replace("PASSWORD", "first");
    rules.split_whitespace().map(String::from).collect()
}

async fn set_user(server: &Valkey, rules: &[impl AsRef<str>]) {
    let words = ["ACL", "SETUSER", "shardmap"].into_iter().chain(rules.iter().map(AsRef::as_ref));
    server.call::<()>(&words.collect::<Vec<_>>()).await;
}

async fn message_with(deployment: &Deployment, text: Option<&str>) -> Value {
    eventually(&format!("the member to say {text:?}"), async || {
        let member = deployment.namespace.members().get(&format!("{MAP}.store-0")).await.ok()?;
        let report = member.status?;
        let says = match (text, &report.message) {
            (Some(text), Some(message)) => message.contains(text),
            (text, message) => text.is_none() && message.is_none(),
        };
        says.then(|| serde_json::to_value(report).unwrap())
    })
    .await
}

#[tokio::test]
async fn a_server_that_lacks_replicas_refuses_writes_and_still_answers_reads() {
    let server = Valkey::start(&[]).await;
    let (store, _) = open(&server.url()).await;
    store.put(vec![record(1, "a", 1)]).await.unwrap();

    server.call::<()>(&["CONFIG", "SET", "min-replicas-to-write", "1"]).await;
    let refusal = store.put(vec![record(1, "a", 2)]).await.unwrap_err();
    assert!(refusal.to_string().contains("NOREPLICAS"), "{refusal}");
    assert_eq!(get(&*store, "a").await.unwrap(), [record(1, "a", 1)]);
    assert_eq!(everything(&*store).await, [record(1, "a", 1)]);

    server.call::<()>(&["CONFIG", "SET", "min-replicas-to-write", "0"]).await;
    store.put(vec![record(1, "a", 2)]).await.unwrap();
}

#[tokio::test]
async fn the_documented_acl_is_enough_and_a_store_does_not_open_with_less() {
    let (server, acl) = (Valkey::start(&[]).await, documented_acl());
    let url = server.url().replace("//", "//shardmap:first@");
    for command in acl.iter().filter_map(|rule| rule.strip_prefix('+')) {
        set_user(&server, &[&acl[..], &[format!("-{command}")]].concat()).await;
        let refusal = store::connect(&url, IDENTITY).await.unwrap().open().await.unwrap_err();
        let refusal = refusal.to_string();
        assert!(refusal.contains("ACL") && refusal.contains(&format!("'{command}'")), "{refusal}");
    }

    set_user(&server, &acl).await;
    let (store, before) = open(&url).await;
    let large = Record { value: Some(vec![7; 1 << 20].into()), ..record(2, "b", 1) };
    store.put(vec![record(1, "a", 1), large.clone()]).await.unwrap();
    store.save_state("state".into()).await.unwrap();
    store.purge(vec![record(1, "a", 1)]).await.unwrap();
    let (store, after) = open(&url).await;
    assert_eq!(after.store_id, before.store_id);
    packs::packed_but(&server, 0).await;
    assert_eq!(get(&*store, "b").await.unwrap(), std::slice::from_ref(&large));
    assert_eq!(everything(&*store).await, [large]);

    set_user(&server, &["-hset"]).await;
    let refusal = store.put(vec![record(1, "a", 2)]).await.unwrap_err();
    assert!(refusal.to_string().contains("'hset'"), "{refusal}");
    assert_eq!(get(&*store, "a").await.unwrap(), []);
}

#[tokio::test]
async fn a_node_says_why_its_server_is_of_no_use_and_follows_its_password_and_authority() {
    let (old, new) = (Issued::by("old"), Issued::by("new"));
    let identity = Secret::new(&[("cert", &old.certificate), ("key", &old.key)]);
    let (port, certificate, key) = (free_port(), identity.path("cert"), identity.path("key"));
    let settings = format!(
        "--tls-port {port} --tls-auth-clients no --tls-cert-file {certificate} --tls-key-file {key}"
    );
    let server = Valkey::start(&Vec::from_iter(settings.split(' '))).await;
    set_user(&server, &[documented_acl(), vec!["-info".into()]].concat()).await;

    let secret = Secret::new(&[("password", "first\n"), ("ca", &new.authority)]);
    let mut deployment = Deployment::empty().await;
    deployment.apply(&ring_map(1, 1));
    let url = format!("rediss://shardmap@127.0.0.1:{port}");
    let (password, authority) = (secret.path("password"), secret.path("ca"));
    let files = ["--store-password-file", &password, "--store-ca", &authority];
    let args = ["node", "--map", MAP, "--name=store-0", "--listen=127.0.0.1:0", "--store", &url];
    let args = [&args[..], &files].concat();
    let mut node = deployment.namespace.daemon(&args);

    message_with(&deployment, Some("certificate")).await;
    secret.update(&[("ca", &format!("{}{}", old.authority, new.authority))]);
    message_with(&deployment, Some("'info'")).await;
    let says_why = |status: &Value| status["summary"].to_string().contains("'info'");
    deployment.status_when("the summary to say why", says_why).await;
    set_user(&server, &["+info"]).await;
    deployment.settled().await;
    let client = deployment.add_router(&[]).await.client().await;
    fill(&client, 100).await;

    let reconnect = ["CLIENT", "KILL", "USER", "shardmap"];
    set_user(&server, &[">second"]).await;
    node.logs_after(|| secret.update(&[("password", "second")]), 1, "reloaded the").await;
    set_user(&server, &["<first"]).await;
    identity.update(&[("cert", &new.certificate), ("key", &new.key)]);
    server.call::<()>(&["CONFIG", "SET", "tls-cert-file", &certificate]).await;
    assert!(server.call::<u64>(&reconnect).await > 0);
    call::<()>(&client, "SET key-0 0").await.unwrap();
    assert_filled(&client, 100).await;

    // Neither in a running node nor in a new one does the message cost the rest of the report.
    let healthy = message_with(&deployment, None).await;
    set_user(&server, &["-hmget"]).await;
    message_with(&deployment, Some("'hmget'")).await;
    set_user(&server, &["+hmget"]).await;
    message_with(&deployment, None).await;
    assert!(node.terminate().await.success());
    set_user(&server, &["-zrem"]).await;
    let _node = deployment.namespace.daemon(&args);
    let held_up = message_with(&deployment, Some("'zrem'")).await;
    assert_eq!(held_up["storeID"], healthy["storeID"]);
    set_user(&server, &["+zrem"]).await;
    message_with(&deployment, None).await;
    assert_filled(&client, 100).await;
}
