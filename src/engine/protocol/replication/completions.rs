//! The replies of recent transactions, for a retry that finds that its first try has taken effect.

use std::collections::{HashMap, VecDeque};

use crate::engine::{command::Reply, record::Version};

/// Larger replies are kept apart, so that a few of them do not push out all the others.
const SMALL_BYTES: usize = 1 << 10;
/// The memory of the small ones, which is enough for 65,000 counts, and of the large.
const BUDGETS: [usize; 2] = [12 << 20, 9 << 20];
const ENTRY_BYTES: usize = 96;

/// What a transaction has answered. Its primary sends this to the followers with the records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Completion {
    /// Of the first record that it has written.
    pub version: Version,
    /// How many it has written.
    pub records: u32,
    /// Its reply.
    pub reply: Reply,
}

/// The latest completions that a node knows of. Losing one costs no more than an unknown outcome.
#[derive(Debug, Default)]
pub struct Completions {
    by_version: HashMap<Version, Completion>,
    /// For small and for large replies: their versions, the oldest first, and their bytes.
    queues: [(VecDeque<Version>, usize); 2],
}

impl Completions {
    /// Takes one, and forgets the oldest if it must.
    pub fn note(&mut self, completion: &Completion) {
        let (version, bytes) = (completion.version, completion.size());
        let completion = Completion { reply: completion.reply.detached(), ..*completion };
        if let Some(earlier) = self.by_version.insert(version, completion) {
            let (queue, used) = &mut self.queues[class(earlier.size())];
            queue.retain(|&other| other != version);
            *used -= earlier.size();
        }
        let (queue, used) = &mut self.queues[class(bytes)];
        queue.push_back(version);
        *used += bytes;
        while let Some(oldest) = queue.pop_front_if(|_| *used > BUDGETS[class(bytes)]) {
            *used -= self.by_version.remove(&oldest).map_or(0, |oldest| oldest.size());
        }
    }

    pub(super) fn get(&self, version: Version) -> Option<&Completion> {
        self.by_version.get(&version)
    }
}

impl Completion {
    /// About its bytes in memory.
    pub fn size(&self) -> usize {
        ENTRY_BYTES + self.reply.size()
    }
}

fn class(bytes: usize) -> usize {
    usize::from(bytes > SMALL_BYTES)
}
