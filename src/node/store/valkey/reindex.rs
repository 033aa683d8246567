//! Makes a lost index anew from the hash, which has every record.

use bytes::Bytes;
use redis::aio::MultiplexedConnection;

use super::{
    failure::Failure,
    keys::{INDEX_MARK, Keys, SLOT_PREFIX},
};
use crate::node::store::encoding::{decode_slot, encode_entry};

/// Few, because each may have the largest value.
const SLOTS_PER_SCAN: usize = 32;

/// Makes every entry loose. The marks go in last, so a rebuild that is cut short starts over.
pub async fn run(connection: &MultiplexedConnection, keys: &Keys) -> Result<(), Failure> {
    tracing::warn!("the store's index is gone, so it is rebuilt");
    let (mut connection, mut cursor) = (connection.clone(), 0_u64);
    loop {
        let mut scan = redis::cmd("HSCAN");
        scan.arg(&keys.slots).arg(cursor).arg("COUNT").arg(SLOTS_PER_SCAN);
        let (next, fields): (u64, Vec<(Bytes, Bytes)>) = scan.query_async(&mut connection).await?;
        let mut entries = Vec::new();
        for (field, slot) in fields.into_iter().filter(|(field, _)| field.starts_with(SLOT_PREFIX))
        {
            let records = decode_slot(&field.slice(SLOT_PREFIX.len()..), Some(slot))?;
            entries.extend(records.iter().map(|it| (0, encode_entry(it.position, &it.key))));
        }
        if !entries.is_empty() {
            redis::Cmd::zadd_multiple(&keys.loose, &entries).exec_async(&mut connection).await?;
        }
        if next == 0 {
            let mut marks = redis::pipe();
            marks.zadd(&keys.loose, INDEX_MARK, 0).zadd(&keys.packs, INDEX_MARK, 0);
            return Ok(marks.exec_async(&mut connection).await?);
        }
        cursor = next;
    }
}
