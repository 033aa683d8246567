//! Makes a lost index anew from the hash, which has every record.

use bytes::Bytes;
use redis::aio::MultiplexedConnection;

use super::{
    failure::Failure,
    index::{Index, IndexEdits},
    keys::{INDEX_MARK, Keys, SLOT_PREFIX},
    transaction::Transaction,
};
use crate::node::store::encoding::decode_slot;

/// Few, because each may have the largest value.
const SLOTS_PER_SCAN: usize = 32;

/// A store that `has_packs` may lack the room for every entry loose. The marks go in last, so a
/// rebuild that is cut short starts over.
pub async fn run(
    connection: &MultiplexedConnection,
    keys: &Keys,
    has_packs: bool,
) -> Result<(), Failure> {
    tracing::warn!("the store's index is gone, so it is rebuilt");
    let (index, mut cursor) = (Index { connection, keys }, 0_u64);
    loop {
        let mut scan = keys.watch();
        scan.cmd("HSCAN").arg(&keys.slots).arg(cursor).arg("COUNT").arg(SLOTS_PER_SCAN);
        let ((next, fields),): ((u64, Vec<(Bytes, Bytes)>),) =
            scan.query_async(&mut connection.clone()).await?;
        let mut entries = Vec::new();
        for (field, slot) in fields.into_iter().filter(|(field, _)| field.starts_with(SLOT_PREFIX))
        {
            let records = decode_slot(&field.slice(SLOT_PREFIX.len()..), Some(slot))?;
            entries.extend(records.into_iter().map(|record| (record.position, record.key)));
        }
        entries.sort_unstable();
        entries.dedup();
        let edits = match has_packs {
            true => index.packing(entries).await?,
            false => IndexEdits { added_loose: entries, ..IndexEdits::default() },
        };
        let mut transaction = Transaction::default();
        index.edit(&mut transaction, &edits);
        for set in [&keys.loose, &keys.packs].into_iter().filter(|_| next == 0) {
            transaction.add("ZADD", set).arg(0).arg(INDEX_MARK);
        }
        transaction.run_uncounted(connection).await?;
        if next == 0 {
            return Ok(());
        }
        cursor = next;
    }
}
