//! Tokens and TLS on both ports.

use std::fs;
use std::process::Command;

use super::{bad_input::last_words, *};
use crate::harness::{Process, free_port, run, shardmap, valkey::Valkey};

#[test]
fn listening_beyond_loopback_without_a_token_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let node = ["node", "--name=a", "--store", folder.path().to_str().unwrap()];
    for daemon in [&node[..], &["router"]] {
        let refusal = run(shardmap(daemon).args(["--map=a", "--listen=0.0.0.0:0"]), "").failure();
        assert!(refusal.contains("--allow-unauthenticated"), "{refusal}");
    }
}

#[test]
fn an_empty_token_file_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let refusal = run(shardmap(&["router", "--map=a", "--token-file"]).arg(file.path()), "");
    assert!(refusal.failure().contains("as the token"));
}

#[tokio::test]
async fn both_ports_can_require_a_token_and_tls() {
    let mut deployment = Deployment::empty().await;
    let file = |name: &str, contents: &str| {
        fs::write(deployment.path(name), contents).unwrap();
        deployment.path(name).display().to_string()
    };
    let issue = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let identity = issue();
    let certificate = file("certificate", &identity.cert.pem());
    let key = file("key", &identity.signing_key.serialize_pem());
    let stranger = file("stranger", &issue().cert.pem());
    let (node_token, client_token) = (file("node", "for-nodes\n"), file("client", "for-clients\n"));
    let tls = ["--tls-cert", &certificate, "--tls-key", &key];
    let to_nodes = ["--node-ca", &certificate, "--node-token-file", &node_token];

    for _ in 0..2 {
        let flags = [&tls[..], &["--node-ca", &certificate, "--token-file", &node_token]].concat();
        deployment.add_node(StoreKind::Folder, &flags).await;
    }
    deployment.migrate(&ring_map(1, 1)).await;
    let plain = deployment.add_router(&to_nodes).await.client().await;
    fill(&plain, 100).await;
    // Nodes copy from each other with the same token and authority.
    deployment.migrate(&ring_map(2, 1)).await;
    assert_filled(&plain, 100).await;

    for (flags, cause) in [
        (&["--node-ca", &certificate, "--node-token-file", &client_token][..], "token"),
        (&["--node-ca", &certificate], "token"),
        (&["--node-ca", &stranger, "--node-token-file", &node_token], "certificate"),
        (&["--node-token-file", &node_token], "store-"),
    ] {
        let router = deployment.add_router(&[flags, &["--deadline-ms=2000"]].concat()).await;
        let refusal = call::<()>(&router.client().await, "GET key-1").await.unwrap_err();
        assert!(refusal.to_string().contains(cause), "{flags:?}: {refusal}");
    }

    let guarded = [&to_nodes[..], &["--token-file", &client_token]].concat();
    let port = deployment.add_router(&guarded).await.port;
    let replies =
        last_words(port, b"GET key-1\nAUTH for-nodes\nAUTH for-clients\nGET key-1\n").await;
    let codes: Vec<_> = replies.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(codes, ["-NOAUTH", "-WRONGPASS"]);
    assert!(
        last_words(port, b"*2\r\n$4\r\nAUTH\r\n$5000\r\n").await.contains("at most 4096 bytes")
    );

    let port = deployment.add_router(&[&guarded[..], &tls].concat()).await.port.to_string();
    let get = |flags: &[&str]| {
        let mut command = Command::new("valkey-cli");
        command.args(["-h", "127.0.0.1", "-p", &port, "-a", "for-clients"]).args(flags);
        run(command.args(["GET", "key-7"]), "").stdout
    };
    assert_eq!(get(&["--tls", "--cacert", &certificate]), "7\n");
    assert_eq!(get(&["--tls", "--cacert", &certificate, "-3"]), "7\n");
    assert_eq!(get(&[]), "");

    // Probes, forwarded writes and comparisons take them too.
    let mut replicated = ring_map(2, 2);
    replicated["replication"] = json!({});
    assert_eq!(deployment.migrate(&replicated).await["replication"]["minInSync"], 1);
    fill(&plain, 200).await;
    assert_filled(&plain, 200).await;
    let verify = [&["verify", MAP], &to_nodes[..]].concat();
    let said = run(&mut deployment.namespace.shardmap(&verify), "").success();
    assert!(said.starts_with("Compared 200 records"), "{said}");
}

#[tokio::test]
async fn a_node_reaches_valkey_over_tls_or_a_unix_socket() {
    let mut deployment = Deployment::empty().await;
    let [certificate, key, socket] =
        ["certificate", "key", "socket"].map(|name| deployment.path(name).display().to_string());
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(&certificate, identity.cert.pem()).unwrap();
    fs::write(&key, identity.signing_key.serialize_pem()).unwrap();
    let port = free_port();
    let settings = format!(
        "--unixsocket {socket} --tls-port {port} --tls-auth-clients no \
         --tls-cert-file {certificate} --tls-key-file {key}"
    );
    let _valkey = Valkey::start(&Vec::from_iter(settings.split(' '))).await;

    let stores = [format!("rediss://127.0.0.1:{port}"), format!("redis+unix://{socket}")];
    let _nodes = [0, 1].map(|n| {
        let name = format!("--name=store-{n}");
        let args = ["node", "--map", MAP, &name, "--listen=127.0.0.1:0", "--store", &stores[n]];
        Process::spawn(deployment.namespace.shardmap(&args).env("SSL_CERT_FILE", &certificate))
    });
    deployment.migrate(&ring_map(2, 1)).await;
    let client = deployment.add_router(&[]).await.client().await;
    fill(&client, 100).await;
    assert_filled(&client, 100).await;
}

#[test]
fn a_wrapped_token_and_a_flattened_key_are_refused_without_being_shown() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: String| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    let wrapped = file("token", format!("{}\nfw==\n", "A".repeat(64)));
    let refusal = Security::default().with_token_file(&wrapped).unwrap_err().to_string();
    assert!(refusal.contains("wrapped") && !refusal.contains("AAAA"), "{refusal}");

    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = file("key", pair.signing_key.serialize_pem().replace('\n', " "));
    let refusal = Security::default().with_identity(&file("chain", pair.cert.pem()), &key);
    assert!(refusal.unwrap_err().to_string().ends_with(": it holds no PEM private key"));
}
