//! The folder and Valkey stores: the contract that both keep, then what is particular to each.

mod access;
mod contract;
mod fixtures;
mod folder;
mod packs;
mod valkey;

use std::sync::Arc;

use bytes::Bytes;
use shardmap::engine::{
    Span,
    record::{Record, Version},
};
use shardmap::node::store::{self, Entry, Error, Identity, Opened, PAGE_BYTES, Store};

use crate::harness::eventually;

const IDENTITY: Identity = Identity { namespace: "default", map: "events", node: "store-0" };
const SLOTS: &str = "shardmap:default/events/store-0:slots";
const INDEX: &str = "shardmap:default/events/store-0:index";
const PACKS: &str = "shardmap:default/events/store-0:packs";

/// Opens a store as a new process would, once the last one has let go of it.
async fn open(location: &str) -> (Arc<dyn Store>, Opened) {
    let store = eventually("the store to be free", async || {
        match store::connect(location, IDENTITY).await {
            Err(Error::InUse) => None,
            connected => Some(connected.unwrap()),
        }
    })
    .await;
    let opened = store.open().await.unwrap();
    (store, opened)
}

fn record(position: i64, key: &str, time: u64) -> Record {
    Record {
        position,
        key: key.to_owned().into(),
        version: Version { time, writer: 1 },
        value: Some(format!("{key} as of {time}").into()),
        expires_at: None,
    }
}

async fn get(store: &dyn Store, key: &'static str) -> Result<Vec<Record>, Error> {
    Ok(store.get(&[Bytes::from(key)]).await?.remove(0).into_vec())
}

pub async fn pages(store: &dyn Store, span: Span, max_bytes: usize) -> Vec<Vec<Record>> {
    let (mut pages, mut after) = (Vec::new(), None);
    loop {
        let page = store.scan(span, after, max_bytes).await.unwrap();
        let Some(last) = page.last() else { return pages };
        after = Some((last.position, last.key.clone()));
        pages.push(page);
    }
}

async fn everything(store: &dyn Store) -> Vec<Record> {
    pages(store, Span::ALL, PAGE_BYTES).await.concat()
}

async fn entries(store: &dyn Store, span: Span) -> Vec<Entry> {
    let mut all = Vec::new();
    loop {
        let page = store.scan_keys(span, all.last().cloned()).await.unwrap();
        if page.is_empty() {
            return all;
        }
        all.extend(page);
    }
}

fn entry(record: &Record) -> Entry {
    (record.position, record.key.clone())
}
