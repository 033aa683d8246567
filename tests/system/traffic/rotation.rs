//! Replacing tokens, certificates and authorities in running daemons, as docs/do/credentials.md says.

use std::path::Path;
use std::process::Command;

use futures::future::join_all;
use tonic::Code;

use super::workload::{Positions, Workload};
use super::*;
use crate::faults::link::{Flow, Link};
use crate::harness::secret::{Issued, Secret};
use crate::harness::{free_port, run};

const RELOADED: &str = "reloaded the";

fn secret(tokens: &str, issued: &Issued) -> Secret {
    let Issued { authority, certificate, key } = issued;
    Secret::new(&[("token", tokens), ("ca", authority), ("cert", certificate), ("key", key)])
}

/// `--FLAG=PATH` for each flag and file of the secret.
fn flags(secret: &Secret, files: &[(&str, &str)]) -> Vec<String> {
    files.iter().map(|(flag, file)| format!("--{flag}={}", secret.path(file))).collect()
}

fn borrowed(flags: &[String]) -> Vec<&str> {
    flags.iter().map(String::as_str).collect()
}

/// How a node answers an empty scan from a caller with this token and this authority.
async fn greeting(link: &Link, token: &str, issued: &Issued) -> Code {
    let secret = secret(token, issued);
    let security = (Security::default().with_token_file(Path::new(&secret.path("token"))))
        .and_then(|security| security.with_authority(Path::new(&secret.path("ca"))));
    let channel = security.unwrap().channel(&format!("127.0.0.1:{}", link.port)).unwrap();
    let answer = NodeClient::new(channel).scan(proto::ScanRequest::default()).await;
    answer.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn the_nodes_token_and_authority_are_replaced_under_traffic_one_pod_after_another() {
    let (old, new) = (Issued::by("old"), Issued::by("new"));
    let secrets = [(); 4].map(|()| secret("old\n", &old));
    let mut deployment = Deployment::empty().await;
    let mut links = Vec::new();
    for secret in &secrets[..2] {
        // Only a new connection or call shows a credential, so the test has to cut the old ones.
        let port = free_port();
        let link = links.push_mut(Link::to(port).await);
        let files =
            [("token-file", "token"), ("node-ca", "ca"), ("tls-cert", "cert"), ("tls-key", "key")];
        let mut flags = flags(secret, &files);
        flags.push(format!("--advertise=127.0.0.1:{}", link.port));
        deployment.add_node_at(port, None, &borrowed(&flags));
    }
    deployment.migrate(&ring_map(2, 1)).await;
    for secret in &secrets[2..] {
        let mut flags = flags(secret, &[("node-token-file", "token"), ("node-ca", "ca")]);
        flags.push("--deadline-ms=60000".to_owned());
        deployment.add_router(&borrowed(&flags)).await;
    }
    let nodes = deployment.nodes.iter().map(|node| &node.daemon);
    let daemons: Vec<_> = nodes.chain(&deployment.routers).map(|it| it.process()).collect();
    let mut workload = Workload::start(&deployment, Positions::FromKey).await;

    let both = format!("{}{}", old.authority, new.authority);
    // Each step, and how many credentials it changes in a node and in a router.
    let steps: [(&[(&str, &str)], _); 3] = [
        (&[("token", "old\nnew\n"), ("ca", &both)], [2, 2]),
        (&[("token", "new\nold\n"), ("cert", &new.certificate), ("key", &new.key)], [2, 1]),
        (&[("token", "new\n"), ("ca", &new.authority)], [2, 2]),
    ];
    for (step, (files, changed)) in steps.into_iter().enumerate() {
        for pods in [[0, 3], [1, 2]] {
            let update = |pod: usize| {
                let secret = &secrets[pod];
                daemons[pod].logs_after(move || secret.update(files), changed[pod / 2], RELOADED)
            };
            join_all(pods.map(update)).await;
            links.iter().for_each(|link| link.set_present(|_| Flow::Cut));
            workload.run_a_while().await;
            if pods[0] == 0 {
                // Nodes that disagree on their Secret copy from each other, in both directions.
                let mut spec = ring_map(2, 1);
                spec["ring"]["vnodes"] = (16 << step).into();
                let moved = &deployment.migrate(&spec).await["lastMigration"]["bytesCopied"];
                assert!(moved.as_u64() > Some(0));
            }
        }
    }
    workload.finish().await;

    for link in &links {
        assert_eq!(greeting(link, "old", &new).await, Code::Unauthenticated);
        assert_eq!(greeting(link, "new", &old).await, Code::Unavailable);
        let let_in = greeting(link, "new", &new).await;
        assert!(![Code::Unauthenticated, Code::Unavailable].contains(&let_in), "{let_in}");
    }
}

#[tokio::test]
async fn a_router_takes_new_credentials_for_its_clients_and_keeps_the_last_good_ones() {
    let (old, new) = (Issued::by("old"), Issued::by("new"));
    let secret = secret("old", &old);
    let trusted = Secret::new(&[("old", &old.authority), ("new", &new.authority)]);
    let mut deployment = Deployment::empty().await;
    deployment.add_node(StoreKind::Folder, &[]).await;
    deployment.migrate(&ring_map(1, 1)).await;
    let flags =
        flags(&secret, &[("token-file", "token"), ("tls-cert", "cert"), ("tls-key", "key")]);
    let router = deployment.add_router(&borrowed(&flags)).await;
    let (port, process) = (router.port, router.process());
    let gets_in = |token: &str, authority: &str| {
        let mut command = Command::new("valkey-cli");
        command.args(["-h", "127.0.0.1", "-p", &port.to_string(), "-a", token, "--tls"]);
        run(command.args(["--cacert", &trusted.path(authority), "PING"]), "").stdout == "PONG\n"
    };
    let root_cert = Some(old.authority.clone().into_bytes());
    let certificates = redis::TlsCertificates { client_tls: None, root_cert };
    let url = format!("rediss://:old@127.0.0.1:{port}");
    let client = redis::Client::build_with_tls(url, certificates).unwrap();
    let early =
        crate::harness::valkey::connect(client.get_connection_info().clone()).await.unwrap();

    let half = &new.certificate[..new.certificate.len() / 2];
    for (files, complaint) in [
        (("token", ""), "1 to 16 lines"),
        (("token", "top secret"), "without spaces"),
        (("cert", half), "cut short"),
        (("cert", &new.certificate), "does not belong to the certificate"),
    ] {
        process.logs_after(|| secret.update(&[files]), 1, complaint).await;
        assert!(gets_in("old", "old"), "after {files:?}");
    }
    assert!(!process.log().contains("top secret"));

    process
        .logs_after(
            || secret.update(&[("token", "old\r\nnew\r\n"), ("key", &new.key)]),
            2,
            RELOADED,
        )
        .await;
    assert!(gets_in("old", "new") && gets_in("new", "new") && !gets_in("new", "old"));
    // Written in place, as outside Kubernetes.
    process.logs_after(|| std::fs::write(secret.path("token"), "new").unwrap(), 1, RELOADED).await;
    assert!(gets_in("new", "new") && !gets_in("old", "new"));
    call::<()>(&early, "SET still connected").await.unwrap();
}
