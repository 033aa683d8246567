//! Transactions and their replies, between the engine's types and the wire's.

use itertools::Itertools;
use prost::Message;

use super::proto::{self, Answer, Answers, Route, answer::Kind};
use crate::engine::{
    clock::Now,
    command::{Call, MAX_TRANSACTION_BYTES, Program, Reply, Stamp},
    protocol::{
        View,
        replication::{Completion, Transaction},
    },
    record::Version,
};

/// About what a word takes in memory beside its bytes.
const WORD_BYTES: usize = 96;

impl proto::Transaction {
    pub(crate) fn new(program: &Program, position: i64, version: Version, now: Now) -> Self {
        let commands = program.calls.iter().map(|call| call.words().to_vec());
        let watched = program.watched.iter().cloned();
        Self {
            position,
            version: Some(version.into()),
            commands: commands.map(|words| proto::Command { words }).collect(),
            watched: watched.map(|(key, Stamp(stamp))| proto::Watched { key, stamp }).collect(),
            now: vec![now.earliest, now.likeliest, now.latest],
        }
    }

    pub(super) fn memory(&self) -> usize {
        let words = self.commands.iter().map(|command| command.words.len()).sum::<usize>();
        self.encoded_len() + (words + self.watched.len()) * WORD_BYTES
    }
}

impl proto::Request {
    /// The room that its transaction has.
    pub(crate) fn room(&self) -> usize {
        self.max_bytes.min(MAX_TRANSACTION_BYTES as u64) as usize
    }

    /// Its transaction, if that is one for a map like this.
    pub(crate) fn into_transaction(self, view: &View) -> Result<Transaction, String> {
        let (is_retry, room) = (self.route() == Route::Retry, self.room());
        let proto::Transaction { position, version, commands, watched, now } =
            *self.transaction.unwrap_or_default();
        let [earliest, likeliest, latest] = now.try_into().map_err(|_| "now needs three times")?;
        let calls = commands.into_iter().map(|command| Call::parse(command.words.into()));
        let program = Program {
            calls: calls.try_collect().map_err(|_| "it does not know a command; upgrade it")?,
            watched: watched.into_iter().map(|it| (it.key, Stamp(it.stamp))).collect(),
        };
        program.check().map_err(|limit| limit.to_string())?;
        if view.position_for(&program) != Ok(Some(position)) {
            return Err("the keys of a transaction are not all at its position".into());
        }
        let (version, now) =
            (version.unwrap_or_default().into(), Now { earliest, likeliest, latest });
        Ok(Transaction { program, position, version, now, is_retry, room })
    }
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        let all = |items: Vec<Reply>| Answers { items: items.into_iter().map_into().collect() };
        let kind = match reply {
            Reply::Status(word) => Kind::Status(word.into()),
            Reply::Error(text) => Kind::Error(text),
            Reply::Integer(number) => Kind::Integer(number),
            Reply::Bulk(bytes) => Kind::Bulk(bytes),
            Reply::Null => Kind::Null(false),
            Reply::NullArray => Kind::Null(true),
            Reply::Array(items) => Kind::Array(all(items)),
            Reply::Map(items) => Kind::Map(all(items)),
        };
        Self { kind: Some(kind) }
    }
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Self {
        let all = |answers: Answers| answers.items.into_iter().map_into().collect();
        match answer.kind {
            Some(Kind::Status(word)) => Self::Status(word.into()),
            Some(Kind::Error(text)) => Self::Error(text),
            Some(Kind::Integer(number)) => Self::Integer(number),
            Some(Kind::Bulk(bytes)) => Self::Bulk(bytes),
            Some(Kind::Null(false)) => Self::Null,
            Some(Kind::Null(true)) => Self::NullArray,
            Some(Kind::Array(items)) => Self::Array(all(items)),
            Some(Kind::Map(items)) => Self::Map(all(items)),
            None => Self::error("the command has run, but this router cannot read its reply"),
        }
    }
}

impl From<Completion> for proto::Completion {
    fn from(Completion { version, records, reply }: Completion) -> Self {
        Self { version: Some(version.into()), records, answer: Some(reply.into()) }
    }
}

impl From<proto::Completion> for Completion {
    fn from(proto::Completion { version, records, answer }: proto::Completion) -> Self {
        let (version, answer) = (version.unwrap_or_default(), answer.unwrap_or_default());
        Self { version: version.into(), records, reply: answer.into() }
    }
}
