//! Finds stores that lie on the server under other names, as after a dump was restored for staging.

use bytes::Bytes;
use redis::{FromRedisValue, aio::MultiplexedConnection};

use super::{failure::Failure, keys::Keys};
use crate::node::store::UnusedStore;

const KEYS_PER_SCAN: usize = 10_000;
/// More than a person would choose from.
const MAX_STORES: usize = 100;

/// The other stores that have records and no running node. Where some were a node's of the same
/// name, only those.
pub async fn unused(
    connection: &MultiplexedConnection,
    own: &Keys,
    run_id: &str,
) -> Result<Vec<UnusedStore>, Failure> {
    let (mut found, mut cursor) = (Vec::new(), 0_u64);
    loop {
        let mut scan = redis::cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(Keys::of("*").slots).arg("COUNT").arg(KEYS_PER_SCAN);
        let (next, names): (u64, Vec<Vec<u8>>) =
            unless_forbidden(&scan, connection).await?.unwrap_or_default();
        let owners = names.iter().filter_map(|name| Keys::owner(str::from_utf8(name).ok()?));
        for owner in owners.filter(|&owner| Keys::of(owner).slots != own.slots) {
            let is_known = found.iter().any(|store: &UnusedStore| store.owner == owner);
            if !is_known && found.len() < MAX_STORES && is_unused(connection, owner, run_id).await?
            {
                found.push(UnusedStore { owner: owner.to_owned(), state: None });
            }
        }
        cursor = next;
        if cursor == 0 {
            break;
        }
    }

    let node = |owner: &str| owner.splitn(3, '/').last().map(str::to_owned);
    let own_node = Keys::owner(&own.slots).and_then(node);
    if found.iter().any(|store| node(&store.owner) == own_node) {
        found.retain(|store| node(&store.owner) == own_node);
    }
    found.sort_unstable_by(|one, other| one.owner.cmp(&other.owner));
    if let [only] = &mut found[..] {
        let read = redis::Cmd::hmget(Keys::of(&only.owner).slots, &["state", "former-state"]);
        let states: Vec<Option<Bytes>> = read.query_async(&mut connection.clone()).await?;
        only.state = states.into_iter().flatten().next();
    }
    Ok(found)
}

/// A node that runs has claimed its store since the server started, and is still connected.
async fn is_unused(
    connection: &MultiplexedConnection,
    owner: &str,
    run_id: &str,
) -> Result<bool, Failure> {
    let keys = Keys::of(owner);
    let count = async |set| unless_forbidden::<u64>(&redis::Cmd::zcard(set), connection).await;
    let sizes = (count(&keys.loose).await?, count(&keys.packs).await?);
    let claim = redis::Cmd::hmget(&keys.slots, &["format", "run", "client"]);
    let claim: Option<[Option<String>; 3]> = unless_forbidden(&claim, connection).await?;
    let ((Some(loose), Some(packs)), Some([Some(format), run, client])) = (sizes, claim) else {
        return Ok(false);
    };
    // An empty set has its mark. Without that it was deleted, and the hash may have records.
    if loose == 1 && (packs == 1 || format.as_bytes() == [1]) {
        return Ok(false);
    }
    if run.as_deref() != Some(run_id) {
        return Ok(true);
    }
    let Some(client) = client.filter(|client| client != "0") else { return Ok(false) };
    let list = unless_forbidden::<String>(
        redis::cmd("CLIENT").arg("LIST").arg("ID").arg(client),
        connection,
    )
    .await?;
    Ok(list.is_some_and(|list| list.is_empty()))
}

/// Hosted servers and narrow ACLs forbid some commands, and then nothing is known.
pub async fn unless_forbidden<T: FromRedisValue>(
    command: &redis::Cmd,
    connection: &MultiplexedConnection,
) -> Result<Option<T>, Failure> {
    match command.query_async(&mut connection.clone()).await {
        Err(refusal) if matches!(refusal.code(), Some("ERR" | "NOPERM" | "WRONGTYPE")) => Ok(None),
        answer => Ok(Some(answer?)),
    }
}
