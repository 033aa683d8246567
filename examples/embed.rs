//! A node inside your own service, on your own store: here, two maps in memory.
//!
//! `cargo run --example embed -- MAP NODE 127.0.0.1:7070`

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use parking_lot::Mutex;
use shardmap::engine::Span;
use shardmap::engine::record::{Record, Version};
use shardmap::node::store::{Error, Opened, PAGE_RECORDS, Records, Store, async_trait, random_id};
use shardmap::node::{self, Config};
use tokio_util::sync::CancellationToken;

pub(crate) struct Memory {
    /// New in every process, which tells the controller that the data is gone.
    id: String,
    data: Mutex<Data>,
}

#[derive(Default)]
struct Data {
    state: Option<Bytes>,
    by_key: BTreeMap<(Bytes, i64), Record>,
    by_position: BTreeSet<(i64, Bytes)>,
}

impl Memory {
    pub(crate) fn new() -> Self {
        Self { id: random_id(), data: Mutex::default() }
    }
}

#[async_trait]
impl Store for Memory {
    async fn open(&self) -> Result<Opened, Error> {
        Ok(Opened { store_id: self.id.clone(), state: self.data.lock().state.clone() })
    }

    async fn save_state(&self, state: Bytes) -> Result<(), Error> {
        self.data.lock().state = Some(state);
        Ok(())
    }

    async fn get(&self, keys: &[Bytes]) -> Result<Vec<Records>, Error> {
        let data = self.data.lock();
        let records_of = |key: &Bytes| {
            let held = data.by_key.range((key.clone(), i64::MIN)..=(key.clone(), i64::MAX));
            held.map(|(_, record)| record.clone()).collect()
        };
        Ok(keys.iter().map(records_of).collect())
    }

    async fn put(&self, records: Vec<Record>) -> Result<Vec<Version>, Error> {
        let mut data = self.data.lock();
        let keep = |new: Record| {
            data.by_position.insert((new.position, new.key.clone()));
            let held = data.by_key.entry((new.key.clone(), new.position)).or_insert(new.clone());
            if new.version > held.version {
                *held = new;
            }
            held.version
        };
        Ok(records.into_iter().map(keep).collect())
    }

    async fn scan(
        &self,
        span: Span,
        after: Option<(i64, Bytes)>,
        max_bytes: usize,
    ) -> Result<Vec<Record>, Error> {
        let data = self.data.lock();
        let after = after.filter(|(position, _)| *position >= span.start);
        let start = after.map_or(Bound::Included((span.start, Bytes::new())), Bound::Excluded);
        let (mut page, mut bytes) = (Vec::new(), 0);
        for (position, key) in data.by_position.range((start, Bound::Unbounded)) {
            if *position > span.end || page.len() == PAGE_RECORDS || bytes >= max_bytes.max(1) {
                break;
            }
            bytes += page.push_mut(data.by_key[&(key.clone(), *position)].clone()).size();
        }
        Ok(page)
    }

    async fn purge(&self, records: Vec<Record>) -> Result<(), Error> {
        let mut data = self.data.lock();
        for Record { key, position, version, .. } in records {
            let place = (key.clone(), position);
            if data.by_key.get(&place).is_some_and(|held| held.version == version) {
                data.by_key.remove(&place);
                data.by_position.remove(&(position, key));
            }
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [map, name, listen] = &args[..] else { bail!("usage: embed MAP NODE IP:PORT") };
    let config = Config::new(map, name, listen.parse()?);
    let store = Arc::new(Memory::new());
    let cluster = kube::Client::try_default().await?;
    Ok(node::run(config, cluster, store, CancellationToken::new()).await?)
}
