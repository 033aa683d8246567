//! Writes that are still on their way after their router has stopped waiting for them.

use shardmap::engine::protocol::{node::Origin, replication::Route};

use crate::{
    landmarks::Landmark,
    replication::writes::Sent,
    scope::ROUTERS,
    set::Set,
    world::{System, World},
};

impl World {
    pub fn stray_can_arrive(&self, system: &System) -> bool {
        self.stray.is_some_and(|stray| self.admits_write(system, stray))
    }

    pub fn stray_arrives(&mut self, system: &System) {
        let stray = self.stray.unwrap();
        match stray.route {
            Route::Direct => {
                self.put(system, stray.node, Origin::Write(ROUTERS as u64), stray.records)
            }
            _ => self.lead(system, stray, None),
        }
        self.set_stray(None);
        system.reached.mark(Landmark::ArrivedLate);
    }

    pub fn set_stray(&mut self, stray: Option<Sent>) {
        if let Some(was) = std::mem::replace(&mut self.stray, stray) {
            self.note_if_over(was.write);
        }
    }

    pub fn on_their_way(&self) -> impl Iterator<Item = Sent> {
        self.stray.into_iter().chain(self.relays.into_iter().flatten().map(|relay| relay.sent))
    }

    /// A write that has failed is over once its last message has arrived or is lost.
    pub fn note_if_over(&mut self, write: usize) {
        if !self.is_under_way(write) && self.on_their_way().all(|sent| sent.write != write) {
            self.ledger.over |= Set::of(write);
        }
    }
}
