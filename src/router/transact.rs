//! Takes a program to the primary of its keys, and tries again under the same id until it is answered.

use std::iter;

use super::{Error, Inner, read::Try, send::Unsent, tries::Errand};
use crate::{
    engine::{
        command::{MAX_TRANSACTION_BYTES, Program, Reply},
        protocol::replication::Route,
        record::Version,
    },
    wire::{
        SMALL_BYTES,
        proto::{self, Request},
    },
};

/// A program on its way. Its caller makes [`room`](Self::room) for the reply before each advance.
pub(super) struct Transacting {
    program: Program,
    position: i64,
    version: Version,
    is_in_doubt: bool,
    room: usize,
}

/// What has come of an advance.
pub(super) enum Progress {
    /// As `EXEC` would.
    Answered(Reply),
    /// It needs more room.
    Cramped,
    /// It needs more than a transaction may have, and has done nothing.
    TooLarge,
    /// Replication has been turned off, and it has done nothing.
    NoPrimary,
    /// Replication has been turned off, so no primary is left to tell what an earlier try has done.
    Interrupted,
}

impl Transacting {
    pub(super) fn new(router: &Inner, program: Program, position: i64) -> Self {
        let version = router.next_version(router.clock.now());
        let room = program.size().next_multiple_of(SMALL_BYTES).min(MAX_TRANSACTION_BYTES);
        Self { program, position, version, is_in_doubt: false, room }
    }

    pub(super) fn room(&self) -> usize {
        self.room
    }

    pub(super) async fn advance(
        &mut self,
        router: &Inner,
        errand: &Errand,
    ) -> Result<Progress, Error> {
        let mut tries = router.tries(errand);
        loop {
            match self.try_once(router, tries.current(), errand).await {
                Ok(progress) => {
                    if let Progress::Answered(_) = progress {
                        let writes = self.program.calls.iter().filter(|it| it.command.writes());
                        router.metrics.writes.inc_by(writes.count() as u64);
                    }
                    return Ok(progress);
                }
                Err(error) => tries.after(error, self.is_in_doubt).await?,
            }
        }
    }

    async fn try_once(
        &mut self,
        router: &Inner,
        Try { view, deadline, .. }: Try<'_>,
        errand: &Errand,
    ) -> Result<Progress, Error> {
        if view.route() != Route::Order {
            return Ok(if self.is_in_doubt { Progress::Interrupted } else { Progress::NoPrimary });
        }
        let (primary, now) = (view.primary(self.position)?, router.clock.now());
        let transaction = proto::Transaction::new(&self.program, self.position, self.version, now);
        let route = if self.is_in_doubt { Route::Retry } else { Route::Order };
        let request = Request {
            transaction: Some(Box::new(transaction)),
            route: proto::Route::from(route).into(),
            max_bytes: self.room as u64,
            ..Request::default()
        };
        let unsent = tokio::select! {
            biased;
            reply = router.pool.exchange(view, primary, request, deadline) => match reply {
                Ok(reply) => return self.read(primary, reply),
                Err(failure) => Unsent::Failed(primary.to_owned(), failure.into()),
            },
            unsent = router.deposed(view, iter::once(self.position)) => unsent,
        };
        if let Unsent::Failed(_, failure) = &unsent {
            self.is_in_doubt |= !failure.untouched && self.program.writes();
            if failure.of_follower {
                errand.held_up.notify_one();
            }
        }
        Err(unsent.into())
    }

    fn read(&mut self, primary: &str, reply: proto::Reply) -> Result<Progress, Error> {
        if let Some(answer) = reply.answer {
            return Ok(Progress::Answered((*answer).into()));
        }
        let needed = reply.withheld.first().map(|withheld| withheld.bytes as usize);
        match needed.ok_or_else(|| Error::node(primary, "it has no transactions; upgrade it"))? {
            needed @ ..=MAX_TRANSACTION_BYTES => {
                // With some to spare, so that a value that keeps growing is soon caught.
                self.room = (needed + needed / 4).max(2 * self.room).min(MAX_TRANSACTION_BYTES);
                Ok(Progress::Cramped)
            }
            _ if self.is_in_doubt => {
                Err(Error::OutcomeUnknown("its keys have grown beyond the limit".into()))
            }
            _ => Ok(Progress::TooLarge),
        }
    }
}
