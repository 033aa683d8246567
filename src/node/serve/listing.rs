//! A page of keys, for a router's scan.

use bytes::Bytes;

use crate::{
    engine::{Span, record::Record},
    node::{Node, store::PAGE_BYTES},
    wire::proto::{Cursor, Failure, Reply, Request, ScanReply, ScanRequest},
};

/// What a record counts for beside its key and value, so that a page of tiny ones ends too.
const RECORD_BYTES: usize = 64;

/// Goes through `max_bytes` of records, and lists those that have a value.
pub(super) async fn list(node: &Node, request: Request) -> Result<Reply, Failure> {
    let ScanRequest { span, after, max_bytes, .. } = *request.listing.unwrap_or_default();
    let span = span.map(Span::from).filter(|span| span.start <= span.end);
    let span = span.ok_or_else(|| "span is missing or empty".to_owned())?;
    let mut after = after.map(|cursor| (cursor.position, cursor.key));
    let (mut records, mut room) = (Vec::new(), (max_bytes as usize).clamp(1, PAGE_BYTES));
    while room > 0 {
        let page = node.store.scan(span, after.take(), room).await?;
        if page.is_empty() {
            break;
        }
        for record in page {
            // A copy, since the key may share the memory of its value.
            let key = Bytes::copy_from_slice(&record.key);
            room = room.saturating_sub(record.size() + RECORD_BYTES);
            after = Some((record.position, key.clone()));
            if record.value.is_some() {
                records.push(Record { key, value: Some(Bytes::new()), ..record }.into());
            }
            if room == 0 {
                break;
            }
        }
    }
    let last = after.map(|(position, key)| Cursor { position, key });
    let page = Some(Box::new(ScanReply { records, last, bytes: 0 }));
    Ok(Reply { id: request.id, page, ..Reply::default() })
}
