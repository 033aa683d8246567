//! A client's requests, from their first byte until they have been carried out, and their memory.

use bytes::BytesMut;

use super::{
    memory::{Allowance, Budget, WRITE_BYTES},
    request::{Limits, MAX_COST, Malformed, Need, Next, Reader, cost, is_read},
};
use crate::budget::Reservation;

const READ_BYTES: usize = 16 << 10;

pub struct Inbox<'a> {
    budget: &'a Budget,
    allowance: Allowance<'a>,
    input: BytesMut,
    reader: Reader,
    /// The memory of the request that was taken last, and of those before it that are still to run.
    latest: usize,
    earlier: usize,
    /// That of the commands which wait for `EXEC`. They count as one request that is still arriving.
    pub multi: Option<usize>,
}

impl<'a> Inbox<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        let (allowance, (input, reader)) = (Allowance::new(&budget.keys), Default::default());
        Self { budget, allowance, input, reader, latest: 0, earlier: 0, multi: None }
    }

    /// Where the next bytes from the client go.
    pub fn input(&mut self) -> &mut BytesMut {
        self.input.reserve(READ_BYTES.saturating_sub(self.input.len()));
        &mut self.input
    }

    pub fn is_midway(&self) -> bool {
        self.reader.is_midway() || !self.input.is_empty()
    }

    /// Whether its `MULTI` has memory that others may be waiting for.
    pub fn is_in_the_way(&self) -> bool {
        self.multi.is_some() && (self.allowance.has_queued() || self.allowance.is_in_the_way())
    }

    /// The next request, unless it needs more input, or more memory than is spare.
    pub fn next(&mut self, limits: Limits) -> Result<Next, Malformed> {
        self.earlier += std::mem::take(&mut self.latest);
        loop {
            let room = self.allowance.bytes().saturating_sub(self.before());
            let next = self.reader.next(&mut self.input, limits, room)?;
            match &next {
                Next::Room(need) if self.try_make_room(*need) => continue,
                Next::Request(request) => {
                    self.latest =
                        cost(request) + if is_read(&request[0]) { 0 } else { WRITE_BYTES };
                    if self.allowance.has_queued() && self.multi.is_none() {
                        self.allowance.shrink_to(self.earlier + self.latest);
                    }
                }
                _ => {}
            }
            return Ok(next);
        }
    }

    /// Every request but the latest has been carried out.
    pub fn release_earlier(&mut self) {
        // A request that has queued keeps all that it got until it is whole, or it would queue again.
        let is_filling = self.multi.is_some() || self.earlier == 0 && self.reader.is_midway();
        self.earlier = 0;
        if !(is_filling && self.allowance.has_queued()) {
            self.allowance.shrink_to(self.before() + self.latest + self.reader.cost());
        }
    }

    pub fn try_make_room(&mut self, need: Need) -> bool {
        let Budget { keys, writes, .. } = self.budget;
        let pool = if need.is_read && self.multi.is_none() { keys } else { writes };
        if !self.allowance.is_of(pool) {
            if self.earlier > 0 {
                return false;
            }
            self.allowance = Allowance::new(pool);
        }
        self.allowance.try_grow(self.before() + need.bytes)
    }

    /// Queues for all that the request may come to, once nothing earlier is left and nothing is spare.
    pub fn queue_for(&mut self, need: Need) -> impl Future<Output = Reservation> + use<'a> {
        self.allowance.queue_for(if self.multi.is_some() { MAX_COST } else { need.at_most })
    }

    pub fn grant(&mut self, queued: Reservation) {
        self.allowance.grant(queued);
    }

    fn before(&self) -> usize {
        self.earlier + self.multi.unwrap_or(0)
    }
}
