//! One client: reads requests, answers them in order, and gives up on a client that stalls.

use futures::FutureExt;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{
    PATIENCE, Port,
    execute::Run,
    hangup::Socket,
    inbox::Inbox,
    outbox::{End, Outbox},
    reply::Reply,
    request::{Need, Next},
    session::{Action, Session},
};

pub async fn serve(stream: impl Socket, port: &Port, stop: &CancellationToken) -> Result<(), End> {
    let mut outbox = Outbox::new(stream, &port.budget.replies);
    let client = Client {
        port,
        session: Session::new(&port.security),
        inbox: Inbox::new(&port.budget),
        outbox: &mut outbox,
        run: Run::Empty,
        owing_since: None,
    };
    match client.converse(stop).await {
        Ok(()) => {}
        Err(End::Io(error)) => return Err(error.into()),
        Err(end) => {
            port.metrics.stalled_connections.inc_by(matches!(end, End::Stalled).into());
            outbox.push(&Reply::error(end));
        }
    }
    outbox.close().await
}

struct Client<'a, 'b, S> {
    port: &'a Port,
    session: Session<'a>,
    inbox: Inbox<'a>,
    outbox: &'b mut Outbox<'a, S>,
    /// Commands that wait for others to join them.
    run: Run,
    /// Since when the router has been waiting for it to authenticate, or to finish a request.
    owing_since: Option<Instant>,
}

impl<S: Socket> Client<'_, '_, S> {
    async fn converse(mut self, stop: &CancellationToken) -> Result<(), End> {
        let mut stopped = std::pin::pin!(stop.cancelled());
        while self.answer(stop).await? {
            let owes = !self.session.authenticated || self.inbox.is_midway();
            self.owing_since = owes.then(|| self.owing_since.unwrap_or_else(Instant::now));
            let deadline = self.owing_since.map(|since| since + PATIENCE);
            tokio::select! {
                biased;
                () = &mut stopped => break,
                () = async { sleep_until(deadline.unwrap_or_else(Instant::now)).await },
                    if deadline.is_some() => return Err(End::Stalled),
                is_open = self.outbox.receive(self.inbox.input()) => if !is_open? { break },
            }
        }
        Ok(())
    }

    /// Answers the requests that have arrived. False ends the connection.
    async fn answer(&mut self, stop: &CancellationToken) -> Result<bool, End> {
        loop {
            let action = match self.inbox.next(self.session.limits()) {
                Ok(Next::Input) if !stop.is_cancelled() && self.read_more_sets()? => continue,
                Ok(Next::Input) => return self.finish_run().await.map(|()| true),
                Ok(Next::Room(need)) => {
                    self.make_room(need).await?;
                    continue;
                }
                Ok(Next::Request(request)) => self.session.admit(&request),
                Err(cause) => Action::Close(Reply::error(format!("Protocol error: {cause}"))),
            };
            if self.session.authenticated {
                self.owing_since = None;
            }
            if !matches!(&action, Action::Run(data) if self.run.admits(data)) {
                self.finish_run().await?;
            }
            self.outbox.protocol = self.session.protocol;
            self.outbox.is_trusted = self.session.authenticated;
            match action {
                Action::Run(data) => self.run.push(data),
                Action::Reply(reply) => self.outbox.reply(&reply).await?,
                Action::Close(reply) => return self.outbox.reply(&reply).await.map(|()| false),
            }
        }
    }

    /// Writes that go together share their commits, so they take in what else has come already.
    fn read_more_sets(&mut self) -> Result<bool, End> {
        if !matches!(self.run, Run::Sets(..)) || !self.outbox.is_empty() {
            return Ok(false);
        }
        self.outbox.receive(self.inbox.input()).now_or_never().unwrap_or(Ok(false))
    }

    async fn finish_run(&mut self) -> Result<(), End> {
        std::mem::take(&mut self.run).finish(self.port, self.outbox).await?;
        self.inbox.release_earlier();
        Ok(())
    }

    /// Makes room for a request: by carrying out those before it, or else by queuing.
    async fn make_room(&mut self, need: Need) -> Result<(), End> {
        self.finish_run().await?;
        if !self.inbox.try_make_room(need) {
            let granted = self.outbox.await_memory(self.inbox.queue_for(need)).await?;
            self.inbox.grant(granted);
            self.owing_since = None;
        }
        Ok(())
    }
}
