//! Applies a group of changes in one transaction, or what it can of them on a server that is full.

use std::{mem::take, sync::atomic::Ordering};

use redis::RedisWrite;

use super::{
    failure::Failure,
    session::{Session, slot_field},
    transaction::Transaction,
};
use crate::node::store::{
    Entry, Error, Records,
    group::{Answers, Edits, Group},
};

/// The most that deletes of absent keys may add to a server that is full.
const MAX_OVERDRAFT_BYTES: usize = 1 << 20;
/// About what the server spends on a tombstone, beside its key twice.
const TOMBSTONE_BYTES: usize = 208;

impl Session {
    pub async fn commit(&self, group: &Group) -> Result<Answers, Failure> {
        let _writing = self.writing.lock().await;
        let (count, before) = self.watch(group.keys()).await?;

        // Even a change that edits nothing is counted. It may be the repeat of one whose reply was
        // lost, and acknowledging it must make the store answerable for that one.
        let (mut edits, answers) = group.apply(&before);
        let transaction = self.transaction(&mut edits).await?;
        let _growing = self.large.prepare(&edits.set_slots).await;
        let (changes, answers) = match transaction.run(&self.connection, &self.keys).await {
            Err(Failure::Full(cause)) => {
                self.commit_when_full(group, &before, count, cause).await?
            }
            changes => {
                let changes = changes?;
                self.overdraft.store(0, Ordering::Relaxed);
                (changes, answers)
            }
        };
        self.acknowledged.fetch_max(changes, Ordering::SeqCst);
        Ok(answers)
    }

    /// Applies the deletes, purges and states of a group, without which no room would ever be made.
    async fn commit_when_full(
        &self,
        group: &Group,
        before: &[Records],
        count: u64,
        cause: String,
    ) -> Result<(u64, Answers), Failure> {
        let (overdraft, full) = (self.overdraft.load(Ordering::Relaxed), Error::Failed(cause));
        let (mut edits, answers) =
            group.apply_when_full(before, overdraft < MAX_OVERDRAFT_BYTES, &full);
        if answers.iter().all(Result::is_err) {
            return Err(full.into());
        }
        let bytes = |entries: &[Entry]| -> usize {
            entries.iter().map(|(_, key)| 2 * key.len() + TOMBSTONE_BYTES).sum()
        };
        let overdraft =
            (overdraft + bytes(&edits.added_entries)).saturating_sub(bytes(&edits.removed_entries));
        let changes = (self.transaction(&mut edits).await?)
            .run_beyond_maxmemory(&self.connection, &self.keys, (&self.token, count))
            .await?;
        self.overdraft.store(overdraft, Ordering::Relaxed);
        Ok((changes, answers))
    }

    /// It takes the entries out of `edits`.
    async fn transaction(&self, edits: &mut Edits) -> Result<Transaction, Failure> {
        let (slots, mut transaction) = (&self.keys.slots, Transaction::default());
        transaction.add_for_each("HSET", slots, &edits.set_slots, |command, (key, slot)| {
            slot_field(command, key).write_arg(slot);
        });
        transaction.add_for_each("HDEL", slots, &edits.removed_slots, |command, key| {
            slot_field(command, key);
        });
        let (added, removed) = (take(&mut edits.added_entries), take(&mut edits.removed_entries));
        self.index().edit(&mut transaction, &self.index_edits(added, removed).await?);
        if let Some(state) = &edits.state {
            transaction.add("HSET", slots).arg("state").arg(&state[..]);
            transaction.add("HDEL", slots).arg("former-id").arg("former-state");
        }
        Ok(transaction)
    }
}
