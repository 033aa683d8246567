//! Where a node keeps its records: the [`Store`] trait, a folder, and Valkey or Redis.

mod encoding;
mod folder;
mod group;
mod valkey;

use std::{fmt, path::PathBuf, sync::Arc};

pub use async_trait::async_trait;
use bytes::Bytes;
use smallvec::SmallVec;

use crate::engine::{
    Span,
    record::{Record, Version},
};
pub(super) use crate::wire::SMALL_BYTES;

/// The most records in one page of a scan.
pub const PAGE_RECORDS: usize = 1024;
/// A page size that keeps a store busy without holding up its other callers.
pub const PAGE_BYTES: usize = 1 << 20;

/// About how many entries both stores put in a page that has no values.
const PAGE_KEYS: usize = 8 * PAGE_RECORDS;

/// The records of one key, in order of position. There is nearly always one at most.
pub type Records = SmallVec<[Record; 1]>;

/// The position and the key of a record, which scans go in the order of.
pub type Entry = (i64, Bytes);

/// What [`Store::get_within`] has for one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Slot {
    /// All of its records.
    Read(Records),
    /// None of them, since they need a `max_bytes` of this much.
    Withheld(usize),
}

/// The records and the state of one node.
///
/// A store promises three things:
///
/// - It keeps every change that it acknowledged, or shows that it may not have: then every call
///   fails with [`Error::Lost`] until [`open`](Store::open) has given it a new id.
/// - A change whose call failed or was dropped takes effect before any later change, or never.
/// - Only one process changes it at a time.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Says which store this is. The node calls it first, and again after [`Error::Lost`].
    ///
    /// A store that was lost gets a new id and has no state. Its records should stay: the node
    /// deletes them only where other nodes hold their positions.
    async fn open(&self) -> Result<Opened, Error>;

    /// Durably replaces the node's state: opaque bytes, up to 2 MB.
    async fn save_state(&self, state: Bytes) -> Result<(), Error>;

    /// For each key, its records at every position, tombstones and expired ones included.
    async fn get(&self, keys: &[Bytes]) -> Result<Vec<Records>, Error>;

    /// Like [`get`](Store::get), but withholds each key whose records exceed `max_bytes`, which is
    /// 8 KiB or more. This is how a node keeps to its memory budget, so it should not load those.
    async fn get_within(&self, keys: &[Bytes], max_bytes: usize) -> Result<Vec<Slot>, Error> {
        let mut slots = Vec::with_capacity(keys.len());
        // A few at a time, since each may be large. A call with no keys must reach the store too.
        for keys in keys.chunks(16).chain(keys.is_empty().then_some(keys)) {
            slots.extend(self.get(keys).await?.into_iter().map(|records| {
                let bytes = records.iter().map(Record::size).sum();
                if bytes <= max_bytes { Slot::Read(records) } else { Slot::Withheld(bytes) }
            }));
        }
        Ok(slots)
    }

    /// Like [`get`](Store::get) for the first of `keys`, and as many more as come to `max_bytes`.
    async fn get_page(&self, keys: &[Bytes], max_bytes: usize) -> Result<Vec<Records>, Error> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        for key in keys.chunks(1) {
            let found = self.get(key).await?;
            bytes += found.iter().flatten().map(Record::size).sum::<usize>();
            page.extend(found);
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(page)
    }

    /// Durably keeps each record unless one with its position and key has that version or a
    /// higher one. Answers, for each, with the version held once it was applied.
    ///
    /// Neighbours with one position and one time in their versions are a transaction's. Apply all of
    /// them or none, or a crash can leave half of it.
    async fn put(&self, records: Vec<Record>) -> Result<Vec<Version>, Error>;

    /// The next page of the records in `span`, in order of position and key, starting after
    /// `after`. An empty page is the end.
    ///
    /// A page ends at [`PAGE_RECORDS`], and no later than the record whose [`Record::size`] brings
    /// it to `max_bytes`. It may end sooner.
    async fn scan(
        &self,
        span: Span,
        after: Option<Entry>,
        max_bytes: usize,
    ) -> Result<Vec<Record>, Error>;

    /// Like [`scan`](Store::scan), but only each record's position and key, in pages of any modest
    /// size. Filters are built from these, so a store with an index should answer from that alone.
    async fn scan_keys(&self, span: Span, after: Option<Entry>) -> Result<Vec<Entry>, Error> {
        let page = self.scan(span, after, PAGE_BYTES).await?;
        Ok(page.into_iter().map(|record| (record.position, record.key)).collect())
    }

    /// Durably removes each record if the store still holds that very version of it.
    async fn purge(&self, records: Vec<Record>) -> Result<(), Error>;

    /// Durably removes every record in `spans`, a page at a time.
    async fn clear(&self, spans: &[Span]) -> Result<(), Error> {
        for &span in spans {
            let mut page = self.scan(span, None, PAGE_BYTES).await?;
            while let Some(last) = page.last() {
                let after = (last.position, last.key.clone());
                self.purge(page).await?;
                page = self.scan(span, Some(after), PAGE_BYTES).await?;
            }
        }
        Ok(())
    }

    /// How many more bytes it can take, if it has a limit.
    async fn room(&self) -> Result<Option<u64>, Error> {
        Ok(None)
    }

    /// What the store knows of its past, as of the last [`open`](Store::open).
    async fn provenance(&self) -> Result<Provenance, Error> {
        Ok(Provenance::default())
    }

    /// How many changes the records have had, if the store counts them along with the records.
    ///
    /// The node notes it when it stops. A store that has as many later is whole, even if it cannot
    /// tell so itself. It must answer after [`Error::Lost`] too, with the count last acknowledged.
    fn changes(&self) -> Option<u64> {
        None
    }

    /// The stores of other names that lie beside this one, have records and are not in use.
    async fn unused_stores(&self) -> Result<Vec<UnusedStore>, Error> {
        Ok(Vec::new())
    }

    /// Durably makes the records this node's: those of another [`Provenance::owner`], or of the
    /// only unused store if this one is empty. A person has asked for it.
    async fn take_over(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// Where a store's records come from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Provenance {
    /// The id and state that they had before the store was lost, until a state is saved again.
    pub former: Option<Opened>,
    /// Whose they are, as an [`Identity`] is written, if not this node's.
    pub owner: Option<String>,
}

/// A store that a node could take over.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnusedStore {
    /// Whose it was, as an [`Identity`] is written.
    pub owner: String,
    /// Its state, if it is the only such store.
    pub state: Option<Bytes>,
}

/// What a store says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Opened {
    /// A random id that lasts as long as the data does; see [`random_id`].
    pub store_id: String,
    /// What was last given to [`Store::save_state`] under this id.
    pub state: Option<Bytes>,
}

/// Why a call to a store failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It may have lost acknowledged changes, so it answers nothing until it is opened again.
    #[error("the store may have lost writes")]
    Lost,
    /// Another process has it. This one must stop.
    #[error("another process is using the store; run one node for each store")]
    InUse,
    /// It holds bytes that this version cannot read.
    #[error("the store holds data that cannot be read: {0}")]
    Unreadable(String),
    /// It is set up in a way that a person has to change.
    #[error("the store cannot be used: {0}")]
    Unsuitable(String),
    /// This call failed, and a later one may work.
    #[error("the store failed: {0}")]
    Failed(String),
}

impl Error {
    /// A call that failed because of `cause`.
    pub fn failed(cause: impl fmt::Display) -> Self {
        Self::Failed(cause.to_string())
    }
}

/// Whose data a store holds.
#[derive(Clone, Copy, Debug)]
pub struct Identity<'a> {
    /// The namespace of the map.
    pub namespace: &'a str,
    /// The name of the map.
    pub map: &'a str,
    /// The name of the node.
    pub node: &'a str,
}

/// Unambiguous, because only a node's name can hold a slash.
impl fmt::Display for Identity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.map, self.node)
    }
}

/// The store at `location`: a `redis://`, `rediss://` or `redis+unix://` URL, or else a folder,
/// which is made if need be. A server is first contacted by [`Store::open`].
///
/// It refuses another node's folder, and looks at no other store on a server. No error repeats a
/// URL, which may hold a password.
pub async fn connect(location: &str, identity: Identity<'_>) -> Result<Arc<dyn Store>, Error> {
    connect_with(location, identity, &Options::default()).await
}

/// Like [`connect`], but data under another name is left as it is and reported, so that a person
/// can have the node take it over.
pub async fn connect_to_any(
    location: &str,
    identity: Identity<'_>,
) -> Result<Arc<dyn Store>, Error> {
    connect_with(location, identity, &Options { any_owner: true, ..Options::default() }).await
}

/// What [`connect_with`] takes beside a location. Its files are read again when they change.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Whether data under another name is reported, as by [`connect_to_any`].
    pub any_owner: bool,
    /// A file with the server's password, in place of one in the URL.
    pub password_file: Option<PathBuf>,
    /// A PEM file with the authorities that vouch for the server, in place of the system's.
    pub authority_file: Option<PathBuf>,
}

impl Options {
    fn foreign(&self) -> Foreign {
        if self.any_owner { Foreign::Report } else { Foreign::Refuse }
    }
}

/// What becomes of data that lies under another name.
#[derive(Clone, Copy, PartialEq)]
enum Foreign {
    Refuse,
    Report,
}

/// Like [`connect`], with [`Options`].
pub async fn connect_with(
    location: &str,
    identity: Identity<'_>,
    options: &Options,
) -> Result<Arc<dyn Store>, Error> {
    if location.contains("://") {
        Ok(Arc::new(valkey::Valkey::new(location, identity, options)?))
    } else if options.password_file.is_some() || options.authority_file.is_some() {
        Err(Error::Unsuitable("a folder takes neither a password nor an authority".into()))
    } else {
        Ok(Arc::new(folder::Folder::new(location.into(), identity, options.foreign()).await?))
    }
}

/// An id that no other store has.
pub fn random_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}
