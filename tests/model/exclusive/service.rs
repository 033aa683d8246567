//! A service that keeps the hooks' contract, with what matters of its data.

use shardmap::engine::{
    SpanSet,
    protocol::agent::{Assignment, Call, Hook, Outcome},
};

use super::{NODES, POSITIONS, Sabotage};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Service {
    /// The highest sequence that it has seen.
    fence: u64,
    pub is_gone: bool,
    pub at: [Range; POSITIONS],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Range {
    pub is_served: bool,
    /// Whether it has every write that any node has acknowledged.
    pub is_current: bool,
    data: Data,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Data {
    #[default]
    Absent,
    Copied,
    Activated,
}

fn positions(ranges: &SpanSet) -> impl Iterator<Item = usize> {
    (0..POSITIONS).filter(|&position| ranges.contains(position as i64))
}

impl Service {
    /// What it had still counts as kept: no other node is to blame for that.
    pub fn die(&mut self) {
        self.is_gone = true;
        self.at.iter_mut().for_each(|range| range.is_served = false);
    }

    pub fn restart(&mut self, assignment: &Assignment) {
        self.fence = assignment.sequence;
        for (position, range) in self.at.iter_mut().enumerate() {
            range.is_served = assignment.ranges.contains(position as i64);
        }
    }

    pub fn answer(
        &mut self,
        (sequence, call): (u64, &Call),
        all: [Self; NODES.len()],
        sabotage: Option<Sabotage>,
    ) -> Outcome {
        if sequence < self.fence && sabotage != Some(Sabotage::TakesLateCalls) {
            return Outcome::Outdated(self.fence);
        }
        self.fence = sequence;
        let peer = call.peer.as_deref().and_then(|name| NODES.iter().position(|&it| it == name));
        let mut next = self.at;
        for position in positions(&call.ranges) {
            let range = &mut next[position];
            let fetches = match (call.hook, range.data) {
                (Hook::Copy, _) | (Hook::Activate, Data::Copied) => true,
                (Hook::Activate, _) => sabotage == Some(Sabotage::FetchesAgain),
                _ => false,
            };
            if let Some(source) = peer.map(|peer| all[peer]).filter(|_| fetches) {
                if source.is_gone {
                    return Outcome::Again;
                }
                range.is_current = source.at[position].is_current;
            }
            match call.hook {
                Hook::Copy => range.data = Data::Copied,
                Hook::Freeze => range.is_served = false,
                Hook::Activate => (range.is_served, range.data) = (true, Data::Activated),
                Hook::Release => (range.is_current, range.data) = (false, Data::Absent),
            }
        }
        self.at = next;
        Outcome::Done
    }
}
