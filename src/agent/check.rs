//! Plays an agent's part for a service, with the repeats, late calls and rollbacks that a real one
//! makes only on a bad day.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use http::{StatusCode, Uri};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use self::Move::{Late, PeerDoes, Serves, Twice};
use super::{
    Hooks,
    hooks::{Answer, Body, Peer},
    lookups::Lookups,
    server,
};
use crate::engine::{
    Span, SpanSet,
    protocol::agent::{
        Assignment, Call,
        Hook::{self, Activate, Copy, Freeze, Release},
    },
};

const PAUSE: Duration = Duration::from_millis(100);

/// A check of one service.
#[non_exhaustive]
pub struct Check {
    /// Its hooks.
    pub hooks: Hooks,
    /// The node that the calls are for.
    pub name: String,
    /// The positions that are moved about, and deleted.
    pub range: Span,
    /// How long a hook may go on answering 202, and a service take to start.
    pub patience: Duration,
    /// What answers 2xx just while the service serves `range`.
    pub probe: Option<Uri>,
    /// The hooks and the address of a second service, to copy from.
    pub peer: Option<(Hooks, String)>,
    /// Where to serve an empty assignment.
    pub listen: Option<SocketAddr>,
    /// Whether to go on with a service that has had calls before.
    pub force: bool,
}

/// Each [`Twice`] and [`PeerDoes`] takes a new sequence.
#[derive(Clone, Copy)]
enum Move {
    /// A call, with the peer or without, and its repeat.
    Twice(Hook, bool),
    /// A call under the sequence before the last.
    Late(Hook),
    Serves(bool),
    PeerDoes(Hook),
}

#[rustfmt::skip]
const STORIES: [(&str, &[Move]); 7] = [
    ("It gets a new range", &[Serves(false), Twice(Activate, false), Serves(true)]),
    ("It freezes", &[Twice(Freeze, true), Serves(false), Late(Activate), Serves(false)]),
    ("The freeze is rolled back", &[Twice(Activate, false), Serves(true), Late(Freeze), Serves(true)]),
    ("It hands the range over", &[Twice(Freeze, true), Twice(Release, true), Late(Activate), Serves(false)]),
    ("Its copy is rolled back", &[PeerDoes(Activate), Twice(Copy, true), Serves(false), Twice(Release, true), Late(Copy)]),
    ("It takes the range over", &[Twice(Copy, true), PeerDoes(Freeze), Twice(Activate, true), Serves(true), Late(Copy), Late(Release), Serves(true)]),
    ("It stops, and goes on", &[Twice(Freeze, false), Twice(Activate, true), Serves(true), PeerDoes(Release), Twice(Freeze, false), Twice(Release, false)]),
];

impl Check {
    /// A check with no probe and no peer.
    pub fn new(hooks: Hooks, name: String, range: Span, patience: Duration) -> Self {
        Self { hooks, name, range, patience, probe: None, peer: None, listen: None, force: false }
    }

    /// Tells each story's name, with what the service got wrong in it.
    pub async fn run(&self, mut tell: impl FnMut(&str, &[String]) -> Result<()>) -> Result<()> {
        let _agent = match self.listen {
            Some(address) => Some(stand_in(address, &self.name).await?),
            None => None,
        };
        let mut sequence = self.greet(&self.hooks).await?;
        if let Some((hooks, _)) = &self.peer {
            sequence = sequence.max(self.greet(hooks).await.context("--peer-hooks")?);
        }
        for (story, moves) in STORIES {
            let mut faults = Vec::new();
            for &each in moves {
                sequence += u64::from(matches!(each, Twice(..) | PeerDoes(_)));
                faults.extend(self.play(each, sequence).await.err().map(|it| format!("{it:#}")));
            }
            tell(story, &faults)?;
        }
        Ok(())
    }

    /// Freezes everything, as an agent does at its start. Returns the sequence to go on from.
    ///
    /// An agent's sequences start at 1, so a service in use refuses this and comes to no harm.
    async fn greet(&self, hooks: &Hooks) -> Result<u64> {
        let (all, end) = (call(Freeze, Span::ALL), Instant::now() + self.patience);
        let body = Body::new(&self.name, 0, &all, None);
        let mut answer = self.finish(hooks, Freeze, &body).await;
        while answer.is_err() && self.listen.is_some() && Instant::now() < end {
            sleep(PAUSE).await;
            answer = self.finish(hooks, Freeze, &body).await;
        }
        let answer = answer.context("the first call, a freeze of every position")?;
        match answer.seen_sequence() {
            None if answer.status == StatusCode::OK => Ok(0),
            None => bail!("the first call, a freeze of every position, {}", answer.describe()),
            Some(seen) if self.force => Ok(seen.min(i64::MAX as u64)),
            Some(seen) => bail!(
                "the service has had calls up to sequence {seen}, so it may be in use: check a new \
                 one, or pass --force"
            ),
        }
    }

    async fn play(&self, each: Move, sequence: u64) -> Result<()> {
        match each {
            Twice(hook, with_peer) => {
                let once = || self.expect_done(&self.hooks, hook, sequence, with_peer);
                once().await.context(hook)?;
                once().await.with_context(|| format!("{hook}, called again"))
            }
            PeerDoes(hook) => match &self.peer {
                Some((hooks, _)) => (self.expect_done(hooks, hook, sequence, false).await)
                    .with_context(|| format!("the peer's {hook}")),
                None => Ok(()),
            },
            Late(hook) => {
                let call = call(hook, self.range);
                let answer =
                    self.hooks.call(hook, &Body::new(&self.name, sequence - 1, &call, None)).await;
                let answer = answer.with_context(|| format!("a late {hook}"))?;
                ensure!(
                    answer.seen_sequence() == Some(sequence),
                    "a late {hook} must be refused with 409 and {{\"sequence\": {sequence}}}, but it {}",
                    answer.describe()
                );
                Ok(())
            }
            Serves(should) => {
                let Some(probe) = &self.probe else { return Ok(()) };
                let answer = self.hooks.get(probe).await.context("the probe")?;
                let duty = if should { "must serve" } else { "must not serve" };
                let is_right = answer.status.is_success() == should;
                ensure!(is_right, "it {duty} the range, but the probe {}", answer.describe());
                Ok(())
            }
        }
    }

    async fn expect_done(
        &self,
        hooks: &Hooks,
        hook: Hook,
        sequence: u64,
        with_peer: bool,
    ) -> Result<()> {
        let peer = self.peer.as_ref().filter(|_| with_peer);
        let peer =
            peer.map(|(_, address)| Peer { name: "peer".into(), address: Some(address.clone()) });
        let call = call(hook, self.range);
        let answer =
            self.finish(hooks, hook, &Body::new(&self.name, sequence, &call, peer)).await?;
        ensure!(answer.status == StatusCode::OK, "it must answer 200, but {}", answer.describe());
        Ok(())
    }

    /// The first answer that is not a 202.
    async fn finish(&self, hooks: &Hooks, hook: Hook, body: &Body<'_>) -> Result<Answer> {
        let end = Instant::now() + self.patience;
        loop {
            let answer = hooks.call(hook, body).await?;
            if answer.status != StatusCode::ACCEPTED {
                return Ok(answer);
            }
            if !answer.body.is_empty() {
                answer.progress().context("the body of a 202 must be empty, or have bytesDone")?;
            }
            ensure!(Instant::now() < end, "it still answers 202 after {:?}", self.patience);
            sleep(PAUSE).await;
        }
    }
}

fn call(hook: Hook, range: Span) -> Call {
    let shards = if range == Span::ALL { Vec::new() } else { vec!["check".to_owned()] };
    Call { hook, ranges: range.into(), shards, peer: None }
}

async fn stand_in(address: SocketAddr, name: &str) -> Result<AbortOnDropHandle<Infallible>> {
    let lookups =
        Arc::new(Lookups::new(watch::channel(Default::default()).1, Some(name.to_owned())));
    let nothing = Assignment { sequence: 0, ranges: SpanSet::default(), shards: Vec::new() };
    lookups.publish(Some(&Arc::new(nothing)));
    let served = server::serve(server::listen(address).await?, lookups.routes());
    Ok(AbortOnDropHandle::new(tokio::spawn(served)))
}
