//! A real node on a store that computes its records, since no machine here could hold five billion.
//!
//! Key `n` lies in shard `n % SHARDS`, and each position has one key. The store only keeps which
//! positions it holds. It takes a copy if every record is right and none is left out.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;
use shardmap::engine::record::{Record, Version};
use shardmap::engine::{Span, SpanSet};
use shardmap::node::store::{Error, Opened, PAGE_RECORDS, Records, Store, async_trait};
use shardmap::node::{self, Config};
use tokio_util::sync::CancellationToken;

use crate::harness::deployment::MAP;
use crate::load::VALUE;

pub const SHARDS: i64 = 100;
const KEY_BYTES: usize = 16;
const VERSION: Version = Version { time: 1, writer: 0 };

/// All that a node is started with.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Settings {
    pub namespace: String,
    pub name: String,
    pub keys_each: i64,
    pub shards: Vec<i64>,
    pub state_file: PathBuf,
}

struct Computed {
    settings: Settings,
    held: Mutex<SpanSet>,
}

/// The positions of a shard.
pub fn span(shard: i64, keys_each: i64) -> Span {
    Span::new(shard * keys_each, (shard + 1) * keys_each - 1)
}

pub async fn run_node(settings: Settings) -> anyhow::Result<()> {
    let mut cluster = kube::Config::infer().await?;
    cluster.default_namespace.clone_from(&settings.namespace);
    let config = Config::new(MAP, &settings.name, "127.0.0.1:0".parse()?);
    let held = settings.shards.iter().map(|&shard| span(shard, settings.keys_each)).collect();
    let store = Arc::new(Computed { settings, held: Mutex::new(held) });
    Ok(node::run(config, cluster.try_into()?, store, CancellationToken::new()).await?)
}

impl Computed {
    fn record(position: i64, key: Bytes) -> Record {
        Record { position, key, version: VERSION, value: Some(VALUE.into()), expires_at: None }
    }

    fn position(&self, key: &[u8]) -> Option<i64> {
        let n: i64 = str::from_utf8(key.strip_prefix(b"key:")?).ok()?.parse().ok()?;
        let keys_each = self.settings.keys_each;
        (n / SHARDS < keys_each).then(|| n % SHARDS * keys_each + n / SHARDS)
    }

    /// The keys at positions of one shard. Formatting each would take most of a filter's build.
    fn keys(&self, Span { start, end }: Span) -> Vec<(i64, Bytes)> {
        let keys_each = self.settings.keys_each;
        let mut key = crate::load::key((start % keys_each * SHARDS + start / keys_each) as usize)
            .into_bytes();
        let mut all = Vec::with_capacity(PAGE_RECORDS * KEY_BYTES);
        for _ in start..=end {
            all.extend_from_slice(&key[..KEY_BYTES]);
            // Adds a hundred.
            for digit in key.iter_mut().rev().skip(2) {
                *digit = if *digit == b'9' { b'0' } else { *digit + 1 };
                if *digit != b'0' {
                    break;
                }
            }
        }
        let mut all = Bytes::from(all);
        (start..=end).map(|position| (position, all.split_to(KEY_BYTES))).collect()
    }

    async fn page(
        &self,
        span: Span,
        after: Option<(i64, Bytes)>,
        count: usize,
    ) -> Vec<(i64, Bytes)> {
        let start = after.map_or(span.start, |(position, _)| span.start.max(position + 1));
        let rest = (start <= span.end).then(|| Span::new(start, span.end));
        let Some(held) = rest.and_then(|rest| self.held.lock().within(rest).next()) else {
            return Vec::new();
        };
        // A real store has its caller wait now and then, which lets the node do its other work.
        if held.start / PAGE_RECORDS as i64 % 64 == 0 {
            tokio::task::yield_now().await;
        }
        let shard = self::span(held.start / self.settings.keys_each, self.settings.keys_each);
        self.keys(Span::new(held.start, held.end.min(shard.end).min(held.start + count as i64 - 1)))
    }
}

#[async_trait]
impl Store for Computed {
    async fn open(&self) -> Result<Opened, Error> {
        let state = std::fs::read(&self.settings.state_file).ok().map(Bytes::from);
        Ok(Opened { store_id: self.settings.name.clone(), state })
    }

    async fn save_state(&self, state: Bytes) -> Result<(), Error> {
        let (file, draft) =
            (&self.settings.state_file, self.settings.state_file.with_extension("new"));
        std::fs::write(&draft, state)
            .and_then(|()| std::fs::rename(draft, file))
            .map_err(Error::failed)
    }

    async fn get(&self, keys: &[Bytes]) -> Result<Vec<Records>, Error> {
        let held = self.held.lock();
        let records_of = |key: &Bytes| {
            let position = self.position(key).filter(|&position| held.contains(position));
            position.map(|position| Self::record(position, key.clone())).into_iter().collect()
        };
        Ok(keys.iter().map(records_of).collect())
    }

    async fn put(&self, records: Vec<Record>) -> Result<Vec<Version>, Error> {
        let is_right = |it: &Record| {
            self.position(&it.key).is_some_and(|at| *it == Self::record(at, it.key.clone()))
        };
        assert!(records.iter().all(is_right), "a copy has a wrong record");
        let mut held = self.held.lock();
        for run in records.chunk_by(|one, next| one.position + 1 == next.position) {
            let (start, end) = (run[0].position, run[run.len() - 1].position);
            let follows = start % self.settings.keys_each == 0 || held.contains(start - 1);
            assert!(follows, "a copy has left records out");
            *held = held.union(&Span::new(start, end).into());
        }
        Ok(vec![VERSION; records.len()])
    }

    async fn scan(
        &self,
        span: Span,
        after: Option<(i64, Bytes)>,
        max_bytes: usize,
    ) -> Result<Vec<Record>, Error> {
        let count = max_bytes.div_ceil(KEY_BYTES + VALUE.len()).clamp(1, PAGE_RECORDS);
        let page = self.page(span, after, count).await.into_iter();
        Ok(page.map(|(position, key)| Self::record(position, key)).collect_vec())
    }

    async fn scan_keys(
        &self,
        span: Span,
        after: Option<(i64, Bytes)>,
    ) -> Result<Vec<(i64, Bytes)>, Error> {
        Ok(self.page(span, after, PAGE_RECORDS).await)
    }

    async fn purge(&self, _: Vec<Record>) -> Result<(), Error> {
        Err(Error::failed("no computed record is ever dead"))
    }

    async fn clear(&self, spans: &[Span]) -> Result<(), Error> {
        let mut held = self.held.lock();
        *held = held.difference(&spans.iter().copied().collect());
        Ok(())
    }
}
