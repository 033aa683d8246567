//! Where keys go. No target gives up a value that a client has written.

use anyhow::Result;
use bytes::Bytes;
use shardmap::engine::export::{Frame, Item};

use super::{
    file::Writer,
    server::{Clock, Server},
    source::{RECORDS_AT_ONCE, strings},
};

/// Two readings of one TTL differ by the time that they took.
const EXPIRY_SLACK_MS: u64 = 5000;

pub enum Target {
    Router(Server, Clock),
    Valkey(Server, Clock),
    File(Writer),
}

/// What has become of a key.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Stored,
    /// The target has its own value, or has deleted the key.
    Kept,
    Expired,
}

impl Target {
    pub async fn put(&mut self, items: &[Item]) -> Result<Vec<Verdict>> {
        match self {
            Self::Router(router, clock) => import(router, items, *clock).await,
            Self::Valkey(server, clock) => set_if_absent(server, items, *clock).await,
            Self::File(writer) => {
                items.iter().try_for_each(|item| writer.write(&Frame::Item(item.clone())))?;
                Ok(vec![Verdict::Stored; items.len()])
            }
        }
    }

    /// How many bytes of a file are sure to be on the disk.
    pub fn sync(&mut self) -> Result<u64> {
        if let Self::File(writer) = self { writer.sync() } else { Ok(0) }
    }
}

/// Whether a target that has `found` has the item, or has just let it expire.
pub fn is_alike(item: &Item, found: Option<&Item>, clock: Clock) -> bool {
    let Some(found) = found else {
        return item.expires_at.is_some_and(|at| at < clock.now() + EXPIRY_SLACK_MS);
    };
    found.value == item.value
        && match (item.expires_at, found.expires_at) {
            (Some(one), Some(other)) => one.abs_diff(other) < EXPIRY_SLACK_MS,
            (one, other) => one == other,
        }
}

pub async fn import(router: &Server, items: &[Item], clock: Clock) -> Result<Vec<Verdict>> {
    let (mut commands, now) = (redis::pipe(), clock.now());
    let is_live = |item: &&Item| item.expires_at.is_none_or(|at| now < at);
    for Item { key, value, expires_at, position } in items.iter().filter(is_live) {
        commands.cmd("SHARDMAP.IMPORT").arg(&key[..]).arg(&value[..]);
        commands.arg(expires_at.map(|at| ("PXAT", at))).arg(position.map(|at| ("AT", at)));
    }
    let mut replies = router.call_all(commands).await?.into_iter();
    let verdict = |item: &Item| match is_live(&item).then(|| replies.next()).flatten() {
        None => Ok(Verdict::Expired),
        Some(reply) => {
            Ok(if router.read(&item.key, reply)? { Verdict::Stored } else { Verdict::Kept })
        }
    };
    items.iter().map(verdict).collect()
}

/// It sends only what a proxy passes on. A key that is there already and alike counts as stored.
async fn set_if_absent(server: &Server, items: &[Item], clock: Clock) -> Result<Vec<Verdict>> {
    let (mut commands, now) = (redis::pipe(), clock.now());
    for Item { key, value, expires_at, .. } in items {
        let ttl = expires_at.map(|at| ("PX", at.saturating_sub(now).clamp(1, u64::MAX / 4)));
        commands.cmd("SET").arg(&key[..]).arg(&value[..]).arg("NX").arg(ttl);
    }
    let (mut verdicts, mut taken) = (vec![Verdict::Stored; items.len()], Vec::new());
    for (at, reply) in server.call_all(commands).await?.into_iter().enumerate() {
        taken.extend(server.read::<Option<String>>(&items[at].key, reply)?.is_none().then_some(at));
    }
    for taken in taken.chunks(RECORDS_AT_ONCE) {
        let keys: Vec<Bytes> = taken.iter().map(|&at| items[at].key.clone()).collect();
        for (&at, found) in taken.iter().zip(strings(server, &keys, clock).await?) {
            if !is_alike(&items[at], found.as_ref(), clock) {
                verdicts[at] = Verdict::Kept;
            }
        }
    }
    Ok(verdicts)
}
