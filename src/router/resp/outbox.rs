//! A client's socket, the replies that wait for it, and their memory.
//!
//! Whatever a connection waits for, it waits here, so that replies keep leaving, and a client that
//! has gone or does not read is noticed.

use std::{io, pin::pin, time::Duration};

use bytes::{Buf, BytesMut};
use futures::FutureExt;
use tokio::{
    io::{AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{
    PATIENCE,
    buffer::Buffer,
    hangup::{Socket, abandoned},
    memory::{Allowance, Pool},
    reply::Protocol,
};
use crate::engine::command::Reply;

/// Requests wait while this much is unread. Many clients send a whole pipeline before they read.
const MAX_UNREAD_BYTES: usize = 16 << 20;
/// The same before a client has presented its token.
const MAX_UNREAD_BY_STRANGER: usize = 8 << 10;
/// A client that takes this much is reading. Less may wait for the rest of a pipeline's replies.
const PROGRESS_BYTES: usize = 64 << 10;
/// For a client that has queued for the memory that it leaves unread, since the next may do the same.
const PATIENCE_WHILE_OTHERS_QUEUE: Duration = Duration::from_secs(3);
/// After a wait this long, replies do not wait for those of the next command.
const SLOW: Duration = Duration::from_millis(100);
/// How often a connection whose client does not read looks for spare memory, and at the time.
const TICK: Duration = Duration::from_millis(100);
const LINGER: Duration = Duration::from_secs(1);

/// Why a connection ends before its client is done.
#[derive(Debug, thiserror::Error)]
pub enum End {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the client stalled")]
    Stalled,
    #[error(
        "the client hung up while this command waited, so it may not have run, and no later one will"
    )]
    Abandoned,
}

pub struct Outbox<'a, S> {
    stream: S,
    unsent: Unsent<'a>,
    pub protocol: Protocol,
    pub is_trusted: bool,
    /// When the wait before the next command began, if that was a wait for memory.
    queued_at: Option<Instant>,
}

struct Unsent<'a> {
    buffer: Buffer,
    allowance: Allowance<'a>,
    /// Room for replies that are not in the buffer yet.
    promised: usize,
    /// TLS keeps bytes of its own.
    is_flushed: bool,
    /// Since when the client has not been reading, and what it has taken since.
    idle: Option<(Instant, usize)>,
}

impl<'a, S: Socket> Outbox<'a, S> {
    pub fn new(stream: S, pool: &'a Pool) -> Self {
        let (buffer, allowance) = (Buffer::default(), Allowance::new(pool));
        let unsent = Unsent { buffer, allowance, promised: 0, is_flushed: true, idle: None };
        Self { stream, unsent, protocol: Protocol::Resp2, is_trusted: false, queued_at: None }
    }

    pub fn is_empty(&self) -> bool {
        self.unsent.is_flushed
    }

    /// Waits for room, and adds the reply.
    pub async fn reply(&mut self, reply: &Reply) -> Result<(), End> {
        let size = reply.size();
        if !self.try_make_room(size) {
            Box::pin(self.make_room(size, size)).await?;
        }
        self.push(reply);
        self.keep_room(0);
        self.queued_at = None;
        Ok(())
    }

    /// Adds a reply that it has made room for.
    pub fn push(&mut self, reply: &Reply) {
        self.unsent.buffer.push(reply, self.protocol);
        self.unsent.is_flushed = false;
    }

    /// The same for replies that are encoded already.
    pub fn append(&mut self, replies: Buffer) {
        self.unsent.buffer.append(replies);
        self.unsent.is_flushed = false;
    }

    /// Makes room for `bytes` of replies beside those that it has, if that much is spare.
    pub fn try_make_room(&mut self, bytes: usize) -> bool {
        let Unsent { buffer, allowance, promised, .. } = &mut self.unsent;
        let limit = if self.is_trusted { MAX_UNREAD_BYTES } else { MAX_UNREAD_BY_STRANGER };
        let has_room = buffer.remaining() < limit && allowance.try_grow(buffer.memory() + bytes);
        if has_room {
            *promised = bytes.max(*promised);
        }
        has_room
    }

    /// The same, but waits. If it has to queue, then for `at_most`, so that it need not queue again.
    pub async fn make_room(&mut self, bytes: usize, at_most: usize) -> Result<(), End> {
        let began = Instant::now();
        while !self.try_make_room(bytes) {
            if self.unsent.is_flushed {
                let queue = self.unsent.allowance.queue_for(at_most);
                let granted = self.await_memory(queue).await?;
                self.unsent.allowance.grant(granted);
                self.unsent.promised = at_most;
                break;
            }
            self.send_or_tick().await?;
            self.unsent.check_hoarding()?;
            if began.elapsed() > PATIENCE && self.unsent.is_neglected_for(PATIENCE) {
                return Err(End::Stalled);
            }
        }
        Ok(())
    }

    /// Gives back the room that it has made, but for `bytes`.
    pub fn keep_room(&mut self, bytes: usize) {
        self.unsent.promised = bytes;
        self.unsent.give_back();
    }

    /// Waits for a place in a queue for memory.
    pub async fn await_memory<T>(&mut self, queue: impl Future<Output = T>) -> Result<T, End> {
        let began = Instant::now();
        let granted = self.attend(true, &Notify::new(), began, queue).await;
        self.queued_at = Some(began);
        granted
    }

    /// Waits for the nodes. `held_up` is told when a write has to wait for one that has failed.
    pub async fn await_nodes<T>(
        &mut self,
        held_up: &Notify,
        work: impl Future<Output = T>,
    ) -> Result<T, End> {
        // A hang-up may have been stuck behind the request that waited.
        let began = self.queued_at.take().unwrap_or_else(Instant::now);
        self.attend(self.unsent.buffer.remaining() > PROGRESS_BYTES, held_up, began, work).await
    }

    /// The same for one of the many waits of a command that `began` then.
    pub async fn await_more<T>(
        &mut self,
        began: Instant,
        work: impl Future<Output = T>,
    ) -> Result<T, End> {
        self.attend(true, &Notify::new(), began, work).await
    }

    /// Sends what the socket takes at once, if that is much or if the command that `began` was slow.
    pub fn hurry(&mut self, began: Instant) -> Result<(), End> {
        // A hang-up may be stuck behind input that fills the socket. A reply then draws a reset.
        if self.unsent.buffer.remaining() > PROGRESS_BYTES || began.elapsed() > SLOW {
            self.unsent.send_some(&mut self.stream).now_or_never().transpose()?;
        }
        Ok(())
    }

    /// Sends replies until input comes, which it adds. False if the client has closed its side.
    pub async fn receive(&mut self, input: &mut BytesMut) -> Result<bool, End> {
        let (mut reading, mut writing) = tokio::io::split(&mut self.stream);
        while !self.unsent.is_flushed {
            self.unsent.check_hoarding()?;
            tokio::select! {
                biased;
                sent = self.unsent.send_some(&mut writing) => sent?,
                read = reading.read_buf(input) => return Ok(read? > 0),
                () = sleep(TICK) => {}
            }
        }
        Ok(reading.read_buf(input).await? > 0)
    }

    /// Sends the rest, to a client that reads it, and ends the connection.
    pub async fn close(mut self) -> Result<(), End> {
        self.keep_room(0);
        while !self.unsent.is_flushed {
            self.send_or_tick().await?;
            self.unsent.check_hoarding()?;
            if self.unsent.is_neglected_for(PATIENCE) {
                return Err(End::Stalled);
            }
        }
        let linger = async {
            self.stream.shutdown().await?;
            // Closing with unread input resets the connection, and the last reply would be lost.
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await.map(drop)
        };
        Ok(timeout(LINGER, linger).await.unwrap_or(Ok(()))?)
    }

    /// Waits for `event`, unless the client hangs up on a wait that `began` too long ago.
    async fn attend<T>(
        &mut self,
        sends_meanwhile: bool,
        held_up: &Notify,
        began: Instant,
        event: impl Future<Output = T>,
    ) -> Result<T, End> {
        let mut event = pin!(event);
        // Sending and watching both need the socket, so they take turns.
        while sends_meanwhile && !self.unsent.is_flushed {
            if abandoned(self.stream.tcp(), held_up, began).now_or_never().is_some() {
                return Err(End::Abandoned);
            }
            tokio::select! {
                biased;
                outcome = &mut event => return Ok(outcome),
                sent = self.send_or_tick() => sent?,
            }
            self.unsent.check_hoarding()?;
        }
        tokio::select! {
            biased;
            () = abandoned(self.stream.tcp(), held_up, began) => Err(End::Abandoned),
            outcome = event => Ok(outcome),
        }
    }

    async fn send_or_tick(&mut self) -> io::Result<()> {
        timeout(TICK, self.unsent.send_some(&mut self.stream)).await.unwrap_or(Ok(()))
    }
}

impl Unsent<'_> {
    /// One step of sending, safe to cancel.
    async fn send_some(&mut self, writing: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let (_, taken) = self.idle.get_or_insert_with(|| (Instant::now(), 0));
        if self.buffer.has_remaining() {
            match writing.write_buf(&mut self.buffer).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                bytes => *taken += bytes,
            }
            self.idle.take_if(|(_, taken)| *taken >= PROGRESS_BYTES);
            self.give_back();
        }
        if !self.buffer.has_remaining() {
            writing.flush().await?;
            (self.is_flushed, self.idle) = (true, None);
        }
        Ok(())
    }

    fn give_back(&mut self) {
        self.allowance.shrink_to(self.buffer.memory() + self.promised);
    }

    fn is_neglected_for(&self, time: Duration) -> bool {
        self.idle.is_some_and(|(since, _)| since.elapsed() > time)
    }

    /// A client may leave replies unread for as long as nobody needs their memory.
    fn check_hoarding(&self) -> Result<(), End> {
        let patience =
            if self.allowance.has_queued() { PATIENCE_WHILE_OTHERS_QUEUE } else { PATIENCE };
        if self.is_neglected_for(patience) && self.allowance.is_in_the_way() {
            Err(End::Stalled)
        } else {
            Ok(())
        }
    }
}
