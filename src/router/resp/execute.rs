//! Carries commands out, together where no client could tell the difference from its replies.

use std::{collections::HashSet, mem};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use tokio::time::Instant;

use super::{
    Port, atomic,
    hangup::Socket,
    listing,
    outbox::{End, Outbox},
    spread,
    task::{Task, Way},
    values,
};
use crate::{
    engine::{
        command::{Call, Program, Reply, table::Verb},
        protocol::Change,
    },
    router::{Explanation, Inner},
};

const CALLS_AT_ONCE: usize = 64;
pub const WRITES_AT_ONCE: usize = 1024;

/// Consecutive commands of a pipeline that run as one. They have one name.
#[derive(Default)]
pub struct Run {
    name: &'static str,
    tasks: Tasks,
    /// Of those that write. Only the calls of a chain may have the same.
    keys: HashSet<Bytes>,
}

#[derive(Default)]
enum Tasks {
    #[default]
    None,
    Reads(Vec<Call>),
    Puts(Vec<Change>),
    Imports(Vec<Change>),
    Updates(Vec<Call>),
    Alone(Way, Call),
}

impl Run {
    /// Adds a task of the command `name`, or hands it back if that must wait for those before it.
    pub fn push(&mut self, name: &'static str, task: Task) -> Option<Task> {
        let Self { tasks, keys, .. } = self;
        if let Tasks::None = tasks {
            self.name = name;
            *tasks = match task {
                Task::Read(_) => Tasks::Reads(Vec::new()),
                Task::Put(_) => Tasks::Puts(Vec::new()),
                Task::Import(_) => Tasks::Imports(Vec::new()),
                Task::Update(_) => Tasks::Updates(Vec::new()),
                Task::Alone(way, call) => {
                    *tasks = Tasks::Alone(way, call);
                    return None;
                }
            };
        }
        let mut admits = |key: &Bytes, most| keys.len() < most && keys.insert(key.clone());
        match (tasks, task) {
            (_, task) if name != self.name => return Some(task),
            (Tasks::Reads(calls), Task::Read(call)) if calls.len() < CALLS_AT_ONCE => {
                calls.push(call)
            }
            (Tasks::Puts(changes), Task::Put(change))
            | (Tasks::Imports(changes), Task::Import(change))
                if admits(&change.key, WRITES_AT_ONCE) =>
            {
                changes.push(change);
            }
            (Tasks::Updates(calls), Task::Update(call))
                if calls.len() < CALLS_AT_ONCE
                    && (extends_chain(calls, &call)
                        || call.keys().all(|key| admits(key, CALLS_AT_ONCE))) =>
            {
                calls.push(call);
            }
            (_, task) => return Some(task),
        }
        None
    }

    /// Whether its commands share their commits, so that it pays to look for more.
    pub fn has_writes(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Runs the commands, and adds their replies.
    pub async fn finish(
        &mut self,
        port: &Port,
        outbox: &mut Outbox<'_, impl Socket>,
    ) -> Result<(), End> {
        let Self { name, tasks, .. } = mem::take(self);
        let count = match &tasks {
            Tasks::None => return Ok(()),
            Tasks::Reads(calls) | Tasks::Updates(calls) => calls.len(),
            Tasks::Puts(changes) | Tasks::Imports(changes) => changes.len(),
            Tasks::Alone(..) => 1,
        };
        let (router, began) = (&*port.router.0, Instant::now());
        // All but the commonest are boxed, so that they do not enlarge the future of every GET.
        match tasks {
            Tasks::None => {}
            Tasks::Reads(calls) => values::read_each(router, calls, outbox).await?,
            Tasks::Puts(changes) => {
                let errand = router.begin();
                let puts = router.write_each(changes, &errand);
                for outcome in outbox.await_nodes(&errand.held_up, puts).await? {
                    outbox.reply(&outcome.map_or_else(Reply::error, |()| Reply::OK)).await?;
                }
            }
            Tasks::Imports(changes) => Box::pin(import(router, changes, outbox)).await?,
            Tasks::Updates(calls) => Box::pin(atomic::run_each(port, calls, outbox)).await?,
            Tasks::Alone(way, call) => Box::pin(alone(port, way, call, outbox)).await?,
        }
        port.metrics.note_commands(name, count, began.elapsed());
        outbox.hurry(began)
    }
}

/// Whether `next` can share a transaction with the last calls. Only counters do: other replies may
/// add up to more than a transaction can have, and after a failover it is too late to split it.
fn extends_chain(calls: &[Call], next: &Call) -> bool {
    let chain = calls.iter().rev().take_while(|call| call.keys().eq(next.keys()));
    matches!(next.command.name, "incr" | "incrby" | "decr" | "decrby")
        && (1..Program::QUICK_CALLS).contains(&chain.count())
}

async fn import(
    router: &Inner,
    changes: Vec<Change>,
    outbox: &mut Outbox<'_, impl Socket>,
) -> Result<(), End> {
    let errand = router.begin();
    let imports = stream::iter(changes).map(|change| router.import(change, &errand));
    let imports = imports.buffered(WRITES_AT_ONCE).collect::<Vec<_>>();
    for outcome in outbox.await_nodes(&errand.held_up, imports).await? {
        outbox.reply(&outcome.map_or_else(Reply::error, Reply::from)).await?;
    }
    Ok(())
}

async fn alone(
    port: &Port,
    way: Way,
    call: Call,
    outbox: &mut Outbox<'_, impl Socket>,
) -> Result<(), End> {
    let reply = match way {
        Way::OnPrimary => return atomic::run_one(port, call, outbox).await,
        Way::KeyByKey(each) => return spread::run(port, each, call, outbox).await,
        Way::ByRouter(Verb::Explain) => {
            let explanation = port.router.0.explain(call.words()[1].clone());
            explanation.map(|outcome| outcome.map_or_else(Reply::error, explained)).boxed()
        }
        Way::ByRouter(verb) if verb.needs_nodes() => {
            return listing::run(port, verb, call.words(), outbox).await;
        }
        Way::ByRouter(verb) => port.answer(verb, call.words()).boxed(),
    };
    let reply = outbox.await_more(Instant::now(), reply).await?;
    outbox.reply(&reply).await
}

fn explained(Explanation { sequence, position, shards, readers, nodes }: Explanation) -> Reply {
    let texts = |texts: Vec<String>| texts.into_iter().map(Reply::text).collect();
    let findings = nodes.into_iter().map(|(node, finding)| match finding {
        Ok(finding) => format!("{node}: {finding}"),
        Err(error) => error.to_string(),
    });
    Reply::map([
        ("sequence", Reply::Integer(sequence.cast_signed())),
        ("position", position.map_or(Reply::Null, Reply::Integer)),
        ("shards", texts(shards)),
        ("readers", texts(readers)),
        ("nodes", texts(findings.collect())),
    ])
}
