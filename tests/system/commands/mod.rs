//! The Redis commands of a router, beside a real Valkey.

mod limits;
mod parity;
mod scans;
mod transactions;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{FromRedisValue, Value};
use serde_json::json;

use crate::harness::deployment::{Deployment, StoreKind, ring};
use crate::traffic::{call, call_all};

pub fn replicated_ring(nodes: impl IntoIterator<Item = usize>) -> serde_json::Value {
    json!({"placement": "Ring", "ring": ring(nodes, 2), "replication": {}})
}

/// A ring with two replicas and primaries.
pub async fn replicated(kind: StoreKind, nodes: usize) -> Deployment {
    let deployment = Deployment::start(kind, nodes, &replicated_ring(0..nodes)).await;
    deployment.in_sync().await;
    deployment
}

/// The reply, even if it is an error or has one.
pub async fn send(client: &MultiplexedConnection, words: &[impl AsRef<[u8]>]) -> Value {
    let mut command = redis::Cmd::new();
    words.iter().for_each(|word| _ = command.arg(word.as_ref()));
    client.clone().req_packed_command(&command).await.unwrap()
}

/// The reply as text, with an array in brackets.
async fn text(client: &MultiplexedConnection, words: &[&str]) -> String {
    fn show(reply: Value) -> String {
        match reply {
            Value::Nil => "nil".into(),
            Value::ServerError(error) => {
                format!("{} {}", error.code(), error.details().unwrap_or_default())
            }
            Value::Array(items) => {
                format!("[{}]", Vec::from_iter(items.into_iter().map(show)).join(" "))
            }
            other => String::from_redis_value(other).unwrap(),
        }
    }
    show(send(client, words).await)
}

/// Sends each line, and checks that its reply begins as given.
async fn expect(client: &MultiplexedConnection, lines: &[(&str, &str)]) {
    for (line, start) in lines {
        let reply = text(client, &Vec::from_iter(line.split(' '))).await;
        assert!(reply.starts_with(start), "{line}: {reply:.300}");
    }
}
