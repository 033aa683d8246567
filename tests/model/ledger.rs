//! What clients were told, and so what a read may return.

use crate::{set::Set, store::Stored};

/// Counts as a delete from when reads leave a range that the spec discards.
const DISCARD: usize = 7;

/// Sets of writes. Write 0 is the state at the start.
///
/// A read may return any write that has begun, until one of these happens:
///
/// - A write is acknowledged that began after it was over: it was acknowledged, or it had failed and
///   nothing of it was on its way any more.
/// - It and another have both been acknowledged, and the other has won. So a value that has lost a
///   race never returns, whatever becomes of the winner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ledger {
    pub readable: Set,
    pub over: Set,
    pub acknowledged: Set,
    /// The writes that read as "not found", which include those that have expired.
    deletes: Set,
    expiring: Set,
    /// The highest of the acknowledged writes.
    winner: Option<Stored>,
}

impl Ledger {
    pub fn new(key_exists: bool) -> Self {
        let mut ledger = Self { deletes: Set::of(DISCARD), ..Self::default() };
        ledger.begin(0, !key_exists, false);
        ledger.acknowledge(0, Set::EMPTY, None);
        ledger
    }

    pub fn begin(&mut self, write: usize, is_delete: bool, expires: bool) {
        self.readable |= Set::of(write);
        if is_delete {
            self.deletes |= Set::of(write);
        } else if expires {
            self.expiring |= Set::of(write);
        }
    }

    pub fn expire(&mut self) {
        self.deletes |= self.expiring;
    }

    /// `earlier` are the writes that were over when this one began. `sent` is its last record.
    pub fn acknowledge(&mut self, write: usize, earlier: Set, sent: Option<Stored>) {
        self.readable -= earlier;
        self.over |= Set::of(write);
        self.acknowledged |= Set::of(write);
        let rival = self.winner.filter(|winner| self.readable.has(winner.write()));
        if let Some(loser) = rival.min(sent) {
            self.readable -= Set::of(loser.write());
        }
        self.winner = rival.max(sent);
    }

    /// Returns the pseudo-write that stands for the discard.
    pub fn begin_discard(&mut self) -> Set {
        self.readable |= Set::of(DISCARD);
        Set::of(DISCARD)
    }

    pub fn commit_discard(&mut self) {
        self.over |= Set::of(DISCARD);
        self.acknowledged |= Set::of(DISCARD);
    }

    /// A person has accepted stores as they are, so any write may be the one that is left, or none.
    pub fn forget(&mut self) {
        self.commit_discard();
        self.readable |= self.over;
        self.winner = None;
    }

    /// After a rollback the key must be back, unless an earlier discard took it.
    pub fn revert_discard(&mut self) {
        if !self.over.has(DISCARD) {
            self.readable -= Set::of(DISCARD);
        }
    }

    /// Whether a read that may return these writes may give this answer.
    pub fn allows(&self, readable: Set, answer: Option<usize>) -> bool {
        readable.meets(answer.map_or(self.deletes, Set::of))
    }
}
