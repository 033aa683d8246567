//! One client: reads requests, answers them in order, and gives up on a client that stalls.

use futures::FutureExt;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{
    PATIENCE, Port, atomic,
    buffer::Buffer,
    client::Client,
    exec,
    execute::Run,
    hangup::Socket,
    inbox::Inbox,
    multi::Block,
    outbox::{End, Outbox},
    request::{Need, Next},
    session::{Action, Session},
    task::Task,
};
use crate::engine::command::{
    Call, Program, Reply,
    table::{Effect, Verb},
};

pub async fn serve(
    stream: impl Socket,
    client: Client,
    port: &Port,
    stop: &CancellationToken,
) -> Result<(), End> {
    let mut outbox = Outbox::new(stream, &port.budget.replies);
    let session = Session::new(&port.config, client, &port.budget.writes);
    outbox.is_trusted = session.authenticated;
    let connection = Connection {
        port,
        session,
        inbox: Inbox::new(&port.budget),
        outbox: &mut outbox,
        run: Run::default(),
        owing_since: None,
    };
    match connection.converse(stop).await {
        Ok(()) => {}
        Err(End::Io(error)) => return Err(error.into()),
        Err(end) => {
            port.metrics.stalled_connections.inc_by(matches!(end, End::Stalled).into());
            outbox.push(&Reply::error(end));
        }
    }
    outbox.close().await
}

struct Connection<'a, 'b, S> {
    port: &'a Port,
    session: Session<'a>,
    inbox: Inbox<'a>,
    outbox: &'b mut Outbox<'a, S>,
    /// Commands that wait for others to join them.
    run: Run,
    /// Since when the router has been waiting for it to authenticate, or to finish what it has begun.
    owing_since: Option<Instant>,
}

impl<S: Socket> Connection<'_, '_, S> {
    async fn converse(mut self, stop: &CancellationToken) -> Result<(), End> {
        let mut stopped = std::pin::pin!(stop.cancelled());
        while self.answer(stop).await? {
            let owes =
                !self.session.authenticated || self.inbox.is_midway() || self.inbox.is_in_the_way();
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
            self.inbox.multi = self.session.multi.memory();
            let action = match self.inbox.next(self.session.limits()) {
                Ok(Next::Input) if !stop.is_cancelled() && self.read_more_writes()? => continue,
                Ok(Next::Input) => return self.finish_run().await.map(|()| true),
                Ok(Next::Room(need)) => {
                    self.make_room(need).await?;
                    continue;
                }
                Ok(Next::Request(request)) => self.session.admit(request),
                Err(cause) => Action::Close(Reply::error(format!("Protocol error: {cause}"))),
            };
            let goes_on = self.session.multi.is_open() && self.inbox.is_in_the_way();
            if self.session.authenticated && !goes_on {
                self.owing_since = None;
            }
            match action {
                Action::Run(call) => self.perform(call).await?,
                Action::Exec(block) => Box::pin(self.exec(block)).await?,
                Action::Reply(reply) => self.reply(&reply).await?,
                Action::Close(reply) => return self.reply(&reply).await.map(|()| false),
            }
        }
    }

    /// Adds a call to the run, which it first finishes if it must.
    async fn perform(&mut self, call: Call) -> Result<(), End> {
        if let Some(reply) = self.session.answer(&call) {
            return self.reply(&reply).await;
        } else if let Effect::Router(Verb::Watch) = call.command.effect {
            return Box::pin(self.watch(call)).await;
        }
        let (name, is_watched) = (call.command.name, self.session.multi.is_watching(&call));
        let mut task = match Task::of(call, &self.port.router.0, is_watched) {
            Ok(task) => task,
            Err(reply) => return self.reply(&reply).await,
        };
        while let Some(later) = self.run.push(name, task) {
            self.finish_run().await?;
            task = later;
        }
        Ok(())
    }

    async fn watch(&mut self, call: Call) -> Result<(), End> {
        self.finish_run().await?;
        let answer = atomic::run(self.port, Program::of(call.clone()), self.outbox).await?;
        let outcome = self.session.multi.watch(&call, atomic::only_reply(answer, &call));
        self.outbox.reply(&outcome.unwrap_or_else(|error| error)).await
    }

    async fn exec(&mut self, mut block: Block<'_>) -> Result<(), End> {
        self.finish_run().await?;
        let began = Instant::now();
        if exec::is_pipeline(self.port, &block) {
            let mut array = Buffer::default();
            array.begin_array(block.calls.len());
            self.outbox.append(array);
            for call in block.calls.drain(..) {
                self.perform(call).await?;
            }
            self.finish_run().await?;
        } else {
            let reply = exec::run(self.port, &block, &mut self.session, self.outbox).await?;
            self.outbox.reply(&reply).await?;
        }
        self.port.metrics.note_commands("exec", 1, began.elapsed());
        Ok(())
    }

    /// Adds a reply that needs no node, after those of the run.
    async fn reply(&mut self, reply: &Reply) -> Result<(), End> {
        self.finish_run().await?;
        self.outbox.protocol = self.session.protocol;
        self.outbox.is_trusted = self.session.authenticated;
        self.outbox.reply(reply).await
    }

    /// Writes that go together share their commits, so they take in what else has come already.
    fn read_more_writes(&mut self) -> Result<bool, End> {
        if !self.run.has_writes() || !self.outbox.is_empty() {
            return Ok(false);
        }
        self.outbox.receive(self.inbox.input()).now_or_never().unwrap_or(Ok(false))
    }

    async fn finish_run(&mut self) -> Result<(), End> {
        self.run.finish(self.port, self.outbox).await?;
        self.inbox.release_earlier();
        Ok(())
    }

    /// Makes room for a request: by carrying out those before it, or else by queuing.
    async fn make_room(&mut self, need: Need) -> Result<(), End> {
        self.finish_run().await?;
        self.session.multi.give_way_to(need.bytes);
        self.inbox.multi = self.session.multi.memory();
        if !self.inbox.try_make_room(need) {
            let granted = self.outbox.await_memory(self.inbox.queue_for(need)).await?;
            self.inbox.grant(granted);
            self.owing_since = None;
        }
        Ok(())
    }
}
