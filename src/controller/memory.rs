//! Shares the controller's memory between the maps that it works on.
//!
//! A small map needs only a turn. A large one also draws on the budget, and waits for that without a
//! turn and without its data, so it holds up no small one.

use tokio::sync::{Semaphore, SemaphorePermit};

/// How many maps are worked on at once. It also bounds the load on the API server.
const TURNS: usize = 16;
/// What comes with a turn.
const SMALL_BYTES: usize = 2 << 20;
/// A semaphore hands out no more than `u32::MAX` at once.
const UNIT_BYTES: usize = 1 << 20;

/// How much more than its JSON an object takes once it is parsed, for each field and item.
const VALUE_BYTES: usize = 56;

/// About how much memory `json` takes once it is parsed.
pub(super) fn weight(json: &[u8]) -> usize {
    json.len() + VALUE_BYTES * json.iter().filter(|&&byte| byte == b',').count()
}

pub(super) struct Memory {
    turns: Semaphore,
    units: Semaphore,
    budget: usize,
}

/// Why work on a map cannot go on.
#[derive(Debug, thiserror::Error)]
pub(super) enum NoRoom {
    #[error("it must wait for {0} bytes")]
    Yet(usize),
    #[error("it needs more than the whole budget")]
    Ever,
}

/// What one reconcile may use.
pub(super) struct Room<'a> {
    memory: &'a Memory,
    units: SemaphorePermit<'a>,
    /// What the map's own object takes.
    base: usize,
    _turn: SemaphorePermit<'a>,
}

impl Memory {
    pub fn new(budget: usize) -> Self {
        let units = Semaphore::new(units(budget) as usize);
        Self { turns: Semaphore::new(TURNS), units, budget }
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    /// Waits for a turn with room for `bytes`, or for the whole budget if that is less.
    pub async fn enter(&self, bytes: usize) -> Room<'_> {
        let units = self.units.acquire_many(units(bytes.min(self.budget))).await;
        let (units, turn) = units.ok().zip(self.turns.acquire().await.ok()).expect("never closed");
        Room { memory: self, units, base: 0, _turn: turn }
    }
}

impl Room<'_> {
    /// Makes room for the map's own object. It is never refused for good: a stall is written to it.
    pub fn fit_object(&mut self, bytes: usize) -> Result<(), NoRoom> {
        self.base = bytes;
        self.fit(0)
    }

    /// Makes room for `bytes` beside that. It cannot wait, as two that did might wait for each other.
    pub fn fit(&mut self, bytes: usize) -> Result<(), NoRoom> {
        let budget = self.memory.budget;
        if bytes > budget.max(SMALL_BYTES) {
            return Err(NoRoom::Ever);
        }
        let total = self.base.saturating_add(bytes).min(budget);
        let lacking = units(total).saturating_sub(self.units.num_permits() as u32);
        let more = self.memory.units.try_acquire_many(lacking).map_err(|_| NoRoom::Yet(total))?;
        self.units.merge(more);
        Ok(())
    }
}

fn units(bytes: usize) -> u32 {
    let units = if bytes > SMALL_BYTES { bytes.div_ceil(UNIT_BYTES) } else { 0 };
    units.try_into().unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn large_maps_wait_for_each_other_and_small_ones_for_none_of_them() {
        let memory = Memory::new(100 << 20);
        let mut first = memory.enter(0).await;
        first.fit(60 << 20).unwrap();
        assert!(matches!(first.fit(101 << 20), Err(NoRoom::Ever)));
        assert!(matches!(memory.enter(0).await.fit(60 << 20), Err(NoRoom::Yet(_))));

        let mut waiting = Vec::from_iter((0..TURNS * 2).map(|_| memory.enter(60 << 20).boxed()));
        assert!(waiting.iter_mut().all(|large| large.now_or_never().is_none()));
        memory.enter(0).now_or_never().unwrap().fit(SMALL_BYTES).unwrap();
        drop(first);
        waiting.remove(0).await.fit(60 << 20).unwrap();
    }
}
