//! The HTTP client of a service's hooks. `proto/agent.openapi.yaml` has the contract.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::range::{Range, ranges};
use crate::engine::protocol::agent::{Call, Hook};

/// No more of an answer is read.
const MAX_ANSWER_BYTES: usize = 16 << 10;
const SHOWN_CHARS: usize = 300;

/// The hooks of one service.
#[derive(Clone)]
pub struct Hooks {
    url: String,
    deadline: Duration,
    client: Client<HttpConnector, Full<Bytes>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Body<'a> {
    node: &'a str,
    sequence: u64,
    ranges: Vec<Range>,
    shards: &'a [String],
    peer: Option<Peer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_bytes_per_second: Option<u64>,
}

#[derive(Clone, Serialize)]
pub(super) struct Peer {
    pub(super) name: String,
    pub(super) address: Option<String>,
}

impl<'a> Body<'a> {
    pub(super) fn new(node: &'a str, sequence: u64, call: &'a Call, peer: Option<Peer>) -> Self {
        let (ranges, shards) = (ranges(&call.ranges), &call.shards);
        Self { node, sequence, ranges, shards, peer, max_bytes_per_second: None }
    }
}

/// The body of a 202, and perhaps of a 200.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Progress {
    pub(super) bytes_done: u64,
    #[serde(default)]
    pub(super) bytes_total: u64,
}

pub(super) struct Answer {
    pub(super) status: StatusCode,
    pub(super) body: Vec<u8>,
}

impl Answer {
    pub(super) fn progress(&self) -> serde_json::Result<Progress> {
        serde_json::from_slice(&self.body)
    }

    /// The sequence that the service has seen, if it refuses the call as late.
    pub(super) fn seen_sequence(&self) -> Option<u64> {
        let body: serde_json::Value = serde_json::from_slice(&self.body).ok()?;
        body.get("sequence")?.as_u64().filter(|_| self.status == StatusCode::CONFLICT)
    }

    /// Its status and the start of its text, on one line that cannot drive a terminal.
    pub(super) fn describe(&self) -> String {
        let text = String::from_utf8_lossy(&self.body).replace(char::is_control, " ");
        let text: String = text.split_whitespace().join(" ").chars().take(SHOWN_CHARS).collect();
        let separator = if text.is_empty() { "" } else { ": " };
        format!("answered {}{separator}{text}", self.status.as_u16())
    }
}

impl Hooks {
    /// The hooks are `URL/copy` and so on. Each call may take `deadline`.
    pub fn new(url: &str, deadline: Duration) -> Result<Self> {
        let url = url.trim_end_matches('/');
        ensure!(
            Self::parse(url)?.query().is_none(),
            "a hook's name follows it, so leave out the ?"
        );
        // Calls are rare, and a kept connection would fail the first one after a restart.
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http();
        Ok(Self { url: url.to_owned(), deadline, client })
    }

    /// A URL that this client can call.
    pub fn parse(url: &str) -> Result<Uri> {
        const FORM: &str = "write http://HOST:PORT/PATH, with no TLS, login or #";
        let uri: Uri = url.parse().context(FORM)?;
        ensure!(uri.scheme_str() == Some("http") && !url.contains(['#', '@']), FORM);
        Ok(uri)
    }

    pub(super) async fn call(&self, hook: Hook, body: &Body<'_>) -> Result<Answer> {
        let request = Request::post(format!("{}/{hook}", self.url))
            .header(header::CONTENT_TYPE, "application/json")
            .body(serde_json::to_vec(body)?.into());
        self.send(request?).await
    }

    pub(super) async fn get(&self, url: &Uri) -> Result<Answer> {
        self.send(Request::get(url).body(Full::default())?).await
    }

    async fn send(&self, request: Request<Full<Bytes>>) -> Result<Answer> {
        let exchange = async {
            let (head, mut frames) = self.client.request(request).await?.into_parts();
            let mut body = Vec::new();
            while body.len() < MAX_ANSWER_BYTES
                && let Some(frame) = frames.frame().await
            {
                body.extend(frame?.into_data().unwrap_or_default());
            }
            anyhow::Ok(Answer { status: head.status, body })
        };
        match timeout(self.deadline, exchange).await {
            Ok(answer) => {
                answer.map_err(|it| anyhow::anyhow!("gave no answer: {}", it.root_cause()))
            }
            Err(_) => {
                anyhow::bail!("gave no answer in {:?}: a long hook must answer 202", self.deadline)
            }
        }
    }
}
