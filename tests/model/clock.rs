//! Time as it passes, and as clocks show it of which one may be wrong.

use shardmap::engine::clock::Now;

use crate::{
    scope::Sabotage,
    world::{Action, System, World},
};

/// Time passes in steps of this many milliseconds. A request or a stray write lives to see one.
pub const TICK_MS: u64 = 10_000;
/// The tick at which it all begins.
pub const START: u8 = 12;
/// A value that expires does so before the next tick.
pub const TTL_MS: u64 = TICK_MS / 2;
/// After this many ticks, the grace of every dead record is over.
const LONG_WAIT: u8 = 2;
/// A wrong clock is off by far more than the grace.
const SKEW: u8 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Clock {
    Router(u8),
    Node(u8),
    ApiServer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Skew {
    Ahead(Clock),
    Behind(Clock),
}

impl World {
    pub fn clock_actions(&self, system: &System, actions: &mut Vec<Action>) {
        if self.budget.waits > 0 {
            let jobs = self.routers.iter().filter_map(|router| router.job.map(|job| job.began));
            match jobs.chain(self.on_their_way().map(|sent| sent.began)).min() {
                None => actions.push(Action::Wait { ticks: LONG_WAIT }),
                Some(began) if began == self.tick => actions.push(Action::Wait { ticks: 1 }),
                Some(_) => {}
            }
        }
        if self.budget.jumps > 0 && self.skew.is_some() {
            actions.push(Action::Jump { to: None });
        } else if self.budget.jumps > 0 {
            actions.extend(system.scope.skews.iter().map(|&skew| Action::Jump { to: Some(skew) }));
        }
    }

    pub fn wait(&mut self, ticks: u8) {
        self.tick += ticks;
        self.ledger.expire();
        // A node acts on what the other holders have told it within moments, or not at all.
        self.nodes.iter_mut().for_each(|node| node.work.doomed = None);
    }

    /// What a process makes of the time. No peer helps it, since one that does ends all doubt.
    pub fn now(&self, system: &System, own: Clock) -> Now {
        let (own, api_server) = (self.shows(own), self.shows(Clock::ApiServer));
        if system.is_sabotaged(Sabotage::OneClock) {
            return Now::exactly(own);
        }
        Now::agreed(own, api_server..=api_server, None)
    }

    fn shows(&self, clock: Clock) -> u64 {
        let tick = match self.skew {
            Some(Skew::Ahead(wrong)) if wrong == clock => self.tick + SKEW,
            Some(Skew::Behind(wrong)) if wrong == clock => self.tick - SKEW,
            _ => self.tick,
        };
        u64::from(tick) * TICK_MS
    }
}
