//! `EXEC`: the commands that a connection has queued, as one program if their keys allow it.

use super::{
    Port,
    atomic::{self, Refusal},
    hangup::Socket,
    multi::Block,
    outbox::{End, Outbox},
    session::Session,
};
use crate::engine::command::{
    Call, Program, Reply,
    table::{Effect, Verb},
};

/// For the replies of commands such as `INFO`, which no room was made for.
const MAX_OWN_BYTES: usize = 256 << 10;

/// Where one of the replies comes from.
enum Part<'a> {
    Primary,
    Router(Verb, &'a Call),
    Known(Reply),
}

/// Whether the block may and must run as a plain pipeline.
pub fn is_pipeline(port: &Port, block: &Block) -> bool {
    port.config.multi_as_pipeline && block.watched.is_empty() && refusal(port, block).is_some()
}

/// The reply of a block that runs as a whole or not at all.
pub async fn run(
    port: &Port,
    block: &Block<'_>,
    session: &mut Session<'_>,
    outbox: &mut Outbox<'_, impl Socket>,
) -> Result<Reply, End> {
    if let Some(refusal) = refusal(port, block) {
        return Ok(refusal);
    }
    let (mut calls, mut parts) = (Vec::new(), Vec::new());
    for call in &block.calls {
        parts.push(match call.command.effect {
            // A later `EVALSHA` may need it.
            Effect::Router(Verb::Script) if call.words()[1].eq_ignore_ascii_case(b"load") => {
                Part::Known(port.answer(Verb::Script, call.words()).await)
            }
            Effect::Router(verb) => Part::Router(verb, call),
            _ => match port.scripts.resolve(call.clone()).await.map(|call| calls.push(call)) {
                Ok(()) => Part::Primary,
                Err(error) => Part::Known(error),
            },
        });
    }
    let mut answers = match atomic::run(port, program(block, calls), outbox).await? {
        Ok(Reply::Array(answers)) => answers.into_iter(),
        Ok(aborted) => return Ok(aborted),
        Err(refusal) => return Ok(refusal.reply("exec")),
    };
    let (mut replies, mut own_bytes) = (Vec::new(), 0);
    for part in parts {
        replies.push(match part {
            Part::Primary => answers.next().unwrap_or(Reply::Null),
            Part::Known(reply) => reply,
            Part::Router(..) if own_bytes > MAX_OWN_BYTES => {
                Reply::error("the replies of this transaction are too large")
            }
            Part::Router(verb, call) => {
                let reply = match session.answer(call) {
                    Some(reply) => reply,
                    None => port.answer(verb, call.words()).await,
                };
                own_bytes += reply.size();
                reply
            }
        });
    }
    Ok(Reply::Array(replies))
}

/// Why the block cannot be atomic, if it cannot.
fn refusal(port: &Port, block: &Block) -> Option<Reply> {
    let is_apart =
        |call: &&Call| matches!(call.command.effect, Effect::Router(it) if it.needs_nodes());
    if let Some(name) = block.calls.iter().find(is_apart).map(|call| call.command.name) {
        return Some(Reply::error(format!(
            "a transaction cannot have '{name}', which has no one primary"
        )));
    }
    let position = port.router.0.table.view().position_for(&program(block, block.calls.clone()));
    position.err().map(|cause| Refusal::NoPrimary(cause).reply("exec"))
}

fn program(block: &Block, calls: Vec<Call>) -> Program {
    Program { calls, watched: block.watched.clone().into_iter().collect() }
}
