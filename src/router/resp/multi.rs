//! What a connection keeps for its next `EXEC`: the keys that it watches, and the commands since `MULTI`.

use std::{collections::BTreeMap, mem};

use bytes::Bytes;

use super::{
    memory::{Allowance, Pool},
    request::cost,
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
}

/// What an `EXEC` runs.
pub struct Block<'a> {
    pub calls: Vec<Call>,
    pub watched: BTreeMap<Bytes, Stamp>,
    bytes: usize,
    allowance: Allowance<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Closed,
    Open,
    /// A command has been refused, so none will run.
    Doomed,
}

impl<'a> Multi<'a> {
    pub fn new(pool: &'a Pool) -> Self {
        let (calls, watched, bytes) = Default::default();
        let block = Block { calls, watched, bytes, allowance: Allowance::new(pool) };
        Self { pool, block, state: State::Closed }
    }

    pub fn is_open(&self) -> bool {
        self.state != State::Closed
    }

    pub fn open(&mut self) -> Reply {
        self.state = State::Open;
        Reply::OK
    }

    /// Queues a call, or has it run now if there has been no `MULTI`.
    pub fn take(&mut self, call: Call) -> Action<'a> {
        let room = match self.state {
            State::Closed => return Action::Run(call),
            State::Open => self.make_room(call.words()).map(|()| self.block.calls.push(call)),
            State::Doomed => Ok(()),
        };
        Action::Reply(room.map_or_else(|it| self.refuse(it, false), |()| Reply::status("QUEUED")))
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
                if self.block.watched.len() == MAX_TRANSACTION_KEYS {
                    return Err(Limit::Size.into());
                }
                self.make_room(std::slice::from_ref(key))?;
                self.block.watched.insert(key.clone(), Stamp(stamp.cast_unsigned()));
            }
        }
        Ok(Reply::OK)
    }

    /// It takes only spare memory. A client may take its time over `EXEC`, so nobody must wait for it.
    fn make_room(&mut self, words: &[Bytes]) -> Result<(), Reply> {
        let bytes = self.block.bytes + cost(words);
        if bytes > MAX_MEMORY {
            return Err(Limit::Size.into());
        } else if !self.block.allowance.try_grow(bytes) {
            return Err(Reply::Error(
                "OOM the router has no memory to spare for a transaction".into(),
            ));
        }
        self.block.bytes = bytes;
        Ok(())
    }
}
