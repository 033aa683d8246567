//! The engine's state machine for one write, in a form that a state can hold.

use bytes::Bytes;
use shardmap::engine::{
    clock::Now,
    protocol::{Change, Round, Write},
    record::Version,
};

use crate::{
    clock::TTL_MS,
    controller::Map,
    memo::{Interned, Memo},
    scope::Request,
    set::Set,
    store::{Records, writer_of},
    world::System,
};

pub type Machine = Interned<Write>;
/// What a machine makes of an input, under a status and between two times.
pub type Rounds = Memo<(Machine, Map, Input, [u64; 2]), (Machine, Output)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Start,
    /// By node.
    Found([Records; 3]),
    Held(Option<Version>),
}

/// A [`Round`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Output {
    LookUp { survey: Set },
    Send(Records),
    Done,
    Unroutable,
}

impl System {
    /// The write with this number, whose router's clock is `lead` microseconds past `now`.
    pub fn new_write(&self, request: Request, number: usize, now: Now, lead: u8) -> Machine {
        let (named, expires_at) = match request {
            Request::Put(position) => (Some(position.into()), None),
            Request::Expiring(position) => (Some(position.into()), Some(now.latest + TTL_MS)),
            Request::Delete | Request::Get => (None, Some(now.latest)),
        };
        let placement = self.scope.placement;
        let position = placement.position_of(b"0").unwrap().or(named);
        let value = named.map(|_| Bytes::new());
        let change = Change { key: Bytes::new(), value, expires_at, position, tried: Vec::new() };
        let time = now.latest * 1000 + u64::from(lead);
        self.intern(Write::new(change, Version { time, writer: writer_of(number) }, placement, now))
    }

    pub fn step(&self, machine: Machine, map: Map, input: Input, now: Now) -> (Machine, Output) {
        self.rounds.get((machine, map, input, [now.earliest, now.latest]), |_| {
            let mut write = Write::clone(&machine);
            let round = match input {
                Input::Start => write.start(map.view, now),
                Input::Found(found) => {
                    write.handle_found(map.view, &found.map(Records::to_vec).concat(), now)
                }
                Input::Held(highest) => write.handle_held(map.view, highest, now),
            };
            let output = match round {
                Ok(Round::LookUp(positions)) => {
                    Output::LookUp { survey: positions.iter().map(|&at| at as usize).collect() }
                }
                Ok(Round::Send(records)) => Output::Send(Records::of(&records)),
                Ok(Round::Done) => Output::Done,
                Ok(other) => panic!("{other:?}, though every put names a position"),
                Err(_) => Output::Unroutable,
            };
            (self.intern(write), output)
        })
    }

    fn intern(&self, write: Write) -> Machine {
        self.machines.get(write, |write| Interned::new(write.clone()))
    }
}
