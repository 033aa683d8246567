//! One client: reads requests, answers them in order, and gives up on a client that stalls.

use std::{io, time::Duration};

use bytes::BytesMut;
use futures::FutureExt;
use tokio::{
    io::{AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    execute::Run,
    hangup::{Socket, abandoned},
    reply::{Protocol, Reply},
    request::Reader,
    session::{Action, Session},
};
use crate::{router::Router, wire::security::Security};

/// How long a client may take to authenticate, to finish a request or to make room for replies.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// Requests wait while this much is unread. Many clients send a whole pipeline before they read.
const MAX_UNREAD_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 16 << 10;
/// A buffer that has held more than this is given back once it is empty.
const KEPT_BYTES: usize = 256 << 10;
const LINGER: Duration = Duration::from_secs(1);
/// After a run that took this long, replies do not wait for those of the next.
const SLOW: Duration = Duration::from_millis(100);
const ABANDONED: &str = "the client hung up while this command waited, so it may not have run, and \
                         no later one will";

pub async fn serve(
    mut stream: impl Socket,
    router: &Router,
    security: &Security,
    stop: &CancellationToken,
) -> io::Result<()> {
    let mut client = Client::new(router, security);
    let mut stopped = std::pin::pin!(stop.cancelled());
    while client.answer(&mut stream).await? {
        client.unflushed |= !client.output.is_empty();
        let (mut reading, mut writing) = tokio::io::split(&mut stream);
        let (deadline, has_room) = (client.deadline(), client.has_room());
        client.input.reserve(READ_BYTES);
        tokio::select! {
            biased;
            flushed = send_some(&mut writing, &mut client.output), if client.unflushed => {
                client.unflushed = !flushed?;
            }
            () = &mut stopped => break,
            () = async { sleep_until(deadline.unwrap_or_else(Instant::now)).await },
                if deadline.is_some() =>
            {
                client.reply(&Reply::error(format!("the client stalled for {PATIENCE:?}")));
                break;
            }
            read = reading.read_buf(&mut client.input), if has_room => {
                if read? == 0 {
                    break;
                }
            }
        }
    }
    timeout(PATIENCE, stream.write_all_buf(&mut client.output)).await??;
    timeout(LINGER, async {
        stream.shutdown().await?;
        // Closing with unread input resets the connection, and the last reply would be lost.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
    })
    .await?
}

/// One step of sending, safe to cancel. True once everything has left.
async fn send_some(
    writing: &mut (impl AsyncWrite + Unpin),
    output: &mut BytesMut,
) -> io::Result<bool> {
    if !output.is_empty() && writing.write_buf(output).await? == 0 {
        return Err(io::ErrorKind::WriteZero.into());
    }
    if output.is_empty() {
        writing.flush().await?;
    }
    Ok(output.is_empty())
}

struct Client<'a> {
    router: &'a Router,
    session: Session<'a>,
    reader: Reader,
    input: BytesMut,
    output: BytesMut,
    unflushed: bool,
    /// Since when the router has been waiting for it: to authenticate, to finish a request, or to read.
    owing_since: Option<Instant>,
    has_grown: bool,
}

impl<'a> Client<'a> {
    fn new(router: &'a Router, security: &'a Security) -> Self {
        Self {
            router,
            session: Session::new(security),
            reader: Reader::default(),
            input: BytesMut::new(),
            output: BytesMut::new(),
            unflushed: false,
            owing_since: None,
            has_grown: false,
        }
    }

    /// Answers the requests that have arrived, while there is room. False ends the connection.
    async fn answer(&mut self, stream: &mut impl Socket) -> io::Result<bool> {
        self.release_memory();
        let (mut run, held_up) = (Run::default(), Notify::new());
        let mut open = true;
        while open && self.has_room() {
            let protocol = self.session.protocol;
            let action = match self.reader.next(&mut self.input, self.session.limits()) {
                Ok(None) => break,
                Ok(Some(request)) => self.session.admit(&request),
                Err(cause) => Action::Close(Reply::error(format!("Protocol error: {cause}"))),
            };
            if self.session.authenticated {
                self.owing_since = None;
            }
            if !matches!(&action, Action::Run(data) if run.admits(data))
                && !self.finish(&mut run, &held_up, protocol, stream).await?
            {
                return Ok(false);
            }
            open = !matches!(action, Action::Close(_));
            match action {
                Action::Run(data) => run.push(data),
                Action::Reply(reply) | Action::Close(reply) => self.reply(&reply),
            }
        }
        Ok(self.finish(&mut run, &held_up, self.session.protocol, stream).await? && open)
    }

    /// Carries a run out. False if it was dropped halfway, because the client has gone.
    async fn finish(
        &mut self,
        run: &mut Run,
        held_up: &Notify,
        protocol: Protocol,
        stream: &mut impl Socket,
    ) -> io::Result<bool> {
        if matches!(run, Run::Empty) {
            return Ok(true);
        }
        let began = Instant::now();
        tokio::select! {
            biased;
            () = abandoned(stream.tcp(), held_up, began) => {
                Reply::error(ABANDONED).encode(protocol, &mut self.output);
                return Ok(false);
            }
            () = run.finish(self.router, held_up, protocol, &mut self.output) => {}
        }
        // A hang-up may be stuck behind input that fills the socket. A reply then draws a reset.
        if began.elapsed() > SLOW {
            let flushed = send_some(stream, &mut self.output).now_or_never().transpose()?;
            self.unflushed = flushed != Some(true);
        }
        Ok(true)
    }

    fn reply(&mut self, reply: &Reply) {
        reply.encode(self.session.protocol, &mut self.output);
    }

    fn has_room(&self) -> bool {
        let limit = if self.session.authenticated { MAX_UNREAD_BYTES } else { READ_BYTES };
        self.output.len() < limit
    }

    fn deadline(&mut self) -> Option<Instant> {
        let midway = self.reader.is_midway() || !self.input.is_empty();
        let owes = !self.session.authenticated || midway || !self.has_room();
        self.owing_since = owes.then(|| self.owing_since.unwrap_or_else(Instant::now));
        self.has_grown |= self.input.len().max(self.output.len()) > KEPT_BYTES;
        self.owing_since.map(|since| since + PATIENCE)
    }

    fn release_memory(&mut self) {
        if self.has_grown && self.input.is_empty() && self.output.is_empty() {
            (self.input, self.output, self.has_grown) = Default::default();
        }
    }
}
