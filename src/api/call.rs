//! Calls to the API server: each has a deadline, and no large answer is parsed on an async worker.

use std::time::Duration;

use kube::client::Body;
use kube::{Client, Error, Result};
use serde::de::DeserializeOwned;
use tokio::{task::spawn_blocking, time::timeout};

/// Less than this is parsed in about the time that it takes to hand it to another thread.
const LARGE_BYTES: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
#[error("no answer from the API server within {0:?}")]
struct Unanswered(Duration);

pub(crate) async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    timeout(deadline, call).await.map_err(|_| Error::Service(Unanswered(deadline).into()))?
}

pub(super) fn is_unanswered(error: &Error) -> bool {
    matches!(error, Error::Service(cause) if cause.is::<Unanswered>())
}

/// A client whose every call fails unless all of its answer comes in time. So it cannot watch.
pub(crate) fn with_deadline(client: &Client, deadline: Duration) -> Client {
    let inner = client.clone();
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let inner = inner.clone();
        within(deadline, async move {
            let (head, body) = inner.send(request).await?.into_parts();
            Ok(http::Response::from_parts(head, Body::from(body.collect_bytes().await?)))
        })
    });
    Client::new(service, client.default_namespace())
}

pub(crate) async fn parse<T: DeserializeOwned + Send + 'static>(json: Vec<u8>) -> Result<T> {
    let is_large = json.len() > LARGE_BYTES;
    let parse = move || serde_json::from_slice(&json).map_err(Error::SerdeError);
    match is_large {
        true => spawn_blocking(parse).await.map_err(|error| Error::Service(error.into()))?,
        false => parse(),
    }
}
