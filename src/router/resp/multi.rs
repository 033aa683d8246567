//! What a connection keeps for its next `EXEC`: the keys that it watches, and the commands since `MULTI`.

use std::{collections::BTreeMap, mem, slice};

use bytes::Bytes;

use super::{
    memory::{Allowance, Pool},
    request::{MAX_COST, cost},
    session::Action,
};
use crate::engine::command::{
    Call, Limit, MAX_TRANSACTION_BYTES, MAX_TRANSACTION_KEYS, Outcome, Reply, Stamp,
};

/// With what each word takes beside its bytes.
const MAX_MEMORY: usize = 2 * MAX_TRANSACTION_BYTES;

pub struct Multi<'a> {
    pool: &'a Pool,
    block: Block<'a>,
    state: State,
    /// The memory of the calls, which the connection's inbox provides.
    bytes: usize,
}

/// What an `EXEC` runs.
pub struct Block<'a> {
    pub calls: Vec<Call>,
    pub watched: BTreeMap<Bytes, Stamp>,
    watched_bytes: usize,
    allowance: Allowance<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Closed,
    Open,
    /// The request that is arriving does not fit, and will be refused.
    Overfull,
    /// A command has been refused, so none will run.
    Doomed,
}

impl<'a> Multi<'a> {
    pub fn new(pool: &'a Pool) -> Self {
        let (calls, watched, watched_bytes) = Default::default();
        let block = Block { calls, watched, watched_bytes, allowance: Allowance::new(pool) };
        Self { pool, block, state: State::Closed, bytes: 0 }
    }

    pub fn is_open(&self) -> bool {
        self.state != State::Closed
    }

    pub fn open(&mut self) -> Reply {
        self.state = State::Open;
        Reply::OK
    }

    /// That of its calls, while it takes more.
    pub fn memory(&self) -> Option<usize> {
        (self.state == State::Open).then_some(self.bytes)
    }

    /// Drops its calls if they leave no room for a request of this many bytes.
    pub fn give_way_to(&mut self, bytes: usize) {
        if self.memory().is_some_and(|own| own + bytes > MAX_COST) {
            self.clear();
            self.state = State::Overfull;
        }
    }

    /// Queues a call, or has it run now if there has been no `MULTI`.
    pub fn take(&mut self, call: Call) -> Action<'a> {
        match self.state {
            State::Closed => return Action::Run(call),
            State::Open if self.bytes + cost(call.words()) <= MAX_MEMORY => {
                self.bytes += cost(call.words());
                self.block.calls.push(call);
            }
            State::Open | State::Overfull => {
                return Action::Reply(self.refuse(Limit::Size.into(), false));
            }
            State::Doomed => {}
        }
        Action::Reply(Reply::status("QUEUED"))
    }

    /// The reply to a request that cannot even be queued.
    pub fn refuse(&mut self, refusal: Reply, is_exec: bool) -> Reply {
        if self.is_open() {
            self.clear();
            if let (true, Reply::Error(cause)) = (is_exec, &refusal) {
                let cause = cause.trim_start_matches("ERR ");
                return Reply::Error(format!(
                    "EXECABORT Transaction discarded because of: {cause}"
                ));
            }
            self.state = State::Doomed;
        }
        refusal
    }

    pub fn exec(&mut self) -> Result<Block<'a>, Reply> {
        if !self.is_open() {
            return Err(Reply::error("EXEC without MULTI"));
        }
        let Self { block, state, .. } = mem::replace(self, Self::new(self.pool));
        let aborted = "EXECABORT Transaction discarded because of previous errors.";
        if state == State::Open { Ok(block) } else { Err(Reply::Error(aborted.into())) }
    }

    pub fn discard(&mut self) -> Outcome {
        if self.is_open() { Ok(self.unwatch()) } else { Err(Reply::error("DISCARD without MULTI")) }
    }

    pub fn unwatch(&mut self) -> Reply {
        self.clear();
        Reply::OK
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.pool);
    }

    pub fn is_watching(&self, call: &Call) -> bool {
        let watched = &self.block.watched;
        !watched.is_empty() && call.keys().any(|key| watched.contains_key(key))
    }

    /// Takes the primary's reply to a `WATCH`, and gives the client's.
    pub fn watch(&mut self, call: &Call, reply: Reply) -> Outcome {
        let Reply::Array(stamps) = reply else { return Err(reply) };
        for (key, stamp) in call.keys().zip(stamps) {
            if let (Reply::Integer(stamp), false) = (stamp, self.block.watched.contains_key(key)) {
                self.block.watch(key, Stamp(stamp.cast_unsigned()))?;
            }
        }
        Ok(Reply::OK)
    }
}

impl Block<'_> {
    /// It takes only spare memory. A client may watch a key for long, so nobody must wait for it.
    fn watch(&mut self, key: &Bytes, stamp: Stamp) -> Result<(), Reply> {
        let bytes = self.watched_bytes + cost(slice::from_ref(key));
        if self.watched.len() == MAX_TRANSACTION_KEYS {
            return Err(Limit::Size.into());
        } else if !self.allowance.try_grow(bytes) {
            return Err(Reply::Error("OOM the router has no memory to spare for more keys".into()));
        }
        self.watched_bytes = bytes;
        self.watched.insert(key.clone(), stamp);
        Ok(())
    }
}
