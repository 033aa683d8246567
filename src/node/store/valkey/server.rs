//! What a server says of itself: which run it is in, and whether it can have lost a write.

use std::collections::HashMap;

use redis::{InfoDict, aio::MultiplexedConnection};

use super::{failure::Failure, neighbours::unless_forbidden};
use crate::node::store::{Error, random_id};

pub struct Server {
    pub run_id: String,
    pub syncs_every_write: bool,
    /// What it has received as a replica in this run. A promoted replica may lack the last writes,
    /// whatever it does with its own disk.
    pub replicated_bytes: u64,
    pub was_replica: bool,
    /// This connection's number, or 0 if the server does not say.
    pub client_id: u64,
    evicts_any_key: bool,
}

impl Server {
    pub async fn read(connection: &MultiplexedConnection) -> Result<Self, Failure> {
        let info: InfoDict = redis::cmd("INFO").query_async(&mut connection.clone()).await?;
        let field = |name| info.get::<String>(name).unwrap_or_default();
        let wanted =
            [("appendonly", "yes"), ("appendfsync", "always"), ("no-appendfsync-on-rewrite", "no")];
        let config =
            unless_forbidden(redis::cmd("CONFIG").arg("GET").arg("*append*"), connection).await?;
        let config: HashMap<String, String> = config.unwrap_or_default();
        let client_id = unless_forbidden(redis::cmd("CLIENT").arg("ID"), connection).await?;
        let replicated_bytes = info.get("total_net_repl_input_bytes").unwrap_or(0);
        Ok(Self {
            // A server that does not name its run has always just restarted.
            run_id: info.get("run_id").unwrap_or_else(random_id),
            syncs_every_write: (wanted.iter())
                .all(|(name, value)| config.get(*name).is_some_and(|set| set == value)),
            replicated_bytes,
            // The offset is forgotten along with the replication backlog.
            was_replica: replicated_bytes > 0 || field("second_repl_offset") != "-1",
            client_id: client_id.unwrap_or(0),
            evicts_any_key: field("maxmemory_policy").starts_with("allkeys")
                && field("maxmemory") != "0",
        })
    }

    pub fn check_keeps_keys(&self) -> Result<(), Error> {
        if self.evicts_any_key {
            let advice = "the server may evict any key; set its maxmemory-policy to noeviction";
            return Err(Error::Unsuitable(advice.into()));
        }
        Ok(())
    }
}

/// What is left of `maxmemory`, if that is set.
pub async fn room(connection: &MultiplexedConnection) -> Result<Option<u64>, Failure> {
    let info: InfoDict =
        redis::cmd("INFO").arg("memory").query_async(&mut connection.clone()).await?;
    let limit = info.get::<u64>("maxmemory").filter(|&limit| limit > 0);
    Ok(limit.map(|limit| limit.saturating_sub(info.get("used_memory").unwrap_or(0))))
}
