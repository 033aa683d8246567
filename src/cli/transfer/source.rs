//! Where keys come from.

use std::collections::{HashSet, VecDeque};

use anyhow::{Context, Result};
use bytes::Bytes;
use itertools::Itertools;
use shardmap::engine::{
    export::Item,
    record::{MAX_KEY_BYTES, MAX_VALUE_BYTES},
};

use super::{
    file::Reader,
    progress::Portion,
    server::{Clock, Server},
};
use crate::cli::output;

/// A router does not tell the sizes of its values first, so only so many are asked for at once.
pub const RECORDS_AT_ONCE: usize = 32;

pub enum Source {
    File(Reader),
    Server(Scan),
}

/// The keys of a server. It has every one that stays throughout, and may have one twice.
pub struct Scan {
    server: Server,
    kind: Kind,
    /// What its cursors are valid for.
    identity: String,
    /// None after the last page.
    cursor: Option<String>,
    /// Of the keys that were listed and not read yet, each with the size of its value if that is known.
    listed: VecDeque<(Bytes, usize)>,
}

enum Kind {
    Router { is_hashed: bool },
    Valkey { keys: u64, clock: Clock },
}

#[derive(Default)]
pub struct Page {
    pub items: Vec<Item>,
    /// With the type of each.
    pub other_types: Vec<(Bytes, String)>,
    pub oversized: Vec<Bytes>,
}

impl Source {
    /// Changes when its bookmarks stop being valid.
    pub fn identity(&self) -> Result<String> {
        match self {
            Self::File(reader) => reader.identity(),
            Self::Server(scan) => Ok(format!("{} {}", scan.server, scan.identity)),
        }
    }

    /// Goes to a bookmark, or to the start.
    pub fn rewind(&mut self, bookmark: Option<String>) -> Result<()> {
        match self {
            Self::File(reader) => reader.seek(bookmark.map(|it| it.parse()).transpose()?)?,
            Self::Server(scan) => scan.cursor = bookmark.or(Some("0".into())),
        }
        Ok(())
    }

    /// Where it is, if it can come back there.
    pub fn bookmark(&self) -> Option<String> {
        match self {
            Self::File(reader) => Some(reader.offset.to_string()),
            Self::Server(scan) => scan.cursor.clone().filter(|_| scan.listed.is_empty()),
        }
    }

    /// How many keys it has, as far as that is known after it has given so many.
    pub fn estimate(&self, given: u64) -> Option<u64> {
        match self {
            Self::File(reader) => Some(reader.keys),
            Self::Server(Scan { kind: Kind::Valkey { keys, .. }, .. }) => Some(*keys),
            Self::Server(Scan { kind: Kind::Router { is_hashed }, cursor, .. }) => {
                let position: u32 = cursor.as_ref().filter(|_| *is_hashed)?.parse().ok()?;
                (given << 32).checked_div(position.into())
            }
        }
    }

    pub async fn next(&mut self, portion: Portion) -> Result<Option<Page>> {
        let mut page = Page::default();
        match self {
            Self::File(reader) => {
                let mut bytes = 0;
                while page.items.len() < portion.keys && bytes < portion.bytes {
                    let Some(item) = reader.next()? else { break };
                    bytes += item.key.len() + item.value.len();
                    page.items.push(item);
                }
                Ok((!page.items.is_empty()).then_some(page))
            }
            Self::Server(Scan { cursor: None, listed, .. }) if listed.is_empty() => Ok(None),
            Self::Server(scan) => scan.read(portion, &mut page).await.map(|()| Some(page)),
        }
    }
}

impl Scan {
    pub async fn of(server: Server, clock: Clock) -> Result<Self> {
        let hint = "a source must answer INFO and SCAN, so name each server that is behind a proxy";
        // A proxy answers this, so any error is about something else.
        server.call::<()>(&redis::cmd("PING")).await?;
        let info = server.info().await.context(hint)?;
        let (kind, identity) = match info.get::<String>("shardmap_placement") {
            Some(placement) => {
                let is_hashed = matches!(&*placement, "Ring" | "HashRange");
                (Kind::Router { is_hashed }, info.get("shardmap_uid"))
            }
            None => {
                let is_other = |name: &&String| {
                    name.strip_prefix("db")
                        .and_then(|it| it.parse().ok())
                        .is_some_and(|it: i64| it != server.database)
                };
                for database in info.keys().filter(is_other).sorted() {
                    output::note(&format!(
                        "{server} has keys in {database} too, which stay behind."
                    ));
                }
                let keys = server.call(&redis::cmd("DBSIZE")).await?;
                // A server that restarts orders its keys anew.
                (Kind::Valkey { keys, clock }, info.get("run_id"))
            }
        };
        let (identity, cursor) = (identity.unwrap_or_default(), Some("0".into()));
        Ok(Self { server, kind, identity, cursor, listed: VecDeque::new() })
    }

    /// Those of the keys that it does not have, or not as strings that a map can hold.
    pub async fn lacking(&self, mut keys: Vec<Bytes>) -> Result<Vec<Bytes>> {
        let fitting = self.measure(keys.clone(), &mut Page::default()).await?;
        let fitting: HashSet<_> = fitting.into_iter().map(|(key, _)| key).collect();
        keys.retain(|key| !fitting.contains(key));
        Ok(keys)
    }

    /// The next keys, with no values. None at the end.
    pub async fn list(&mut self, count: usize) -> Result<Option<Vec<Bytes>>> {
        let Some(cursor) = &self.cursor else { return Ok(None) };
        let scan = redis::cmd("SCAN").arg(cursor).arg("COUNT").arg(count).take();
        let (next, keys): (String, Vec<Vec<u8>>) = self.server.call(&scan).await?;
        self.cursor = Some(next).filter(|next| next != "0");
        Ok(Some(keys.into_iter().map_into().collect()))
    }

    async fn read(&mut self, portion: Portion, page: &mut Page) -> Result<()> {
        if self.listed.is_empty() {
            let keys = self.list(portion.keys).await?.unwrap_or_default();
            match self.kind {
                Kind::Router { .. } => self.listed.extend(keys.into_iter().map(|key| (key, 0))),
                Kind::Valkey { .. } => self.listed = self.measure(keys, page).await?.into(),
            }
        }
        let (mut keys, mut bytes) = (Vec::new(), 0);
        let most = if let Kind::Router { .. } = self.kind { RECORDS_AT_ONCE } else { usize::MAX };
        while let Some((key, size)) = self
            .listed
            .pop_front_if(|_| keys.len() < portion.keys.min(most) && bytes < portion.bytes)
        {
            bytes += key.len() + size;
            keys.push(key);
        }
        let found = match self.kind {
            Kind::Router { .. } => records(&self.server, &keys).await?,
            Kind::Valkey { clock, .. } => strings(&self.server, &keys, clock).await?,
        };
        // A value may have grown since it was measured.
        let (items, grown): (_, Vec<_>) =
            found.into_iter().flatten().partition(|item| item.value.len() <= MAX_VALUE_BYTES);
        page.items = items;
        page.oversized.extend(grown.into_iter().map(|item| item.key));
        Ok(())
    }

    /// The keys that a map can hold, with the sizes of their values. The others go into `page`.
    async fn measure(&self, keys: Vec<Bytes>, page: &mut Page) -> Result<Vec<(Bytes, usize)>> {
        let (mut commands, mut fitting) = (redis::pipe(), Vec::new());
        for key in &keys {
            commands.cmd("TYPE").arg(&key[..]).cmd("STRLEN").arg(&key[..]);
        }
        let replies = self.server.call_all(commands).await?.into_iter().tuples();
        for (key, (kind, size)) in keys.into_iter().zip(replies) {
            match self.server.read::<String>(&key, kind)? {
                gone if gone == "none" => {}
                other if other != "string" => page.other_types.push((key, other)),
                _ => match self.server.read(&key, size)? {
                    size @ ..=MAX_VALUE_BYTES if key.len() <= MAX_KEY_BYTES => {
                        fitting.push((key, size));
                    }
                    _ => page.oversized.push(key),
                },
            }
        }
        Ok(fitting)
    }
}

impl Page {
    pub fn keys(&self) -> usize {
        self.items.len() + self.other_types.len() + self.oversized.len()
    }

    pub fn bytes(&self) -> usize {
        self.items.iter().map(|item| item.key.len() + item.value.len()).sum()
    }
}

/// What a router has of each key.
pub async fn records(router: &Server, keys: &[Bytes]) -> Result<Vec<Option<Item>>> {
    let mut commands = redis::pipe();
    keys.iter().for_each(|key| _ = commands.cmd("SHARDMAP.RECORD").arg(&key[..]));
    let item = |(key, reply): (&Bytes, _)| {
        let record: Option<(Vec<u8>, _, _)> = router.read(key, reply)?;
        Ok(record.map(|(value, expires_at, position)| Item {
            key: key.clone(),
            value: value.into(),
            expires_at,
            position,
        }))
    };
    keys.iter().zip(router.call_all(commands).await?).map(item).collect()
}

/// What Valkey or Redis has of each key.
pub async fn strings(server: &Server, keys: &[Bytes], clock: Clock) -> Result<Vec<Option<Item>>> {
    let mut commands = redis::pipe();
    keys.iter().for_each(|key| _ = commands.get(&key[..]).pttl(&key[..]));
    let (replies, now) = (server.call_all(commands).await?, clock.now());
    let item = |(key, (value, ttl)): (&Bytes, _)| {
        let (value, ttl): (Option<Vec<u8>>, i64) =
            (server.read(key, value)?, server.read(key, ttl)?);
        let expires_at = (ttl >= 0).then(|| ttl.saturating_add_unsigned(now).cast_unsigned());
        let value = value.filter(|_| ttl != -2).map(Bytes::from);
        Ok(value.map(|value| Item { key: key.clone(), value, expires_at, position: None }))
    };
    keys.iter().zip(replies.into_iter().tuples()).map(item).collect()
}
