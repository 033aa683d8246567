//! Reaching a cluster as kubectl does: through proxies, and with plugins for credentials.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;

use kube::config::Kubeconfig;
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{self, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::harness::secret::{Issued, Secret};

/// Only the proxy is ever asked for it, and takes it for the API server on loopback.
const HIDDEN_HOST: &str = "api.cluster.test";

type Variables<'a> = &'a [(&'a str, &'a str)];

/// A copy of the tests' kubeconfig, and a map for it to find.
struct Setup {
    ns: Namespace,
    config: Value,
    folder: TempDir,
}

impl Setup {
    async fn new() -> Self {
        let ns = Namespace::new().await;
        ns.apply(&map(""));
        let config = serde_yaml::from_str(&fs::read_to_string(ns.kubeconfig).unwrap()).unwrap();
        Self { ns, config, folder: TempDir::new().unwrap() }
    }

    fn cluster(&mut self) -> &mut Value {
        &mut self.config["clusters"][0]["cluster"]
    }

    fn port(&self) -> u16 {
        let cluster = Kubeconfig::read_from(self.ns.kubeconfig).unwrap().clusters.remove(0).cluster;
        cluster.unwrap().server.unwrap().rsplit(':').next().unwrap().parse().unwrap()
    }

    /// Runs a command with the copy, and with no proxy variables but these.
    fn run(&self, mut command: Command, variables: Variables) -> Ran {
        let path = self.folder.path().join("kubeconfig");
        fs::write(&path, self.config.to_string()).unwrap();
        for name in ["HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"] {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        command.env("KUBECONFIG", path).env("KUBECACHEDIR", self.folder.path());
        run(command.envs(variables.iter().copied()), "")
    }

    fn status(&self, variables: Variables) -> Ran {
        self.run(self.ns.shardmap(&["status", "m"]), variables)
    }

    fn kubectl(&self, variables: Variables) -> Ran {
        let mut kubectl = Command::new(tools().join("kubectl"));
        kubectl.args(["get", "--raw=/version"]);
        self.run(kubectl, variables)
    }
}

/// Serves each connection to a port on loopback, until the handle is dropped.
async fn serve<F>(each: impl Fn(TcpStream) -> F + Send + 'static) -> (u16, AbortOnDropHandle<()>)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let accepting = tokio::spawn(async move {
        loop {
            let (client, _) = listener.accept().await.unwrap();
            tokio::spawn(each(client));
        }
    });
    (port, AbortOnDropHandle::new(accepting))
}

async fn http_head(stream: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
    Ok(head)
}

/// Answers SOCKS5 or CONNECT, notes what was asked for, and leads to `port` whatever that was.
async fn proxy(client: TcpStream, port: u16, asked: Arc<Mutex<String>>) -> io::Result<()> {
    let mut client = BufReader::new(client);
    if client.fill_buf().await?.first() == Some(&5) {
        let methods = client.read_u16().await? & 0xff;
        client.read_exact(&mut vec![0; methods.into()]).await?;
        client.write_all(&[5, 0]).await?;
        assert_eq!(client.read_u32().await?, 0x0501_0003, "it connects to a name");
        let mut host = vec![0; client.read_u8().await?.into()];
        client.read_exact(&mut host).await?;
        client.read_u16().await?;
        *asked.lock() += &format!("SOCKS {}", String::from_utf8_lossy(&host));
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    } else {
        let head = http_head(&mut client).await?;
        *asked.lock() += &head;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn it_takes_the_proxy_that_kubectl_takes() {
    let mut setup = Setup::new().await;
    let (api, asked) = (setup.port(), Arc::<Mutex<String>>::default());
    let notes = asked.clone();
    let (port, _proxy) = serve(move |client| proxy(client, api, notes.clone())).await;
    let bare = format!("127.0.0.1:{port}");
    let [http, socks, login] =
        ["http://", "socks5://", "http://me:p%40ss@"].map(|it| it.to_owned() + &bare);
    let through = format!("CONNECT {HIDDEN_HOST}:{api}");

    let cases: [(_, &str, Variables, &str); _] = [
        (HIDDEN_HOST, "", &[("HTTPS_PROXY", &http)], &through),
        (
            HIDDEN_HOST,
            "",
            &[("https_proxy", &bare), ("no_proxy", ",other.test,<local>,")],
            &through,
        ),
        (HIDDEN_HOST, "", &[("HTTPS_PROXY", &login)], "Basic bWU6cEBzcw=="),
        (HIDDEN_HOST, "", &[("HTTPS_PROXY", &socks)], "SOCKS api.cluster.test"),
        (HIDDEN_HOST, &socks, &[("HTTPS_PROXY", &http)], "SOCKS api.cluster.test"),
        ("127.0.0.1", &http, &[("NO_PROXY", "*")], "CONNECT 127.0.0.1"),
        ("127.0.0.1", "", &[("HTTPS_PROXY", &http), ("NO_PROXY", "127.0.0.0/8")], ""),
        ("127.0.0.1", "", &[("HTTPS_PROXY", &http)], ""),
    ];
    for (host, proxy_url, variables, expected) in cases {
        setup.cluster()["server"] = json!(format!("https://{host}:{api}"));
        setup.cluster()["tls-server-name"] = json!("127.0.0.1");
        setup.cluster()["proxy-url"] = json!(proxy_url);
        for program in [Setup::kubectl, Setup::status] {
            program(&setup, variables).success();
            let asked = std::mem::take(&mut *asked.lock());
            let is_right = asked.contains(expected) && asked.is_empty() == expected.is_empty();
            assert!(is_right, "{host} with {proxy_url:?} and {variables:?}: {asked:?}");
        }
    }

    setup.cluster()["proxy-url"] = json!(format!("ftp://me:hidden@{bare}"));
    let refusal = setup.status(&[]).failure();
    assert!(refusal.contains("proxy-url") && !refusal.contains("hidden"), "{refusal}");
}

#[tokio::test]
async fn it_runs_a_credential_plugin_that_lies_beside_the_kubeconfig() {
    let mut setup = Setup::new().await;
    let user = &mut setup.config["users"][0]["user"];
    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": user.take()});
    *user = json!({"exec": {
        "apiVersion": version,
        "command": "./plugin",
        "env": [{"name": "ANSWER", "value": credential.to_string()}],
        "interactiveMode": "Never",
    }});
    let plugin = setup.folder.path().join("plugin");
    fs::write(&plugin, "#!/bin/sh\necho \"$ANSWER\"\n").unwrap();
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o755)).unwrap();
    setup.kubectl(&[]).success();
    setup.status(&[]).success();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn it_refreshes_an_oidc_token_that_has_expired() {
    let mut setup = Setup::new().await;
    let Issued { authority, certificate, key } = Issued::by("issuer");
    let files = Secret::new(&[("ca", &authority), ("cert", &certificate), ("key", &key)]);
    let security = shardmap::wire::security::Security::default();
    let security = security.with_identity(files.path("cert").as_ref(), files.path("key").as_ref());
    let acceptor = security.unwrap().acceptor().unwrap().clone();
    let token = setup.config["users"][0]["user"]["token"].take();
    let (port, _issuer) = serve(move |client| {
        let (acceptor, token) = (acceptor.clone(), token.clone());
        async move {
            // One answer does for discovery and for the refresh.
            let endpoint = format!("https://{}/token", client.local_addr()?);
            let body = json!({"token_endpoint": endpoint, "id_token": token}).to_string();
            let mut client = BufReader::new(acceptor.accept(client).await?);
            http_head(&mut client).await?;
            let head = format!("Connection: close\r\nContent-Length: {}", body.len());
            client.write_all(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n{body}").as_bytes()).await?;
            client.flush().await?;
            client.read_to_end(&mut Vec::new()).await.map(drop)
        }
    })
    .await;

    setup.config["users"][0]["user"] = json!({"auth-provider": {"name": "oidc", "config": {
        "idp-issuer-url": format!("https://127.0.0.1:{port}"),
        "client-id": "kubectl",
        "client-secret": "public",
        "refresh-token": "again",
        // Its claims are {"exp":1}.
        "id-token": "e30.eyJleHAiOjF9.e30",
    }}});
    setup.status(&[("SSL_CERT_FILE", &files.path("ca"))]).success();
}
