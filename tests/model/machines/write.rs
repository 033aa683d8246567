//! A router's [`Write`].

use std::time::Duration;

use bytes::Bytes;
use shardmap::engine::{
    clock::Now,
    protocol::router::{Change, Round, Write, next_version_time},
    record::Version,
};

use super::lookup::{Looking, found};
use crate::{
    clock::TTL_MS,
    controller::Map,
    memo::{Interned, Interner, Memo},
    scope::Request,
    set::Set,
    store::{Records, writer_of},
    world::System,
};

pub type Machine = Interned<Write>;

/// A machine and its input, under a status and between two times.
type Turn = (Machine, Map, Input, [u64; 2]);

#[derive(Default)]
pub struct Writes {
    all: Interner<Write>,
    rounds: Memo<Turn, (Machine, Output)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Start,
    Found(Looking),
    Held(Option<Version>),
}

/// A [`Round`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Output {
    LookUp { survey: Set },
    Send(Records),
    Done,
    NeedsPosition,
    Unroutable,
}

impl System {
    /// The write with this number, whose router's clock is `lead` microseconds past `now`.
    pub fn new_write(&self, request: Request, number: usize, now: Now, lead: u8) -> Machine {
        let (named, ttl) = match request {
            Request::Put(position) => (Some(position.into()), None),
            Request::Expiring(position) => {
                (Some(position.into()), Some(Duration::from_millis(TTL_MS)))
            }
            Request::Set | Request::Delete | Request::Get => (None, None),
        };
        let placement = self.scope.placement;
        let position = if placement.uses_filters() { named } else { Some(0) };
        let value = (request != Request::Delete).then(Bytes::new);
        let change = Change::new(Bytes::new(), value, position, ttl, now);
        let version = Version {
            time: next_version_time(0, now) + u64::from(lead),
            writer: writer_of(number),
        };
        self.writes.all.get(Write::new(change, version, placement, now))
    }

    pub fn doubt(&self, machine: Machine) -> Machine {
        let mut write = Write::clone(&machine);
        write.handle_doubt();
        self.writes.all.get(write)
    }

    pub fn step(&self, machine: Machine, map: Map, input: Input, now: Now) -> (Machine, Output) {
        self.writes.rounds.get((machine, map, input, [now.earliest, now.latest]), |_| {
            let mut write = Write::clone(&machine);
            let round = match input {
                Input::Start => write.start(map.view, now),
                Input::Found(lookup) => write.handle_found(map.view, &found(lookup).unwrap(), now),
                Input::Held(highest) => write.handle_held(map.view, highest, now),
            };
            let output = match round {
                Ok(Round::LookUp(positions)) => {
                    Output::LookUp { survey: positions.iter().map(|&at| at as usize).collect() }
                }
                Ok(Round::Send(records)) => Output::Send(Records::of(&records)),
                Ok(Round::Done) => Output::Done,
                Ok(Round::NeedsPosition) => Output::NeedsPosition,
                Err(_) => Output::Unroutable,
            };
            (self.writes.all.get(write), output)
        })
    }
}
