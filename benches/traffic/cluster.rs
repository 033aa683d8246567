//! A Valkey Cluster with replicas, and with its default timeouts.

use std::process::Command;

use crate::harness::{eventually, free_port, run, valkey::Valkey};

/// The fewest that can elect a successor.
const PRIMARIES: usize = 3;
/// A tag of the first primary's slots, so that the clients need not know where keys go.
pub const TAG: &str = "{b}";

/// The servers, of which the first is the primary of [`TAG`], and the ports of those that have it.
pub async fn start(copies: usize) -> (Vec<Valkey>, Vec<u16>) {
    let mut servers = Vec::new();
    for _ in 0..PRIMARIES * copies {
        let bus = free_port().to_string();
        servers.push(Valkey::start(&["--cluster-enabled", "yes", "--cluster-port", &bus]).await);
    }
    let mut create = Command::new("valkey-cli");
    create
        .args(["--cluster", "create"])
        .args(servers.iter().map(|it| format!("127.0.0.1:{}", it.port)));
    run(create.args(["--cluster-yes", "--cluster-replicas", &(copies - 1).to_string()]), "")
        .success();

    let ports = eventually("the replicas to be up", async || {
        let info: String = servers[0].call(&["INFO", "replication"]).await;
        let online = info.lines().filter(|line| line.contains("state=online"));
        let ports = online.map(|line| line.split_once("port=")?.1.split(',').next()?.parse().ok());
        let ports: Vec<u16> =
            [Some(servers[0].port)].into_iter().chain(ports).collect::<Option<_>>()?;
        (ports.len() == copies).then_some(ports)
    })
    .await;
    for server in &servers {
        let is_up = async || {
            server.call::<String>(&["CLUSTER", "INFO"]).await.contains("state:ok").then_some(())
        };
        eventually("the cluster to agree", is_up).await;
    }
    servers[0].call::<()>(&["SET", TAG, "1"]).await;
    (servers, ports)
}
