//! The tables in a folder's file.

use std::{
    collections::{
        HashMap,
        hash_map::Entry::{Occupied, Vacant},
    },
    sync::Arc,
};

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;
use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition};

use super::file::{self, begin_write};
use crate::{
    engine::{Span, record::Record},
    node::store::{
        Entry, Error, Opened, PAGE_BYTES, PAGE_KEYS, PAGE_RECORDS, Records, Slot,
        encoding::{check_format, decode_entry, decode_slot, encode_entry, entry_bounds},
        group::{Edits, record_at},
        random_id,
    },
};

const FORMAT: u8 = 1;

const META: TableDefinition<&str, &[u8]> = TableDefinition::new("meta");
const SLOTS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("slots");
const INDEX: TableDefinition<&[u8], ()> = TableDefinition::new("index");

type Slots = redb::ReadOnlyTable<&'static [u8], &'static [u8]>;

/// The file while it is open.
pub struct Tables {
    /// What lookups read until the next write, as taking a snapshot costs as much as several do.
    snapshot: Mutex<Option<Arc<Slots>>>,
    file: Database,
}

impl Tables {
    pub fn new(file: Database) -> Self {
        Self { snapshot: Mutex::default(), file }
    }

    /// Reads the store's id, state and owner, after giving it an id and to `identity` if it is new.
    pub fn identify(&self, identity: &str) -> Result<(Opened, String), Error> {
        let transaction = begin_write(&self.file)?;
        let mut meta = transaction.open_table(META).map_err(Error::failed)?;
        let read = |name| meta.get(name).map(|found| found.map(|bytes| bytes.value().to_vec()));
        let text = |name| {
            read(name).map(|bytes| String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
        };
        if let Some(format) = read("format")? {
            check_format(&format, FORMAT)?;
            let opened = Opened { store_id: text("id")?, state: read("state")?.map(Bytes::from) };
            return Ok((opened, text("identity")?));
        }
        let store_id = random_id();
        meta.insert("format", [FORMAT].as_slice())?;
        meta.insert("identity", identity.as_bytes())?;
        meta.insert("id", store_id.as_bytes())?;
        drop(meta);
        transaction.open_table(SLOTS).and(transaction.open_table(INDEX)).map_err(Error::failed)?;
        transaction.commit().map_err(Error::failed)?;
        Ok((Opened { store_id, state: None }, identity.to_owned()))
    }

    pub fn compact_if_within(&mut self, bytes: u64) -> Result<bool, Error> {
        file::compact_if_within(&mut self.file, bytes)
    }

    pub fn give_to(&self, identity: &str) -> Result<(), Error> {
        let transaction = begin_write(&self.file)?;
        let mut meta = transaction.open_table(META).map_err(Error::failed)?;
        meta.insert("identity", identity.as_bytes())?;
        drop(meta);
        transaction.commit().map_err(Error::failed)
    }

    pub fn get(&self, keys: &[Bytes]) -> Result<Vec<Records>, Error> {
        let slots = self.snapshot()?;
        let mut found = Vec::with_capacity(keys.len());
        for key in keys {
            found.push(records_of(&slots, key)?);
        }
        Ok(found)
    }

    /// It stops early once it has come across `stop_at_bytes`: even a withheld slot is loaded.
    pub fn get_within(
        &self,
        keys: &[Bytes],
        max_bytes: usize,
        stop_at_bytes: usize,
    ) -> Result<Vec<Slot>, Error> {
        let slots = self.snapshot()?;
        let (mut found, mut loaded) = (Vec::with_capacity(keys.len()), 0);
        for key in keys {
            let slot = slots.get(&key[..])?;
            let slot = slot.as_ref().map(|slot| slot.value());
            let bytes = slot.map_or(0, <[u8]>::len);
            found.push(if bytes <= max_bytes {
                Slot::Read(decode_slot(key, slot.map(Bytes::copy_from_slice))?)
            } else {
                Slot::Withheld(bytes)
            });
            loaded += bytes;
            if loaded >= stop_at_bytes {
                break;
            }
        }
        Ok(found)
    }

    fn snapshot(&self) -> Result<Arc<Slots>, Error> {
        // Locked throughout, or a snapshot from before a write could be kept after it.
        let mut snapshot = self.snapshot.lock();
        if let Some(slots) = &*snapshot {
            return Ok(slots.clone());
        }
        let slots = self.file.begin_read().map_err(Error::failed)?.open_table(SLOTS);
        Ok(snapshot.insert(Arc::new(slots.map_err(Error::failed)?)).clone())
    }

    pub fn scan(
        &self,
        span: Span,
        after: Option<&Entry>,
        max_bytes: usize,
    ) -> Result<Vec<Record>, Error> {
        let snapshot = self.file.begin_read().map_err(Error::failed)?;
        let slots = snapshot.open_table(SLOTS).map_err(Error::failed)?;
        // A key has an entry for each of its positions, and one slot for them all.
        let (mut read, mut read_bytes) = (HashMap::new(), 0);
        let (mut page, mut bytes) = (Vec::new(), 0);
        for entry in entries(&snapshot, span, after)?.take(PAGE_RECORDS) {
            let (position, key) = entry?;
            let slot = match read.entry(key.clone()) {
                Occupied(slot) => slot.into_mut(),
                Vacant(_) if read_bytes >= max_bytes && !page.is_empty() => break,
                Vacant(place) => {
                    let slot = place.insert(records_of(&slots, &key)?);
                    read_bytes += slot.iter().map(Record::size).sum::<usize>();
                    slot
                }
            };
            let record = record_at(slot, position);
            let record =
                record.ok_or_else(|| Error::Unreadable("an entry has no record".into()))?;
            bytes += record.size();
            page.push(record.clone());
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(page)
    }

    pub fn scan_keys(&self, span: Span, after: Option<&Entry>) -> Result<Vec<Entry>, Error> {
        let mut bytes = 0;
        let all = entries(&self.file.begin_read().map_err(Error::failed)?, span, after)?;
        let page = all.take(PAGE_KEYS).take_while_inclusive(|entry| {
            bytes += entry.as_ref().map_or(0, |(_, key)| key.len());
            bytes < PAGE_BYTES
        });
        page.collect()
    }

    pub fn write(&self, edits: Edits) -> Result<(), Error> {
        let outcome = write(&self.file, edits);
        *self.snapshot.lock() = None;
        outcome
    }
}

fn entries(
    snapshot: &ReadTransaction,
    span: Span,
    after: Option<&Entry>,
) -> Result<impl Iterator<Item = Result<Entry, Error>> + use<>, Error> {
    let index = snapshot.open_table(INDEX).map_err(Error::failed)?;
    let (start, end) = entry_bounds(span, after);
    let bounds = (start.as_ref().map(Vec::as_slice), end.as_ref().map(Vec::as_slice));
    Ok(index
        .range_owned(bounds)?
        .map(|entry| decode_entry(Bytes::copy_from_slice(entry?.0.value()))))
}

fn records_of(slots: &Slots, key: &Bytes) -> Result<Records, Error> {
    decode_slot(key, slots.get(&key[..])?.map(|slot| Bytes::copy_from_slice(slot.value())))
}

fn write(database: &Database, edits: Edits) -> Result<(), Error> {
    if edits.set_slots.is_empty() && edits.removed_slots.is_empty() && edits.state.is_none() {
        return Ok(());
    }
    let transaction = begin_write(database)?;
    {
        let mut slots = transaction.open_table(SLOTS).map_err(Error::failed)?;
        let mut index = transaction.open_table(INDEX).map_err(Error::failed)?;
        for (key, slot) in &edits.set_slots {
            slots.insert(&key[..], &slot[..])?;
        }
        for key in &edits.removed_slots {
            slots.remove(&key[..])?;
        }
        for (position, key) in &edits.added_entries {
            index.insert(&encode_entry(*position, key)[..], ())?;
        }
        for (position, key) in &edits.removed_entries {
            index.remove(&encode_entry(*position, key)[..])?;
        }
        if let Some(state) = &edits.state {
            transaction.open_table(META).map_err(Error::failed)?.insert("state", &state[..])?;
        }
    }
    transaction.commit().map_err(Error::failed)
}

#[doc(hidden)]
impl From<redb::StorageError> for Error {
    fn from(cause: redb::StorageError) -> Self {
        Self::failed(cause)
    }
}
