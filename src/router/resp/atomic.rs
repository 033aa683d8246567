//! Commands and transactions that run on the primary of their keys.

use futures::future::join_all;
use itertools::Itertools;

use super::{
    Port,
    hangup::Socket,
    outbox::{End, Outbox},
    spread,
};
use crate::{
    engine::{
        command::{Call, Limit, Program, Reply, table::Effect},
        protocol::replication::NoPrimary,
    },
    router::{
        Error, Inner,
        transact::{Progress, Transacting},
    },
};

/// Why a program has no reply.
#[derive(Clone)]
pub enum Refusal {
    NoPrimary(NoPrimary),
    TooLarge,
    /// Unlike the two above, it may have taken effect.
    Interrupted,
    Failed(Error),
}

type Answer = Result<Reply, Refusal>;

impl Refusal {
    /// For the command of this name.
    pub fn reply(self, name: &str) -> Reply {
        match self {
            Self::NoPrimary(cause @ NoPrimary::CrossSlot) => {
                Reply::Error(format!("CROSSSLOT {cause}"))
            }
            Self::NoPrimary(NoPrimary::Key(cause)) => Reply::error(cause),
            Self::NoPrimary(cause) if name == "set" => {
                Reply::error(format!("'set' with NX, XX, IFEQ, GET or KEEPTTL {cause}"))
            }
            Self::NoPrimary(cause) => Reply::error(format!("'{name}' {cause}")),
            Self::TooLarge => Limit::Size.into(),
            Self::Interrupted => {
                Reply::error(Error::OutcomeUnknown("replication was turned off".into()))
            }
            Self::Failed(error) => Reply::error(error),
        }
    }
}

/// What `EXEC` answers for the program. The outbox has room for that.
pub async fn run(
    port: &Port,
    program: Program,
    outbox: &mut Outbox<'_, impl Socket>,
) -> Result<Answer, End> {
    let router = &*port.router.0;
    match begin(router, program.clone()) {
        Ok(Some(transacting)) => complete(router, transacting, outbox).await,
        Ok(None) => {
            let reply = port.scripts.run(program, router.clock.now());
            outbox.await_more(tokio::time::Instant::now(), reply).await.map(Ok)
        }
        Err(refusal) => Ok(Err(refusal)),
    }
}

/// Runs one call, and adds its reply.
pub async fn run_one(
    port: &Port,
    call: Call,
    outbox: &mut Outbox<'_, impl Socket>,
) -> Result<(), End> {
    let call = match port.scripts.resolve(call).await {
        Ok(call) => call,
        Err(error) => return outbox.reply(&error).await,
    };
    let answer = run(port, Program::of(call.clone()), outbox).await?;
    reply(port, call, answer, outbox).await
}

async fn reply(
    port: &Port,
    call: Call,
    answer: Answer,
    outbox: &mut Outbox<'_, impl Socket>,
) -> Result<(), End> {
    match (answer, call.command.effect) {
        // These take any keys, so they do what they can. Like a plain SET, they can be repeated.
        (
            Err(Refusal::NoPrimary(_) | Refusal::TooLarge | Refusal::Interrupted),
            Effect::Spread(each, _),
        ) => {
            outbox.keep_room(0);
            spread::run(port, each, call, outbox).await
        }
        (answer, _) => outbox.reply(&only_reply(answer, &call)).await,
    }
}

/// Runs calls that each have one key, as many at once as there is room for the replies of. Those of
/// one key follow each other, and go as one transaction.
pub async fn run_each(
    port: &Port,
    calls: Vec<Call>,
    outbox: &mut Outbox<'_, impl Socket>,
) -> Result<(), End> {
    let router = &*port.router.0;
    let chains = calls.chunk_by(|one, next| one.keys().eq(next.keys()));
    let programs = chains.clone().map(|it| Program { calls: it.to_vec(), watched: Vec::new() });
    let begun = programs.map(|program| begin(router, program).ok().flatten());
    let all = (calls.len() > 1).then(|| begun.collect::<Option<Vec<_>>>()).flatten();
    let all = all.filter(|all| outbox.try_make_room(all.iter().map(Transacting::room).sum()));
    let Some(mut all) = all else { return run_singly(port, &calls, outbox).await };
    let (errand, room) = (router.begin(), all.iter().map(Transacting::room).sum());
    let advances = join_all(all.iter_mut().map(|each| each.advance(router, &errand)));
    let progress = outbox.await_nodes(&errand.held_up, advances).await?;
    for (chain, transacting, progress) in itertools::izip!(chains.collect_vec(), all, progress) {
        let answer = match settle(progress) {
            Some(answer) => answer,
            None => complete(router, transacting, outbox).await?,
        };
        match answer {
            Ok(Reply::Array(replies)) => replies.iter().for_each(|reply| outbox.push(reply)),
            // Together they are over a limit, and have done nothing.
            Ok(_) | Err(Refusal::TooLarge) => run_singly(port, chain, outbox).await?,
            Err(refusal) => {
                for call in chain {
                    reply(port, call.clone(), Err(refusal.clone()), outbox).await?;
                }
            }
        }
        outbox.keep_room(room);
    }
    outbox.keep_room(0);
    Ok(())
}

async fn run_singly(
    port: &Port,
    calls: &[Call],
    outbox: &mut Outbox<'_, impl Socket>,
) -> Result<(), End> {
    for call in calls {
        run_one(port, call.clone(), outbox).await?;
    }
    Ok(())
}

/// The reply to a program of one call.
pub fn only_reply(answer: Answer, call: &Call) -> Reply {
    match answer {
        Ok(Reply::Array(mut replies)) if replies.len() == 1 => replies.swap_remove(0),
        Ok(over_a_limit) => over_a_limit,
        Err(refusal) => refusal.reply(call.command.name),
    }
}

/// None for a program that has no keys.
fn begin(router: &Inner, program: Program) -> Result<Option<Transacting>, Refusal> {
    let position = router.table.view().position_for(&program).map_err(Refusal::NoPrimary)?;
    program.check().map_err(|_| Refusal::TooLarge)?;
    Ok(position.map(|position| Transacting::new(router, program, position)))
}

async fn complete(
    router: &Inner,
    mut transacting: Transacting,
    outbox: &mut Outbox<'_, impl Socket>,
) -> Result<Answer, End> {
    let mut errand = router.begin();
    loop {
        let (room, began) = (transacting.room(), tokio::time::Instant::now());
        outbox.make_room(room, room).await?;
        // As for a read, the wait for memory does not count.
        errand.deadline += began.elapsed();
        let advance = transacting.advance(router, &errand);
        if let Some(answer) = settle(outbox.await_nodes(&errand.held_up, advance).await?) {
            return Ok(answer);
        }
    }
}

fn settle(progress: Result<Progress, Error>) -> Option<Answer> {
    match progress {
        Ok(Progress::Cramped) => None,
        Ok(Progress::Answered(reply)) => Some(Ok(reply)),
        Ok(Progress::TooLarge) => Some(Err(Refusal::TooLarge)),
        Ok(Progress::NoPrimary) => Some(Err(Refusal::NoPrimary(NoPrimary::Unreplicated))),
        Ok(Progress::Interrupted) => Some(Err(Refusal::Interrupted)),
        Err(error) => Some(Err(Refusal::Failed(error))),
    }
}
