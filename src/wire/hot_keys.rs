//! The names of a node's hot keys, which only those who may read its records can ask for.

use std::time::Duration;

use super::{
    proto::{HotKey, HotKeysRequest, meter_client::MeterClient},
    security::Security,
    within,
};
use crate::engine::usage::NamedKey;

const DEADLINE: Duration = Duration::from_secs(5);

/// Those of the node at `host:port`, or why it did not tell.
#[doc(hidden)]
pub async fn hot_keys(security: &Security, address: &str) -> Result<Vec<NamedKey>, String> {
    let mut client =
        MeterClient::new(security.channel(address).map_err(|error| error.to_string())?);
    let reply = within(DEADLINE, client.hot_keys(HotKeysRequest {})).await?;
    Ok(reply.keys.into_iter().map(Into::into).collect())
}

impl From<NamedKey> for HotKey {
    fn from(NamedKey { key, position, requests_per_second }: NamedKey) -> Self {
        Self { key: key.into(), position, requests_per_second }
    }
}

impl From<HotKey> for NamedKey {
    fn from(HotKey { key, position, requests_per_second }: HotKey) -> Self {
        Self { key: key.into(), position, requests_per_second }
    }
}
