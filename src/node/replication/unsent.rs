//! What a follower has missed of failed messages, and must get before anything that may rest on it.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use prost::Message;

use crate::{
    engine::{protocol::View, record::Record},
    wire::proto::{self, ForwardRequest},
};

const MAX_LINKS: usize = 4096;
const MAX_BYTES: usize = 8 << 20;
/// By then the repair has mended them, and an old record could bring back a key that was purged.
const RECORDS_KEPT_FOR: Duration = Duration::from_secs(3);

/// The latest of each kind.
#[derive(Default)]
pub(super) struct Unsent {
    links: Vec<proto::Link>,
    completions: VecDeque<proto::Completion>,
    /// Of transactions with several keys. A later one could bring the follower one of those keys alone.
    records: VecDeque<(Instant, Record)>,
}

impl Unsent {
    /// The start of the next message from `primary` to `follower`.
    pub(super) fn request(&mut self, view: &View, primary: &str, follower: &str) -> ForwardRequest {
        self.records.retain(|(since, Record { position, .. })| {
            since.elapsed() < RECORDS_KEPT_FOR
                && view.primary(*position) == Ok(primary)
                && view.writers(*position).is_ok_and(|writers| writers.contains(&follower))
                && view.is_in_sync(follower)
        });
        ForwardRequest {
            fence: view.fence(follower).map(Into::into),
            records: self.records.iter().map(|(_, record)| record.clone().into()).collect(),
            links: self.links.clone(),
            completions: self.completions.iter().cloned().collect(),
        }
    }

    /// Takes back that message, with all that was added to it.
    pub(super) fn keep(&mut self, view: &View, failed: ForwardRequest) {
        let added = failed.records.into_iter().skip(self.records.len()).map(Record::from);
        let parts = added.filter(|record| view.is_part_of_several(record));
        self.records.extend(parts.map(|record| (Instant::now(), record)));
        (self.links, self.completions) = (failed.links, failed.completions.into());
        self.links.drain(..self.links.len().saturating_sub(MAX_LINKS));
        trim(&mut self.completions, Message::encoded_len);
        trim(&mut self.records, |(_, record)| record.size());
    }
}

fn trim<T>(items: &mut VecDeque<T>, size: impl Fn(&T) -> usize) {
    let mut bytes = 0;
    let latest = items.iter().rev().take(MAX_LINKS).take_while(|item| {
        bytes += size(item);
        bytes <= MAX_BYTES
    });
    items.drain(..items.len() - latest.count());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{record::Version, spec::Placement, status::Status};

    #[test]
    fn a_transactions_records_are_sent_again_once_each_while_their_follower_is_in_sync() {
        let state = include_str!("../../../tests/fixtures/status/v3/node-state.json");
        let state: serde_json::Value = serde_json::from_str(state).unwrap();
        let mut status: Status = serde_json::from_value(state["status"].clone()).unwrap();
        let left_out = View::new("uid", Placement::KeyRange, &status);
        status.out_of_sync.clear();
        let view = View::new("uid", Placement::KeyRange, &status);
        let [plain, first, second] = [1 << 40, 0xff << 16, 0x1ff << 16].map(|writer| {
            let (key, version) = ("0".into(), Version { time: 1, writer });
            proto::Record::from(Record { position: 0, key, version, value: None, expires_at: None })
        });

        let mut unsent = Unsent::default();
        for added in [vec![plain, first.clone()], vec![second.clone()]] {
            let mut failed = unsent.request(&view, "a", "b");
            failed.records.extend(added);
            unsent.keep(&view, failed);
        }
        assert_eq!(unsent.request(&view, "a", "b").records, [first, second]);
        assert_eq!(unsent.request(&left_out, "a", "b").records, []);
    }
}
